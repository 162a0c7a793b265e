"""Other sites, whose hosts appear on this bus as far hosts.

Every host follows `routes`, and sends the relays its `own_interest`. A host with a router also
runs `relay`. `interest_patterns` and `formats` hold what both use.
"""
