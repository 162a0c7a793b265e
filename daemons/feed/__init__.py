"""`odsbus feed`: publishes recorded or live aircraft tracks as `TRACK.` objects.

`command` parses the arguments, and `run` connects a source to a destination. The source is a file
(see `_tracks`) or an `sbs_receiver`. `player` decides when each report is due, and `publisher`
writes it to a domain: one on the bus, or the printing one in `dry_run`.
"""
