"""Encrypted TCP connections over ZeroMQ's CURVE, for the router and the datalink.

`keys` reads and writes key files, and `addresses` parses HOST:PORT. `sockets` sets up both ends of
a connection and authenticates clients; it is the only module here that needs pyzmq.
"""
