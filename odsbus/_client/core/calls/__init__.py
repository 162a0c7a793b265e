"""Calls and confirmed changes.

`caller` sends them and collects the replies. On the other side, `servant_inbox` turns records into
an `invocation` each, and `answerer` sends results and confirmations back. `typed_calls` puts
typed methods on both ends, and `declared_errors` carries their exceptions.
"""
