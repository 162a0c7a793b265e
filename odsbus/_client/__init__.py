"""The client library: one protocol core without I/O, and two ways to drive it.

`core` holds all protocol state, and `daemon_socket` moves its bytes. `threaded` (`Bus`) and `aio`
(`AsyncBus`) each have a driver and the public classes, which say only how to wait: the rest is in
`driver_base` and `handle_bases`. `transaction_guard` guards a transaction's `with` block, and
`threads_and_exit` deals with threads, crashes and exit.
"""
