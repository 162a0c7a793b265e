"""`odsbus record`, `state`, `replay` and `query`, which work on a store (see `_recording`).

`command` parses the arguments. To record, `recorder` starts one of the `event_readers` for each
pattern. These put `log_rows` in the `event_queue`, and the recorder passes them in batches to the
`writer`. `replay` publishes a recorded period, and `export` formats a query's rows.
"""
