"""A carrier over a NATS cluster, for networks without multicast.

`cluster` parses the group's URL, and `login` reads the credentials that it names. `carrier` keeps
one `connection` open at a time, and sends datagrams over it in `bundles`.
"""
