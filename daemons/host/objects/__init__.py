"""Objects, from their owners to the watches.

On the owner's host, `owners` has an `owned_entry` for each object. `restoration` takes objects back
from a client that reconnects, `conflicts` decides between two owners, and `snapshot_server` sends
initial state. `overdue_objects` applies `expect_every`.

On a watching host, `registration` opens a `watch`, and `snapshots` gets its initial state. A
`watch_filter` keeps from it what it has not asked for. `merged_changes` wait for its `max_rate`.
`real_publishers` keeps a `real_publisher` for each object, which passes changes to the watches.
`freshness` reports how old the values can be.

`tombstones`, `outranked_owners`, `unmerged_versions` and `last_known_state` keep what is needed to
recover from partitions and lost hosts. `lost_objects` removes what is not recovered.

`incoming_runs` applies each batch whole or not at all. When standby members take batched objects
from each other, `group_batches` keeps those together on the loser's host, and `displaced_batches`
on a watching host.
"""
