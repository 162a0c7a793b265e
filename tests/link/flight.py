"""An aircraft and its gateway in two namespaces, 32 kbit/s and 600 ms apart.

`speed` multiplies the rate, and divides the delay and the lifetime of radar messages.
"""

import json
import random
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import odsbus
from tests.link.rig import Gateway
from tests.processes import wait_until

PATIENCE_S = 100

# It logs each message with its effect, answers it, and is killed at any moment.
AIRCRAFT = """
import json, sqlite3, sys, time, odsbus.link

log = sqlite3.connect(sys.argv[2])
log.execute("PRAGMA journal_mode = WAL")
log.execute("CREATE TABLE IF NOT EXISTS got (subject, n, time)")
with odsbus.link.connect(**json.loads(sys.argv[1])) as session:
    if not session.patterns:
        radar = {"match": "N.radar", "ttl_s": float(sys.argv[3])}
        session.configure([{"match": "N.closure", "priority": 9}, radar])
    notices = session.subscribe("N.>")
    print("ready")
    for message in notices:
        if message.kind == "message":
            number = message.headers["n"]
            if message.subject == "N.order":
                session.publish("UP.answer", number, id=f"answer {number}")
            with log:
                if odsbus.first_time(log, message):
                    row = message.subject, number, time.time()
                    log.execute("INSERT INTO got VALUES (?, ?, ?)", row)
                elif not message.redelivered:
                    log.execute("INSERT INTO got VALUES ('doubled', ?, 0)", (number,))
"""


class Flight:
    def __init__(self, lan, site, lease_s=15, speed=1):
        ground, self._air, self._site = lan.node(), lan.node(), site
        thin, self._radar_ttl_s = Path(__file__).with_name("thin.py"), 2 / speed
        self.link = site.spawn([*ground.prefix, sys.executable, thin, 32_000 * speed, 0.6 / speed])
        assert self.link.line() == "ready"
        ground.run("ip", "link", "set", "air", "netns", self._air.namespace)
        for node, device, address in (
            (ground, "ground", "10.80.0.1/24"),
            (self._air, "air", "10.80.0.2/24"),
        ):
            node.run("ip", "addr", "add", address, "dev", device)
            node.run("ip", "link", "set", device, "up")
        host = site.daemon("ground", discovery_s=0, lease_s=30).start()
        self.gateway = Gateway(host, "10.80.0.1", lease_s=lease_s)
        # Only the gateway is in the namespace. It reaches its daemon through the file system.
        host._prefix = ground.prefix
        self.gateway.start()
        self.bus, self.sent = host.connect("aim"), {}
        self.answers = self.bus.subscribe("UP.>", durable="ground")
        self._log, self._rng = host.folder / "log.db", random.Random(1)
        self.start_aircraft()

    def start_aircraft(self):
        options = json.dumps(self.gateway.options(links=["satcom"]))
        arguments = "-u", "-c", AIRCRAFT, options, self._log, self._radar_ttl_s
        self.aircraft = self._site.spawn([*self._air.prefix, sys.executable, *arguments])
        assert self.aircraft.line(PATIENCE_S) == "ready"

    def change_address(self):
        self._air.run("ip", "addr", "del", "10.80.0.2/24", "dev", "air")
        self._air.run("ip", "addr", "add", "10.80.0.77/24", "dev", "air")

    def publish(self, subject, value):
        """A number stands for so many bytes that cannot be compressed."""
        number = len(self.sent)
        self.sent[number] = subject, time.time()
        value = self._rng.randbytes(value) if isinstance(value, int) else value
        self.bus.publish(subject, value, headers={"n": number}, certified=True)
        return number

    def got(self):
        with closing(sqlite3.connect(self._log)) as log:
            return log.execute("SELECT subject, n, time FROM got").fetchall()

    def delay_s(self, number, within_s=PATIENCE_S):
        return (
            wait_until(lambda: [row for row in self.got() if row[1] == number], within_s)[0][2]
            - self.sent[number][1]
        )

    def is_connected(self):
        return bool(self.gateway.call("clients")["DLH1"])

    def suffer_faults(self):
        """Each strikes while messages are on their way in both directions."""

        def cut():
            self.link.tell("cut")
            wait_until(lambda: not self.is_connected(), PATIENCE_S)
            self.link.tell("mend")

        def kill_gateway():
            self.gateway.process.kill()
            self.publish("N.order", 100)
            self.gateway.start()

        def kill_aircraft():
            self.aircraft.kill()
            self.start_aircraft()

        for fault in cut, self.change_address, kill_gateway, kill_aircraft:
            first = self.publish("N.order", 100)
            for subject, size in ("N.order", 3000), ("N.order", 100), ("N.radar", 8000):
                self.publish(subject, size)
            self.delay_s(first, 10 * PATIENCE_S)
            fault()

    def check_all_arrived_once(self, within_s=PATIENCE_S):
        lasting = [number for number, (subject, _) in self.sent.items() if subject != "N.radar"]
        for number in lasting:
            self.delay_s(number, within_s)
        orders, answers = [one for one in lasting if self.sent[one][0] == "N.order"], []
        while len(answers) < len(orders):
            if isinstance(event := self.answers.get(PATIENCE_S), odsbus.Message):
                answers.append(event.value)
        assert answers == orders
        assert (
            sorted(number for subject, number, _ in self.got() if subject != "N.radar") == lasting
        )
