"""The clients' sessions.

`table` holds a `session` for each client, and `context` what they share. `requests` handles what a
client asks for, which includes `watches` and `http_queries`. `messages` queues the messages of its
subscriptions. `watches` decides when an object is sent, and `client_copy` what of it.
"""
