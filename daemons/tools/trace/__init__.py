"""Decodes the bus's packets, from the network or from a capture."""
