"""CORBA programs that watch objects.

`table` starts a `worker` thread for each. The worker reads a watch, `display_state` decides which
calls the events need, and `callback` makes the calls and renews the subscriber's lease.
"""
