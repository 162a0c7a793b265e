"""`odsbus link`: the gateway for clients behind slow links that break, such as aircraft.

`gateway` is the loop. `listener` accepts connections, and hands each to its client's session
(`sessions/`). Messages come from `bus/`, are parsed in `content/`, pass through `processing/` as
the client's `rules` say, and wait in the session's outbox. `transports.datalink` delivers them.
Dispatchers, the programs on the bus that look after clients, call `control` and keep named sets of
rules in `profiles`.
"""
