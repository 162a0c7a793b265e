"""`odsbus demo`: a simulated tower on three private daemons (`processes`).

In a terminal (`terminal_demo`), the `processor` publishes the simulated `airport`, and the
controllers' `positions` watch it. `screen` draws them, and `event_log` describes their events.

In a browser (`web_demo`), the tower example and simulated aircraft (`simulated_tracks`) run as
child processes on a `lossy_network`. The page in `pages/` has switches that cause faults.
"""
