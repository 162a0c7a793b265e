"""The messages by which a standby member finds out what it has missed of its predecessor."""

from msgspec import field

from odsbus._protocol.messages.base import Int, WireMessage


class TakeoverQuery(WireMessage):
    """TAKEOVER_QUERY: a member is about to take over from `host`. Who has more of its stream?"""

    id: Int
    host: Int
    incarnation: Int = field(name="run")
    upto: Int  # The sender has the stream before this sequence number; -1 if it has gaps.
    pattern: str
    copies_from: Int = field(name="from")  # The host that is to send its copies of objects, or 0.


class TakeoverReply(WireMessage):
    """TAKEOVER_REPLY: the reply to that incarnation's query."""

    incarnation: Int = field(name="run")
    id: Int
    ahead: Int  # In packets.
    whole: bool  # The sender has all of the group's objects.
    sent: bool  # It has sent its copies.
