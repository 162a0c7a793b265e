"""What the servers share.

`config` reads the configuration file, `options` parses common options, `logs` writes the log, and
`systemd` reports the server's state. `durable_names` registers a listener whose name is still in
use. `leases` and `watch_internals` give the gateways access to a watch's internals, which they need
to pass its guarantees on.
"""
