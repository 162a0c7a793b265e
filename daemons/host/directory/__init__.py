"""What every host knows of the servants, listeners and standby members on the bus.

`offers` tracks the ones that are alive now. `listener_registry` stores listeners' registrations,
which outlast their clients, and has the barrier that waits until all hosts know of a change.
`tag_reservations` uses both, for `create(take_over=False)`.
"""
