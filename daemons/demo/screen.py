"""Draws the positions side by side. Staleness is shown in words, and not by colour alone."""

from collections.abc import Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from odsbus.daemons.demo.event_log import has_failed_handover, occupancy, weather
from odsbus.daemons.demo.positions import DisplayedObject, Position

_ALARM = "bold red reverse"
_COLOURS = {
    "start-up": "cyan",
    "push-back": "magenta",
    "taxi": "yellow",
    "line-up": "green",
    "take-off": "bright_green",
}
_PANEL_ROWS = 28  # Enough for a busy position, with space between its strips.
_WIDE_STRIP = 34


def render(
    console: Console, positions: Sequence[Position], event_log: Sequence[str], hint: str
) -> RenderableType:
    width, height = console.size
    header = [_title(positions[-1], width), _airfield_status(positions[-1])]
    footer = [_line((" Watch this bus from another terminal:", "dim"))]
    footer += Text(f" {hint}", "bold").wrap(console, width, overflow="fold")
    rows = height - len(header) - len(footer)
    panel_rows = max(4, min(rows, _PANEL_ROWS if rows > _PANEL_ROWS + 3 else 20))
    panels = Table.grid()
    widths = [(width + index) // len(positions) for index in range(len(positions))]
    panels.add_row(
        *(_panel(one, columns, panel_rows) for one, columns in zip(positions, widths, strict=True))
    )
    return Group(*header, panels, *_event_log_lines(event_log, rows - panel_rows), *footer)


def _line(*parts: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _spread(left: Text, right: Text, width: int) -> Text:
    return _line(left, " " * max(1, width - left.cell_len - right.cell_len), right)


def _value_text(item: DisplayedObject, text: str, style: str = "") -> Text:
    return Text(text, "dim strike" if item.stale else style)


def _title(position: Position, width: int) -> Text:
    left = _line((" FRA Tower", "bold"), "   odsbus demo, a minute a second   Ctrl-C ends it")
    title = _spread(left, Text(f"{position.clock_text()} ", "bold"), width)
    title.stylize("reverse")
    return title


def _airfield_status(position: Position) -> Text:
    stations, runways = position.items("WX."), position.items("RWY.")
    parts = [_value_text(station, weather(station)) for station in stations]
    for runway in runways:
        style = "bold yellow" if runway["occupied_by"] else "green"
        name = runway.tag.removeprefix("RWY.")
        parts.append(_line(f"RWY {name} ", _value_text(runway, f"{occupancy(runway):<6}", style)))
    if any(item.stale for item in stations + runways):
        parts.insert(0, Text(" STALE ", _ALARM))
    return _line(" ", Text("   ").join(parts))


def _panel(position: Position, width: int, height: int) -> Panel:
    active, upcoming = position.active(), position.upcoming()
    if position.is_dead:
        alarm = "DISPLAY DEAD"
    elif position.has_daemon and (missing := ", ".join(position.watch.missing)):
        # The names come first, because a narrow panel cuts off the end.
        alarm = f"MISSING: {missing}{'' if position.watch.synced else ', NOT IN SYNC'}"
    elif not position.watch.synced:
        alarm = "NOT IN SYNC"
    else:
        alarm = "STALE DATA" if any(flight.stale for flight in active + upcoming) else ""
    return Panel(
        Group(*_bays(active, upcoming, width - 4, height - 2)),
        box.HEAVY if alarm else box.ROUNDED,
        title=_line((position.role.title, "bold not dim"), f" on {position.host}"),
        title_align="left",
        subtitle=Text(f" {alarm} ", _ALARM) if alarm else Text("in sync", "green not dim"),
        subtitle_align="right",
        border_style="red" if alarm else "dim",
        width=width,
        height=height,
    )


def _bays(
    active: list[DisplayedObject], upcoming: list[DisplayedObject], width: int, height: int
) -> list[Text]:
    """Active strips come first, if there is not room for all."""
    strip_rows = 3 if height >= _PANEL_ROWS - 2 else 2
    room = max(0, height - 2) // strip_rows
    # The second bay stays where it is while it can, so that the eye finds it.
    places = min(room, max(len(active), min(room - len(upcoming), (room + 1) // 2)))
    lines = []
    for title, flights, most in ("ACTIVE", active, places), ("UPCOMING", upcoming, room - places):
        hidden = f"+{len(flights) - most} more" if len(flights) > most else ""
        lines.append(_spread(Text(title, "bold underline"), Text(hidden, "bold"), width))
        for flight in flights[:most]:
            lines += [*_strip(flight, width, flights is active), Text()][:strip_rows]
        lines += [Text()] * (strip_rows * max(0, most - len(flights)))
    return lines


def _strip(flight: DisplayedObject, width: int, active: bool) -> list[Text]:
    colour = _COLOURS.get(flight["phase"], "default")
    wide = width >= _WIDE_STRIP
    plan = f"{flight['type']} {flight['destination']}" if wide else flight["type"]
    route = f"{flight['stand']} > {flight['runway']}"
    strong = "bold" if active else ""
    callsign = _line(
        _value_text(flight, flight["callsign"], strong), " ", _value_text(flight, plan, "dim")
    )
    time = _value_text(flight, f"{'CTD ' if wide else ''}{flight['CTD']}", strong)
    phase = _value_text(flight, flight["phase"], f"{strong} {colour}")
    way = _value_text(flight, f"{route} {flight['SID']}" if wide else route, "dim")
    # Half-height marks leave a gap between one strip and the next.
    upper, lower = "▄▀" if active else "╷╵"
    if flight.stale:
        upper, lower, colour, way = "?", "?", "bold red", Text(" STALE ", _ALARM)
    elif has_failed_handover(flight):
        way = Text("NO HANDOVER", _ALARM)
    return [
        _line((upper, colour), " ", _spread(callsign, time, width - 2)),
        _line((lower, colour), " ", _spread(phase, way, width - 2)),
    ]


def _event_log_lines(entries: Sequence[str], rows: int) -> list[Text]:
    latest = list(entries)[-rows:] if rows > 0 else []
    return [_line(" ", entry) for entry in latest] + [Text()] * (rows - len(latest))
