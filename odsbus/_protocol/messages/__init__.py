"""The declared types of the messages that daemons, relays and clients exchange as dicts.

`base` has the base class and the field types. Each other module declares the messages of one
protocol. docs/wire.md says what they mean.
"""
