"""Owned and watched objects.

An owner writes through `owned_object`, and `ownership` tracks which objects it holds. A watch reads
records in `watch_inbox` and applies them to its `view`, while `freshness` says how old the values
can be. `standby_member` uses both sides to take over a group's objects, as the daemon directs
it in `standby_event_reader`.
"""
