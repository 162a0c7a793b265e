"""Which hosts are on the bus, and which are missing.

A `source_host` is the record of one host. `roster` changes its state as the engine reports on
peers, and `host_advisories` tells operators. `expected_hosts` saves and shares the list of hosts,
with their `host_facts`. `snapshot_requests` tracks which hosts still owe this one a snapshot.
`routed_patterns` holds the patterns of a route to another site.
"""
