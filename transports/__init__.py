"""How data travels between hosts and sites. Nothing here is public.

`pgm` is the reliable multicast, and does no I/O. `security` seals its packets, `lans` lets them
travel on two LANs, and `network_stack` joins the three. `udp` and `nats` are the carriers that move
the packets (see `carrier`). `certified` is the ledger on disk. `curve` secures the ZeroMQ links
between sites, and `datalink` is the protocol of `odsbus link`.
"""
