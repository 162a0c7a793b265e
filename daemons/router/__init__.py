"""`odsbus router`: joins the buses of sites that share no multicast.

A link is a connection between two routers. A circuit joins two sites' daemons across one or more
links, and its path is the list of routers on the way.

`core` exchanges paths (`paths`) with peers, `switch` forwards along circuits, and `link` frames the
bytes. None of them does I/O. `service` is the loop that connects them to the daemon and to
`sockets`. `command`, `settings` and `keys` read what the user gives.
"""
