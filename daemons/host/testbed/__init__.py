"""The process behind `odsbus.testing.local_site`: several daemons on a network in memory.

The daemons are the real cores, with the default limits, real state folders and real sockets for
their clients. They share one clock, which runs at the speed of the real one, but can be advanced.
So a fault that takes a lease to notice is noticed in the time that it takes to compute that lease.
Clients follow the jump, because they estimate their daemon's clock from its pings.

A client cannot ping that fast, and must not time out on a busy machine or in a debugger. So
`client_socket` pings in its name, and tells it of a much longer lease than the daemon applies.

`daemon` does one core's I/O, and `site` has the network, the clock and the faults. `settling` says
what the daemons have yet to do. `control` is the main loop, and answers the test's requests.
"""
