"""Runs the rules on batches of cycles, and keeps their alerts.

`engine` is the entry point. Its `evaluator` runs the `queries` of the views in dependency order. A
`rule` passes its rows through any `pattern_matcher` or `group_matcher` to its `alerts`, which other
views read as an `alert_table`.
"""
