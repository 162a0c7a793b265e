"""What the daemon keeps for each client. The requests that change it are in `local_protocol`.

A `connection` has a `channel` for each registration, and `subscriptions` finds the channels for a
subject. `access_rules` and `access_check` decide what a client may do, and `user_limits` how much a
user's clients may take. `published_subjects` serves `odsbus why`.
"""
