"""A strip board in Qt: `pip install PySide6-Essentials`. Only the GUI thread touches a widget."""

import signal
import sys
from collections.abc import Callable

from PySide6.QtCore import QObject, Qt, QTimer, Signal, Slot
from PySide6.QtWidgets import (
    QApplication,
    QLabel,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

import odsbus

COLUMNS = ["phase", "stand", "runway", "CTD"]


class GuiThread(QObject):
    """Any thread may emit `calls`. The function then runs in the thread that made this object."""

    calls = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.calls.connect(self._run, Qt.ConnectionType.QueuedConnection)

    @Slot(object)
    def _run(self, function: Callable[[], None]) -> None:
        function()


class StripBoard(QWidget):
    def __init__(self, bus: odsbus.Bus) -> None:
        super().__init__(windowTitle="Departures")
        self.standing = QLabel("NOT IN SYNC", textFormat=Qt.TextFormat.PlainText)
        self.table = QTableWidget(0, 2 + len(COLUMNS))
        self.table.setHorizontalHeaderLabels(["flight", "data", *COLUMNS])
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.horizontalHeader().setStretchLastSection(True)
        layout = QVBoxLayout(self)
        layout.addWidget(self.standing)
        layout.addWidget(self.table)
        self.resize(720, 400)
        self.undrawn: list[odsbus.WatchEvent] = []
        self.watch = bus.domain("FRA").watch("FDS.>", COLUMNS, callback=self.take)

    def take(self, event: odsbus.WatchEvent) -> None:
        """Events come in bursts. Draw once after each."""
        if not self.undrawn:
            QTimer.singleShot(30, self.draw)
        self.undrawn.append(event)

    def draw(self) -> None:
        events, self.undrawn = self.undrawn, []
        standing = "in sync" if self.watch.synced else "NOT IN SYNC"
        missing = [f"MISSING: {host}" for host in self.watch.missing]
        self.standing.setText("   ".join([standing, *missing]))
        self.table.setRowCount(len(self.watch.objects))
        for row, (tag, flight) in enumerate(sorted(self.watch.objects.items())):
            values = [flight.attributes.get(name, "") for name in COLUMNS]
            for column, value in enumerate([tag, "STALE" if flight.stale else "live", *values]):
                cell = QTableWidgetItem(str(value))
                font = cell.font()
                font.setStrikeOut(flight.stale and column > 1)
                cell.setFont(font)
                self.table.setItem(row, column, cell)
        for event in events:
            event.confirm()


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Qt's loop would sit out a Ctrl-C.
    app, gui = QApplication(sys.argv), GuiThread()
    with odsbus.connect(dispatch=gui.calls.emit) as bus:
        board = StripBoard(bus)
        board.show()
        return app.exec()


if __name__ == "__main__":
    sys.exit(main())
