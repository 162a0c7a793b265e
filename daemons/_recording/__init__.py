"""The store that `odsbus record` writes, and the database access that `odsbus derive` shares.

`database` is the interface, `sqlite` and `postgres` implement it, and `backends` opens the right
one. `schema` has a recording's tables: two logs, and checkpoints of the `recorded_state`.
`event_details` says where a row has an object's times, removals and batch. `reader` rebuilds the
state at any time from a checkpoint and the events after it. `scope` works out which objects and
messages the recorder's patterns select. `data_time` finds a period by the time of its tracks.
"""
