"""Whole hosts and sites on virtual time. `world` is the network, and `hosts`, `engines`, `disk` and
`routers` put the real cores on it. `day`, `scenario`, `workflow` and `sites` make random runs with
faults, which `soak` repeats over many seeds."""
