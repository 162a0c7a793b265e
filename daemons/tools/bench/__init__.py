"""`odsbus bench`: measures a live bus through the public API."""
