"""The gateway's side towards the bus.

`subscriptions` receives messages and `watch` objects. `publisher` publishes clients' messages and
the `dispatcher_reports`. Calls to the bus can block, so they run on other threads, and their
results return to the loop through `work_queue`.
"""
