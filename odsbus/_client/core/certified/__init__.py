"""Certified delivery.

For publishers, `commits` stores messages in the ledger. For listeners, `durable_inbox` hands out
each message once, and `acks` returns the acknowledgements.
"""
