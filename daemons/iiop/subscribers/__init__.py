"""CORBA programs that watch objects.

`table` starts a `worker` thread for each. The worker reads a watch, `display_state` decides which
calls the events need, and `callback` makes the calls. It also renews the subscriber's lease, for as
long as `freshness` finds the values recent enough. `postponed` lets changes overtake a large state,
and `orb_limits` fits the values to the subscriber's ORB.
"""
