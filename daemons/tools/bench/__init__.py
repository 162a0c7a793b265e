"""`odsbus bench`: measures a live bus through the public API.

`measurement` runs on this host and a `responder` on each other host, speaking `protocol`. Both read
their daemon's `counters`. `table` formats the result.
"""
