"""Turns position reports into the tables `tracks` and `history`.

The `tracker` holds an `aircraft` for each address, and takes a snapshot of them at each cycle.
`batch` converts consecutive cycles to columns, `history` keeps the recent ones, and `extrapolation`
moves them into the future for predictions.
"""
