"""One connection to one NATS server, from its start to its first fault."""

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import Callable

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from odsbus.transports.nats.bundles import EMPTY_BUNDLE, LENGTH_BYTES, write_bundles
from odsbus.transports.nats.cluster import Cluster
from odsbus.transports.nats.login import read_login

CONNECT_S = 2.0
_BUNDLE_BYTES = 64 * 1024
_UNSENT_BYTES = 256 * 1024  # Past this, `publish` waits for the socket.
_UNREAD_BUNDLES = 4096
_CLOSE_S = 0.5


class NatsConnection:
    """Publishes and receives bundles on one server, and never reconnects.

    nats-py's own reconnection is off, because it waits on a frozen server and follows the servers'
    hints. Any exception from a method means that the connection is finished, and `explain` says
    why.
    """

    def __init__(self, cluster: Cluster, server: str, on_bundle: Callable[[bytes], None]) -> None:
        self.ended = asyncio.Event()
        self._cluster = cluster
        self._server = server
        self._on_bundle = on_bundle
        self._client = Client()
        self._first_error: Exception | None = None

    @property
    def own_address(self) -> str | None:
        """This host's address, as the server sees it."""
        return self._client.client_ip

    async def open(self, name: str, packet_bytes: int, unread_bytes: int) -> None:
        client, subject = self._client, self._cluster.subject
        login = read_login(self._cluster)  # Anew each time, so that secrets can be replaced.
        async with asyncio.timeout(CONNECT_S):
            await client.connect(
                f"nats://{self._server}",
                name=f"odsbus {name}",
                no_echo=True,
                allow_reconnect=False,
                max_reconnect_attempts=1,  # Zero would mean for ever.
                reconnect_time_wait=0,
                pending_size=_UNSENT_BYTES,
                error_cb=self._handle_error,
                closed_cb=self._handle_closed,
                **login,
            )
            self._first_error = None
            self.ended.clear()
            needed = len(EMPTY_BUNDLE) + LENGTH_BYTES + packet_bytes
            if client.max_payload < needed:
                raise ValueError(f"its max_payload is {client.max_payload}: raise it to {needed}")
            await client.subscribe(
                subject,
                cb=self._handle_message,
                pending_msgs_limit=_UNREAD_BUNDLES,
                pending_bytes_limit=max(unread_bytes, 2 * _BUNDLE_BYTES),
            )
            await client.publish(subject, EMPTY_BUNDLE)  # To learn now whether we may.
            await self.flush()
        if self.ended.is_set():
            raise errors.ConnectionClosedError

    async def publish(self, datagrams: list[bytes]) -> None:
        for bundle in write_bundles(datagrams, min(_BUNDLE_BYTES, self._client.max_payload)):
            await self._client.publish(self._cluster.subject, bundle)

    async def flush(self) -> None:
        for _ in range(2):  # nats-py lets a PING overtake what it has not yet written.
            await self._client.rtt()

    async def check(self, within_s: float) -> None:
        """Ping the server. Its PONG may be queued behind data, so any message also counts."""
        before = self._client.stats["in_msgs"]
        try:
            await self._client.rtt(within_s)  # type: ignore[arg-type]
        except TimeoutError:
            if self._client.stats["in_msgs"] == before:
                raise

    async def close(self) -> None:
        """Abort the socket, as nats-py's `close` would wait for a frozen server to read."""
        if writer := getattr(self._client._transport, "_bare_io_writer", None):
            writer.transport.abort()
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_CLOSE_S):
                await self._client.close()

    def explain(self, raised: BaseException | None) -> str:
        error = self._first_error or self._client.last_error or raised
        text = "".join(filter(str.isprintable, str(error).removeprefix("nats: ")))[:300]
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message}): check ca_file"
        if isinstance(error, ssl.SSLError):
            return f"TLS failed ({error.reason}): check cert_file"
        if isinstance(error, errors.SecureConnWantedError):
            return "it offers no TLS"
        if isinstance(error, TimeoutError):
            return "it does not answer"
        if isinstance(error, socket.gaierror):
            return f"its name cannot be looked up ({error.strerror})"
        if isinstance(error, OSError) and error.errno:
            return os.strerror(error.errno).lower()
        if error is None or isinstance(error, errors.StaleConnectionError):
            return "it closed the connection"
        if "authorization" in text.lower():
            return "it refuses this host: check password_file, token_file or creds_file"
        if "permissions violation" in text:
            return f"this user must be allowed to publish and subscribe to {self._cluster.subject}"
        return text or type(error).__name__

    async def _handle_message(self, message: Msg) -> None:
        self._on_bundle(message.data)

    async def _handle_error(self, error: Exception) -> None:
        if not isinstance(error, errors.SlowConsumerError):  # That is loss, and is repaired.
            self._first_error = self._first_error or error
            self.ended.set()

    async def _handle_closed(self) -> None:
        self.ended.set()
