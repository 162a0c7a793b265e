"""Applies a client's rules to each message.

`pipeline` checks security and validity, calls `filters` to drop or trim the message, and has
`signing` add its provenance. `multi_source` chooses among or summarises several sources, and
`compliance` counts the outcomes.
"""
