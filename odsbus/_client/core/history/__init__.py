"""`Domain.history()`. `fetching` asks the recorders, and `timeline` makes states of events."""
