"""Inside a transaction's block, the bus refuses what would not be part of the transaction."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import odsbus
from tests.processes import PATIENCE_S, read_until

REFUSAL = "not as part of the open transaction"


def immediate_calls(bus, flight):
    domain = bus.domain("FRA")
    return [
        lambda: flight.set("n", 1),
        lambda: flight.set("n", 1, confirm=["display"], timeout=0.1),
        lambda: flight.update({"n": 1}),
        flight.mark_stale,
        flight.delete,
        lambda: domain.create("G"),
        lambda: domain.create_all({"G": {}}),
        lambda: domain.purge(">"),
        lambda: bus.publish("a", "refused"),
        lambda: bus.publish("a", "refused", certified=True),
        lambda: bus.invoke_oneway("a", "method"),
        lambda: bus.invoke_oneway("a", "method", certified=True),
    ]


@pytest.fixture
def check_only_the_transaction_was_sent(host):
    witness = host.connect()
    messages, watch = witness.subscribe("a", durable="log"), witness.domain("FRA").watch()
    read_until(watch, odsbus.Synced)

    def check():
        assert messages.get(PATIENCE_S).value == "stored"
        created, changed = watch.get(PATIENCE_S), watch.get(PATIENCE_S)
        assert (created.kind, changed.attributes) == ("created", {"n": "after"})

    return check


def test_the_threaded_client_refuses_and_sends_nothing(host, check_only_the_transaction_was_sent):
    bus = host.connect()
    flight = bus.domain("FRA").create("F")
    with bus.transaction() as transaction:
        for call in immediate_calls(bus, flight):
            with pytest.raises(RuntimeError, match=REFUSAL):
                call()
        transaction.publish("a", "stored")
    flight.set("n", "after")
    check_only_the_transaction_was_sent()


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_the_async_client_refuses_and_sends_nothing(
    host, check_only_the_transaction_was_sent, backend
):
    async def main():
        async with odsbus.open_bus(socket=host.socket) as bus:
            flight = await bus.domain("FRA").create("F")
            async with bus.transaction() as transaction:
                for call in immediate_calls(bus, flight):
                    with pytest.raises(RuntimeError, match=REFUSAL):
                        await call()
                transaction.publish("a", "stored")
            await flight.set("n", "after")

    anyio.run(main, backend=backend)
    check_only_the_transaction_was_sent()


def test_other_threads_other_buses_and_signal_handlers_are_not_affected(host):
    bus, other = host.connect(), host.connect()
    messages = other.subscribe("a")
    before = signal.signal(signal.SIGUSR1, lambda *_: bus.publish("a", "handler"))
    try:
        with pytest.raises(ZeroDivisionError), bus.transaction(), ThreadPoolExecutor() as pool:
            pool.submit(bus.publish, "a", "thread").result()
            other.publish("a", "other bus")
            signal.raise_signal(signal.SIGUSR1)
            raise ZeroDivisionError
    finally:
        signal.signal(signal.SIGUSR1, before)
    bus.publish("a", "after")
    values = {messages.get(PATIENCE_S).value for _ in range(4)}
    assert values == {"thread", "other bus", "handler", "after"}


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_a_task_that_the_block_starts_is_not_affected(host, backend):
    messages = host.connect().subscribe("a")

    async def main():
        began, ended = anyio.Event(), anyio.Event()

        async def publish():
            await bus.publish("a", "during")
            began.set()
            await ended.wait()
            await bus.publish("a", "after")

        async with odsbus.open_bus(socket=host.socket) as bus, anyio.create_task_group() as tasks:
            async with bus.transaction():
                tasks.start_soon(publish)
                await began.wait()
            ended.set()

    anyio.run(main, backend=backend)
    assert [messages.get(PATIENCE_S).value for _ in range(2)] == ["during", "after"]


def test_the_threaded_client_tells_the_tasks_of_one_thread_apart(host):
    bus = host.connect()
    messages = bus.subscribe("a")

    async def publish(value):
        bus.publish("a", value)

    async def main():
        with bus.transaction():
            with pytest.raises(RuntimeError, match=REFUSAL):
                await publish("this task")
            await asyncio.create_task(publish("another task"))

    asyncio.run(main())
    assert messages.get(PATIENCE_S).value == "another task"


def test_a_transaction_inside_another_is_refused(host):
    bus = host.connect()
    with bus.transaction(), pytest.raises(RuntimeError, match="cannot be nested"):
        bus.transaction().__enter__()
    with bus.transaction():
        pass
