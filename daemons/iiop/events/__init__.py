"""The bridge to a CosEvent channel.

`bridge` moves messages both ways over a `connection`, and `echo_filter` keeps it from publishing
the events that it pushed itself. `publisher` tells subscribers where events are missing.
"""
