"""What the gateway reads from a message.

`message` caches the facts for all sessions. It gets them from the fields, or from XML
(`documents`, `structure`): what it is (`kinds`), when it applies (`validity`, `schedules`), where
(`geography`, `gml`, `heights`, `shapes`), and what it replaces (`references`).

A filter may drop a message only for a fact that is certain. So each reader lists what it knows,
and anything else, including a missing part, makes the fact unknown.
"""
