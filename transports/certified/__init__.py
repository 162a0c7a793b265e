"""Certified delivery: the ledger on a publisher's host, and what it sends to listeners.

`ledger` runs tasks in transactions on the database in `file`. The tasks are in `storing`, `sending`
and `upkeep`. They keep the listeners' `listener_accounts`, the `ids` that reveal repeats, and the
copies in `retention`, within `limits`. `envelope`, `listener_wire_form` and `ranges` are the forms
in which messages, registrations and acknowledgements travel.
"""
