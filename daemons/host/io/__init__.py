"""All of the daemon's sockets, threads and files.

`event_loop` runs the core, and serves the clients that connect to the `socket_file`. `network`
chooses `udp_attachment` or `nats_attachment` to keep it on the network, and `lan_reports` words the
faults of two LANs. `keyring` handles its keys, `revocation_keeper` the revocation lists, and
`key_reports` words what is wrong with either, using the `key_history`.

`state_writer` and `ledger_thread` write the `state_file` and the ledger, away from the event loop.
`disk_watch` and `open_files` warn before the disk or the file descriptors run out.
"""
