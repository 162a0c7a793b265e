"""`odsbus doctor`: finds what keeps hosts from hearing each other, and says how to fix it.

`diagnosis` surveys the hosts and, with `sniffing`, listens for heartbeats that the daemon misses.
The modules `*_checks` turn that evidence into `findings`, which `command` prints.
"""
