"""The daemon's part of certified delivery. The ledger itself is in `transports.certified`.

On the publisher's host, `publisher` stores and sends messages, and `ledger_requests` serves the
other requests to the ledger. On the listener's host, `durable_subscriptions` puts messages in
order, `delivery` copies them to channels, and `ack_tracker` returns the acknowledgements.
"""
