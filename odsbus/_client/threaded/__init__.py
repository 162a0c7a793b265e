"""The threaded client.

`bus` has `connect()`, `Bus` and `Domain`, and `handles` has the objects that they return, with
their compiled methods in `get_and_set`. All reach the core through the `ThreadedDriver` in
`driver`, which holds the `lock`. `callbacks` runs the application's callbacks on worker threads.
"""
