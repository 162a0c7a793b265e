"""The host daemon, which connects the clients of one machine to the bus.

`command` and `service` start the process, with `config`. `io` owns the sockets, threads and files,
and feeds `core.Host`, which does no I/O. `subsystems` builds and wires the rest, most of
which derives from `subsystem_base`:

- `local_protocol`, `clients`: connections, their requests, channels and access rules
- `forwarding`, `stream`: records on their way from clients to the network, and back
- `hosts`: which hosts are up, and which are missing
- `objects`: owned objects, RealPublishers, watches and snapshots
- `directory`: the servants, listeners and standby members of all hosts
- `calls`, `certified`, `standby`, `sites`, `diagnostics`: one feature each

To follow a change, read `forwarding.from_clients`, `stream`, `forwarding.from_network`,
`objects.real_publisher` and `clients.channel`.
"""
