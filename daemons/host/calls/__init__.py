"""Remote calls. `servants` offers this host's servants to the bus, and `dispatcher` routes calls to
them and replies back to the callers. Recorders open observers, which get a copy of both."""
