"""The client: one protocol core without I/O, and a threaded and an async driver."""
