"""`odsbus feed`: publishes recorded or live aircraft tracks as `TRACK.` objects.

`command` parses the arguments, and `run` connects a source to a destination. The source is a file
(see `_tracks`), an `sbs_receiver` or an `asterix_receiver`. `player` decides when each report is
due, and `publisher` writes it to a domain: one on the bus, or the printing one in `dry_run`.
`source_state` shows whether a live source works, and `earlier_run` clears what a killed feed left.
"""
