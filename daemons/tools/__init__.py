"""The operators' commands, each a client of this host's daemon or a reader of its files.

`status`, `saved`, `ledger` and `metrics` concern this host. `top` (drawn by `top_screen`), `why`
and `doctor` survey every host of the site. `trace` decodes packets, `bench` measures the bus,
`keygen` makes keys, and `backup` copies and restores the host's state.
"""
