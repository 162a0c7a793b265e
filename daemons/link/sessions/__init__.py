"""The clients' sessions.

`table` holds a `session` for each client, and `context` what they share. `requests` handles what a
client asks for, which includes `watches` and `http_queries`.
"""
