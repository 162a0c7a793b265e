"""Encrypts and authenticates the bus's packets with a shared key.

`keys` makes and loads bus keys, and `sealing` applies them to packets. `secret_file` reads and
writes every private file: bus keys, CURVE keys, web tokens and NATS credentials.
"""
