"""Turns position reports into the tables `tracks`, `missing_tracks`, `history` and `whole_tracks`.

The `tracker` holds an `aircraft` for each address, and takes a snapshot of them at each cycle.
`batch` converts consecutive cycles to columns, `history` keeps the recent ones, `whole_tracks`
keeps each aircraft's path, and `extrapolation` moves the tracks into the future for predictions.
"""
