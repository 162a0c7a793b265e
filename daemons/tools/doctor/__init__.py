"""Finds what keeps hosts from hearing each other, and says how to cure it."""
