"""The client library: one protocol core without I/O, and two ways to drive it.

`core` holds all protocol state. `threaded` (`Bus`) and `aio` (`AsyncBus`) each have a driver, which
moves bytes between the core and a `DaemonSocket`, and the public classes, whose shared parts are in
`handle_bases`. `transaction_guard` guards a transaction's `with` block, and `process` deals with
threads, crashes and exit.
"""
