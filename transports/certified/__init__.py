"""Certified delivery: the ledger on a publisher's host, and what it sends to listeners."""
