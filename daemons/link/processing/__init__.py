"""Applies a client's rules to each message.

`pipeline` checks validity, calls `filters` to drop or trim the message, and sets its headers.
`signing` adds its provenance. `multi_source` chooses among or summarises several sources, and
`compliance` counts the outcomes. `current` keeps messages for the preload, in `stored`, and
`notam_log` notices a reference to a NOTAM that never came.
"""
