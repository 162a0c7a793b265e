"""Reliable multicast: PGM (RFC 3208) with membership, leases and flow control, free of I/O.

Start at `engine`, which routes each packet and reports `events`. docs/wire.md has the protocol.

- Sending: `sender` queues packets within each receiver's `flow_control`. `transmit_window` keeps
them for repair, and `repair_backoff` limits repairs that never arrive. - Receiving: each `peer` has
a `receive_window` that orders its packets, `gaps` that time the NAKs,   and a `lease` that says how
current its stream is, with the `freshness` of its objects. - Membership: `heartbeats` sends SPMs.
`membership` admits an `unjoined` host once it has returned   one of our `cookies`. - Formats:
`packets` and `control_packets` are the codec, and `declared_formats` declares the same formats.

An incarnation is one start of a daemon, which RFC 3208 calls a transport session.
"""
