"""What the gateway reads from a message.

`message` caches the facts for all sessions. It gets them from the fields, or from XML
(`documents`): when the message applies (`validity`), and where (`geography`).
"""
