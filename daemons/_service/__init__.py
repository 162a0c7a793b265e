"""What the servers share.

`options` has their common options, and `config` reads the configuration file. `lifecycle` and
`trio_lifecycle` run a server from its start to its stop: they write the log through `logs`, and
report through `systemd`. `audit` writes the audit lines, with the users that `signal_senders`
finds. `durable_names` registers a listener whose name is still in use. `gateway_watch` gives the
gateways what they need of a watch to pass its guarantees on.
"""
