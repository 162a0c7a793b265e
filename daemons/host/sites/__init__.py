"""Other sites, whose hosts appear on this bus as far hosts.

Every host follows `routes`, and sends the relays its `host_interest`. A host with a router also
runs `relay`. `interest` and `formats` hold what both use.
"""
