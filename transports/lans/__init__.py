"""Two LANs in parallel, after IEC 62439-3 (PRP), free of I/O.

Every packet is sent on both LANs, and `duplicates` discards the copy that arrives second. A failed
LAN therefore has no effect that anyone would see, so `supervision` tests each LAN by itself.
"""
