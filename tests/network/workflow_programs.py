"""`publish DATABASE COUNT` and `listen DATABASE`: programs that may be killed at any moment."""

import sqlite3
import sys
import time

import odsbus


def publish(database, count):
    """It notes what is stored only now and then, so after a crash it publishes some again."""
    database.execute("CREATE TABLE IF NOT EXISTS progress (number)")
    (number,) = database.execute("SELECT coalesce(max(number), 0) FROM progress").fetchone()
    with odsbus.connect("fdps", timeout=None) as bus:
        while number < int(count):
            bus.publish("WF.step", number, certified=True, id=str(number))
            with bus.transaction() as transaction:
                for one in range(number + 1, number + 10):
                    transaction.publish("WF.step", one, id=str(one))
            number += 10
            if number % 100 == 0:
                with database:
                    database.execute("INSERT INTO progress VALUES (?)", (number,))
            time.sleep(0.01)  # A pace at which the faults strike all along the way.
        bus.drain()
        print("drained")


def listen(database):
    database.execute("CREATE TABLE IF NOT EXISTS effects (number)")
    database.execute("CREATE TABLE IF NOT EXISTS repeats (marked)")
    with odsbus.connect(timeout=None) as bus:
        messages = bus.subscribe("WF.>", durable="engine")
        print("listening")
        for message in messages:
            with database:
                if odsbus.first_time(database, message):
                    database.execute("INSERT INTO effects VALUES (?)", (message.value,))
                else:
                    database.execute("INSERT INTO repeats VALUES (?)", (message.redelivered,))
            message.ack()


if __name__ == "__main__":
    role, path, *rest = sys.argv[1:]
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = OFF")  # Its process is killed, and not its machine.
    {"publish": publish, "listen": listen}[role](connection, *rest)
