"""`odsbus record`, `state`, `replay` and `query`, which work on a store (see `_recording`).

`command` parses the arguments. To record, `recorder` starts `event_readers`: one for all objects,
one for each pattern of messages, and one for `call_rows`. These put `log_rows` in the
`event_queue`, and the recorder passes them on to the `writer` and its `call_log`. Meanwhile
`history_servant` answers `history()` with `history_pages`. `replay` publishes a recorded period
through `replayed_objects`, and `export` formats a query's rows.
"""
