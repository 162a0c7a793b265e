"""The relay: the daemon's end of the circuits that a router opens to other sites.

`circuits` chooses one `circuit` for each site, whose parts share a `circuit_state`.

Outwards, `exporter` sends what the far site is interested in, and `snapshot_fetcher` gets the
initial state for that. Inwards, `site_interest` requests what this site is interested in,
`inbound_frames` queues what comes, and `importer` puts it on this bus and keeps a `mirror` of each
far host. `offer_filter` and `envelope_filter` apply the routers' patterns.
"""
