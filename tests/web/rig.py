"""A gateway, a page that runs odsbus.js, and a page's WebSocket by hand."""

import json
import socket
import time
from contextlib import contextmanager

from tests import needs
from tests.processes import PATIENCE_S, wait_until

MARKUP = '<img/src=x/onerror="broken=1"><b>x</b>'
TOKEN = '<img/src=x/onerror="broken=1"&amp;<b'  # The most that a tag can hold: it takes no >.


def expect(target):
    return needs.module("playwright.sync_api").expect(target)


def assert_stays_text(page):
    assert page.evaluate("[window.broken ?? null, document.images.length]") == [None, 0]


class Gateway:
    """It keeps its port through restarts."""

    def __init__(self, host, *options):
        self._host, self._options = host, options
        self._holder = socket.socket()  # Bound and not listening, it keeps others off the port.
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.port = self._holder.getsockname()[1]
        self.start()

    def __del__(self):
        self._holder.close()

    def start(self, host=None):
        self.process = (host or self._host).command("web", "--port", self.port, *self._options)
        ready, self.url = self.process.line().split()
        assert ready == "ready"

    def dial(self, query="", **options):
        address = f"{self.url.replace('http', 'ws')}bus{query}"
        connect = needs.module("websockets.sync.client").connect
        return connect(address, proxy=None, max_size=None, close_timeout=0.1, **options)

    @contextmanager
    def session(self, **hello):
        with self.dial() as connection:
            session = Session(connection)
            session.send("hello", **{"version": 1} | hello)
            session.welcome = session.next()
            yield session


class Session:
    def __init__(self, connection):
        self.connection = connection

    def send(self, op, **fields):
        self.connection.send(json.dumps({"op": op} | fields))

    def next(self):
        """The next message but for beats, which it answers."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            message = json.loads(self.connection.recv(deadline - time.monotonic()))
            if message["op"] != "beat":
                return message
            self.send("ping")

    def idle_for(self, seconds):
        """By the gateway's clock."""
        clocks = []
        while not clocks or clocks[-1] - clocks[0] < seconds:
            clocks.append(json.loads(self.connection.recv(PATIENCE_S))["clock"])
            self.send("ping")

    def ask(self, op, **fields):
        self.send(op, **{"id": 1} | fields)
        return self.next()

    def events_until(self, kind, id=1):
        events = []
        while kind not in [event["kind"] for event in events]:
            events += self.ask("more", id=id, count=1000)["events"]
        return events


START = """async (options) => {
    window.odsbus = await import("/odsbus.js");
    window.bus = odsbus.connect(options);
    window.events = [];
    window.take = (event) => events.push(event);
}"""


class Page:
    def __init__(self, page, **options):
        self.run = page.evaluate
        self.run(START, options)

    def watch(self, *, tags=">", callback="take", options="{}"):
        opening = f"bus.domain('FRA').watch({json.dumps(tags)}, {callback}, {options})"
        self.run(f"void (window.watch = {opening})")
        return self.events_until("synced")

    def events_until(self, kind):
        """Takes them out."""
        end = wait_until(lambda: self.run(f"events.findIndex((one) => one.kind === '{kind}') + 1"))
        return self.run(f"events.splice(0, {end}).map((one) => ({{...one}}))")

    @property
    def objects(self):
        """What equality compares of a Python `ObjectState`."""
        brief = "([tag, { attributes, stale }]) => [tag, { attributes, stale }]"
        return self.run(f"Object.fromEntries([...watch.objects].map({brief}))")

    def failure_of(self, call):
        return self.run(f"{call}.then(() => null, (one) => [one.name, one.message, one.type])")
