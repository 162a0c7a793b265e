"""The host daemon."""
