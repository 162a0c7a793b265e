"""The client's side of the local protocol, with no I/O, so that the simulation can run it.

`client` wires the parts together and passes them the daemon's frames. Each part has the
`connection`, which holds the client's identity and its output. Records go out through `outbox`.
Events come in through `frame_dispatch` to one `inbox` for each of the `channels`. `lease` sends the
pings, and `daemon_requests` matches replies to requests. `objects`, `calls` and `certified` add one
feature each, and `model_conversion` applies an application's model to events.

Work that has to wait is a generator of steps (`pending_result`, `waiting_steps`), which either
driver can run. `relay` is the routers' core, which needs only `connection` and `frame_dispatch`.
"""
