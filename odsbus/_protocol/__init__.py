"""The formats and names that clients and daemons share. Nothing here does I/O.

`values` encodes a value. `records` packs values into batches, using the numbers in `kinds` and the
optional fields in `record_contexts` and `version_vectors`. `frames` carries batches and `messages`
between a client and its daemon, and `declared_formats` declares these formats with construct.
`subjects`, `subject_trie` and `permitted_subjects` check and match subjects. `channel_specs`
and `watch_filters` describe registrations, and `session_number`
identifies a client.
"""
