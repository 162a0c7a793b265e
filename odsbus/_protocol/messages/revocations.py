"""What `odsbus ca` asks of its daemon."""

from odsbus._protocol.messages.base import WireMessage


class RevokeRequest(WireMessage):
    """`revoke`: hands over revocation lists, each in DER, for every host to apply."""

    lists: list[bytes]
