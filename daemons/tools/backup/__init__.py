"""`odsbus backup` and `odsbus restore`.

A backup is a folder of copies, with a `manifest` that says where each came from. `taking` makes
one, with the `live_copy` of each SQLite file. `restoring` puts the files back, once `adjustments`
has made each safe for a bus that has gone on without it. `disk` has what both need of the disk.
"""
