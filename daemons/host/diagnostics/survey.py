"""Surveys, by which an operator's command gets a report from every host.

A SURVEY and each piece of a REPORT is a small packet of its own. On a network that drops large
packets, one large packet would stop its host's whole stream, so a survey would cause an outage.
"""

import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.kinds import BATCH_PREFIX
from odsbus._protocol.messages.hosts import SurveyRequest
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.values.encode import encode
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.diagnostics.survey_reports import SurveyQuery, SurveyReports, read_query
from odsbus.daemons.host.hosts.source_host import HostState, SourceHost
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem

# The requester's incarnation, the survey's id, this piece's index, and the number of pieces.
_HEAD = struct.Struct("<QQHH")
_PIECE_BYTES = 400  # With all headers and a seal, within the smallest MTU.
_MAX_PIECES = 160
_MAX_OPEN = 16  # Of this host's clients. More are refused.
_MAX_REPORTS = 64  # Being made at once. Further surveys get no report.
_MAX_QUEUED_PACKETS = 4096  # A host with this much waiting to be sent does not report.
_SPACING_S = 0.05  # Between this host's surveys, however many its clients ask for.


@dataclass(slots=True, eq=False)
class _Open:
    """A client's survey, and the reports that have come so far."""

    connection: Connection
    request: int
    query: SurveyQuery
    # Makes the reply from the reports. By default they are passed on as they are.
    summarise: Callable[[list[dict[str, Any]]], object] | None
    until: float = 0.0
    awaited: dict[SourceHost, list[bytes]] = field(default_factory=dict)
    reports: list[dict[str, Any]] = field(default_factory=list)


def _packed(report: dict[str, Any]) -> bytes:
    """Empty if the report cannot be sent. This host is then listed as one that did not reply."""
    try:
        data = zlib.compress(encode(report), 1)
    except ValueError:
        return b""
    return data if len(data) <= _PIECE_BYTES * _MAX_PIECES else b""


class Surveys(Subsystem):
    """Sends local clients' surveys, collects the reports, and replies to other hosts' surveys."""

    def __init__(self, shared: SharedServices, reports: SurveyReports) -> None:
        super().__init__(shared)
        self._reports = reports
        self._unsent: deque[_Open] = deque()
        self._open: dict[int, _Open] = {}
        self._count = 0
        self._send_at = 0.0
        self._being_made: dict[Iterator[float], float] = {}  # With when each is to go on.

    def handle_request(
        self,
        connection: Connection,
        number: int,
        fields: dict[str, Any],
        summarise: Callable[[list[dict[str, Any]]], object] | None = None,
    ) -> None:
        try:
            if len(self._unsent) + len(self._open) >= _MAX_OPEN:
                raise DecodeError(f"{_MAX_OPEN} surveys are under way on this host: try again")
            query = read_query(SurveyRequest.read(fields))
            if query is None:
                raise DecodeError("the daemon does not know that survey: upgrade it")
        except DecodeError as error:
            connection.reply_error(number, str(error))
        else:
            self._unsent.append(_Open(connection, number, query, summarise))
            self._clock.wake()

    def deliver(self, source: SourceHost, record: Cursor) -> None:
        """Take a SURVEY or a REPORT. Sending is left to `step`, since `Stream.send` may be the
        caller."""
        if source.state is not HostState.UP or source.is_far:
            return
        if record.kind == kinds.REPORT:
            if self._open:
                self._take_piece(source, record.value())
        elif len(self._being_made) < _MAX_REPORTS:
            request = SurveyRequest.read(record.value())
            if request.id >= 0 and (query := read_query(request)):
                self._being_made[self._make_report(source.incarnation, request.id, query)] = 0.0
                self._clock.wake()

    def step(self) -> None:
        """Runs whenever `Clock.wake` has asked for it."""
        now = self._clock.now
        if self._unsent and now >= self._send_at:
            self._send_at = now + _SPACING_S
            self._send(self._unsent.popleft())
        if self._unsent:
            self._clock.wake(self._send_at)
        if report := next((one for one, at in self._being_made.items() if at <= now), None):
            del self._being_made[report]
            if (at := next(report, None)) is not None:
                self._being_made[report] = at
        if self._being_made:
            self._clock.wake(min(self._being_made.values()))
        for number, survey in list(self._open.items()):
            if now < survey.until and any(map(self._can_report, survey.awaited)):
                self._clock.wake(survey.until)
            else:
                self._finish(self._open.pop(number))

    def _can_report(self, source: SourceHost) -> bool:
        peer = self._engine.members.peers.get(source.incarnation)
        return source.state is HostState.UP and not (peer and peer.is_one_way)

    def _send(self, survey: _Open) -> None:
        if survey.connection.closed:
            return
        self._count += 1
        self._open[self._count] = survey
        survey.until = self._clock.now + survey.query.listen_s + self._lease_s
        for source in self._roster.sources.values():
            if source.state is HostState.UP and source.is_near:
                survey.awaited[source] = []
        self._stream.send()
        self._stream.add_message(kinds.SURVEY, SurveyRequest(self._count, *survey.query))
        self._stream.send()

    def _make_report(self, incarnation: int, number: int, query: SurveyQuery) -> Iterator[float]:
        sender = self._engine.sender
        yield 0.0  # So that the SURVEY itself is not counted as waiting for the wire.
        data = _packed((yield from self._reports.make(query)))
        if incarnation == self._roster.own.incarnation:
            self._take_report(number, self._roster.own, data)
        elif sender.queued_end - sender.window.end < _MAX_QUEUED_PACKETS:
            starts, batch = range(0, len(data) or 1, _PIECE_BYTES), Batch(BATCH_PREFIX)
            for index, start in enumerate(starts):
                head = _HEAD.pack(incarnation, number, index, len(starts))
                batch.add(kinds.REPORT, b"", head + data[start : start + _PIECE_BYTES])
                self._stream.send_whole(batch.take(), 1)

    def _take_piece(self, source: SourceHost, piece: object) -> None:
        if type(piece) is not bytes or len(piece) < _HEAD.size:
            raise DecodeError("a piece of a report is cut short")
        incarnation, number, index, count = _HEAD.unpack_from(piece)
        survey = self._open.get(number) if incarnation == self._roster.own.incarnation else None
        pieces = survey.awaited.get(source) if survey else None
        if pieces is not None and len(pieces) == index < _MAX_PIECES:
            pieces.append(piece[_HEAD.size : _HEAD.size + _PIECE_BYTES])
            if len(pieces) == count:
                self._take_report(number, source, b"".join(pieces))

    def _take_report(self, number: int, source: SourceHost, data: bytes) -> None:
        survey = self._open.get(number)
        if survey and survey.awaited.pop(source, None) is not None:
            own = source is self._roster.own
            survey.reports.append({"host": source.name, "own": own, "data": data})
            self._clock.wake()

    def _finish(self, survey: _Open) -> None:
        silent = sorted(source.name for source in survey.awaited if source.name)
        whole = {"reports": survey.reports, "unanswered": silent}
        reply = survey.summarise(survey.reports) if survey.summarise else whole
        survey.connection.reply(survey.request, reply)
