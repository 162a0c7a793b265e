"""All of the daemon's sockets, threads and files.

`event_loop` runs the core, and serves the clients that connect to the `socket_file`. `network`
chooses `udp_attachment` or `nats_attachment` to keep it on the network, and `keyring` handles its
keys. `state_file` and `ledger_thread` write to the disk, away from the event loop. `disk_watch` and
`open_files` warn before the disk or the file descriptors run out.
"""
