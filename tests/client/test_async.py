"""The async client, under trio and under asyncio."""

import asyncio
import contextlib
import inspect
import signal

import anyio
import pytest

import odsbus
from tests.processes import PATIENCE_S

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    return request.param


async def take(events, count):
    return [await events.get(PATIENCE_S) for _ in range(count)]


def _arguments(method):
    """A compiled module keeps its annotations as text."""
    texts = map(
        str,
        inspect.signature(
            method, eval_str=method.__module__.endswith("get_and_set")
        ).parameters.values(),
    )
    return [text.replace("_client.aio.handles.Async", "") for text in texts]


async def test_it_has_the_verbs_and_arguments_of_the_threaded_client():
    for name in [name[5:] for name in odsbus.__all__ if name.startswith("Async")]:
        threaded, awaited = getattr(odsbus, name), getattr(odsbus, f"Async{name}")
        methods = [method for method in dir(threaded) if not method.startswith("_")]
        assert methods == [method for method in dir(awaited) if not method.startswith("_")]
        for method in filter(lambda method: callable(getattr(threaded, method)), methods):
            one, other = (getattr(cls, method) for cls in (threaded, awaited))
            assert _arguments(one) == _arguments(other)


@pytest.mark.smoke
async def test_messages_and_objects(host):
    async with odsbus.open_bus("hmi", socket=host.socket) as bus:
        messages, watch = await bus.subscribe("a.*"), await bus.domain("FRA").watch("FDS.>")
        assert await watch.get(PATIENCE_S) == odsbus.Synced([])
        await bus.publish("a.b", {"n": 1})
        flight = await bus.domain("FRA").create("FDS.1", {"n": 1})
        await flight.set("n", 2)
        await flight.update({"m": 3})
        await flight.mark_stale()
        await bus.flush(PATIENCE_S)
        assert await messages.get(PATIENCE_S) == odsbus.Message("a.b", {"n": 1}, "hmi")
        assert [one.kind for one in await take(watch, 4)] == [
            "created",
            "changed",
            "changed",
            "stale",
        ]
        assert watch.objects["FDS.1"] == odsbus.ObjectState({"n": 2, "m": 3}, stale=True)
        await flight.delete()
        async for event in watch:
            assert event == odsbus.Deleted("FDS.1")
            await watch.close()
        with pytest.raises(odsbus.Timeout):
            await messages.get(0.01)
    with pytest.raises(odsbus.Closed):
        await bus.publish("a", 1)


async def test_a_flat_out_publisher_loses_nothing_and_starves_no_other_task(host):
    count, received = 200_000, []
    async with odsbus.open_bus(socket=host.socket) as bus, anyio.create_task_group() as tasks:
        messages = await bus.subscribe("a")

        async def receive():
            while len(received) < count:
                received.append((await messages.get(PATIENCE_S)).value)

        tasks.start_soon(receive)
        for number in range(count):
            await bus.publish("a", number)
        assert received
    assert received == list(range(count))


async def test_a_cancelled_get_takes_no_event(host):
    async with odsbus.open_bus(socket=host.socket) as bus:
        messages, received = await bus.subscribe("a"), []
        for number in range(300):
            await bus.publish("a", number)
            with anyio.move_on_after(number % 7 * 0.00005):
                received.append((await messages.get()).value)
        received += [message.value for message in await take(messages, 300 - len(received))]
    assert received == list(range(300))


async def test_callbacks_may_be_async_and_may_raise(host, caplog):
    async with odsbus.open_bus(socket=host.socket) as bus:

        async def answer(message):
            await bus.publish("pong", 6 // message.value)

        await bus.subscribe("ping", callback=lambda _: anyio.sleep_forever())
        await bus.subscribe("ping", callback=answer)
        pongs = await bus.subscribe("pong")
        for number in (0, 2, 3):
            await bus.publish("ping", number)
        assert [message.value for message in await take(pongs, 2)] == [3, 2]
    assert "ZeroDivisionError" in caplog.text


async def test_errors_leave_the_block_as_they_are(host, tmp_path):
    with pytest.raises(odsbus.NoDaemon, match="odsbus daemon"):
        async with odsbus.open_bus(socket=tmp_path / "none.sock"):
            pass
    with pytest.raises(KeyError):
        async with odsbus.open_bus(socket=host.socket):
            raise KeyError


async def test_what_was_published_goes_out_though_the_block_is_cancelled(host):
    messages = host.connect().subscribe("a")
    with anyio.CancelScope() as scope:
        async with odsbus.open_bus(socket=host.socket) as bus:
            for number in range(20_000):
                await bus.publish("a", number)
            scope.cancel()
            await anyio.sleep_forever()
    assert [messages.get(PATIENCE_S).value for _ in range(20_000)] == list(range(20_000))


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
async def test_it_recovers_from_the_loss_of_its_daemon(site, fault):
    host = site.daemon("a", lease_s=1).start()
    async with odsbus.open_bus("hmi", socket=host.socket) as bus:
        flight = await bus.domain("FRA").create("F", {"n": 1})
        watch, messages = await bus.domain("FRA").watch(max_age=None), await bus.subscribe("a")
        await take(watch, 2)
        host.process.signal(fault)
        assert [event.kind for event in await take(watch, 2)] == ["gap", "stale"]
        await flight.set("n", 2)
        await bus.publish("a", "meanwhile")
        host.kill()
        host.start()
        while not watch.synced or watch.objects["F"].stale:
            await watch.get(PATIENCE_S)
        assert watch.objects["F"].attributes == {"n": 2}
        gap, message = await take(messages, 2)
        assert (gap.kind, message.value) == ("gap", "meanwhile")
    async with odsbus.open_bus("hmi", socket=host.socket) as bus:
        assert sorted(one.pattern for one in await bus.resume()) == [">", "a"]


async def test_close_waits_for_a_daemon_that_is_coming_back(site, caplog, monkeypatch):
    monkeypatch.setattr("odsbus._client.aio.driver.CLOSE_S", PATIENCE_S)
    host = site.daemon("a").start()
    witness = host.connect().subscribe("a")
    async with odsbus.open_bus(socket=host.socket) as bus:
        own = await bus.subscribe("a")
        host.kill()
        assert (await own.get(PATIENCE_S)).kind == "gap"
        await bus.publish("a", "buffered")
        host.launch()
    assert [witness.get(PATIENCE_S).kind for _ in range(2)] == ["gap", "message"]
    assert "may have lost" not in caplog.text


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_callback_that_awaits_a_cancelled_task_cancels_nothing_else(host, caplog):
    async def careless(_):
        task = asyncio.ensure_future(asyncio.sleep(60))
        task.cancel()
        await task

    logged = False
    async with odsbus.open_bus(socket=host.socket) as bus:
        await bus.subscribe("a", callback=careless)
        await bus.publish("a", 1)
        while not (logged := "the callback for a raised" in caplog.text):
            await bus.flush(PATIENCE_S)
    assert logged


async def test_calls_and_confirmed_changes(host):
    class Ils:
        async def status(self, prefix):
            await anyio.sleep(0)
            return f"{prefix} {odsbus.current_call().caller}"

        def fail(self):
            raise KeyError("mode")

    async def show(event):
        await event.confirm()

    async with (
        odsbus.open_bus("ils", socket=host.socket) as ils,
        odsbus.open_bus("tower", socket=host.socket) as bus,
    ):
        async with await ils.serve("ILS.*", Ils()):
            assert await bus.invoke("ILS.25C", "status", "ok") == "ok tower"
            assert (await bus.invoke_all("ILS.25C", "fail")).errors["ils"].type == "KeyError"
            async with await bus.invoke_each("ILS.25C", "status", "") as replies:
                assert [reply.name async for reply in replies] == ["ils"]
            await bus.invoke_oneway("ILS.25C", "status", "")
        with pytest.raises(odsbus.NoServant):
            await bus.invoke("ILS.25C", "status")
        flight = await bus.domain("FRA").create("F")
        watch = await ils.domain("FRA").watch(callback=show)
        while not watch.synced:
            await anyio.sleep(0.01)
        await flight.set("owner", "ils", confirm=["ils"])
        with pytest.raises(odsbus.NotConfirmed, match="taxi"):
            await flight.update({"owner": "taxi"}, confirm=["taxi"], timeout=0.05)


async def test_certified_delivery_and_standby(host):
    async with odsbus.open_bus(socket=host.socket) as bus:
        await bus.certify("WF.>", ["engine"])
        await bus.publish("WF.a", 1, certified=True, id="one")
        async with bus.transaction() as transaction:
            await transaction.publish("WF.a", 2)
            transaction.publish("WF.a", 3)
        assert (await bus.listeners())[0].backlog == 3
        async with await bus.subscribe("WF.>", durable="engine") as messages:
            for number in (1, 2, 3):
                message = await messages.get(5)
                assert message.value == number
                await message.ack()
        assert await bus.drain(5) == 0

        fra = bus.domain("FRA")
        member = await fra.standby("fdps", "FDS.>")
        assert await member.get(5) == odsbus.Active({})
        await fra.create("FDS.1", {"n": 1})
        async with odsbus.open_bus(socket=host.socket) as other:
            heavier = await other.domain("FRA").standby("fdps", "FDS.>", weight=1)
            await (await heavier.get(5)).objects["FDS.1"].set("n", 2)
        assert (await member.get(5)).kind == "standby"
        assert (await member.get(5)).objects["FDS.1"].attributes == {"n": 2}


def test_asyncio_can_enter_the_block_in_one_task_and_leave_it_in_another(host):
    messages = host.connect().subscribe("a")

    async def main():
        block = odsbus.open_bus(socket=host.socket)
        bus = await asyncio.create_task(block.__aenter__())
        await bus.subscribe("a", callback=print)
        await bus.publish("a", 1)
        await asyncio.create_task(block.__aexit__(None, None, None))
        return bus.connected, len(asyncio.all_tasks())

    assert asyncio.run(main()) == (False, 1)
    assert messages.get(PATIENCE_S).value == 1


def test_under_asyncio_a_failure_of_the_connection_s_own_task_ends_the_block(host):
    async def main():
        async with odsbus.open_bus(socket=host.socket) as bus:
            messages = await bus.subscribe("a")
            bus._driver.core.poll_lapsed = None  # Its maintenance task calls this.
            await messages.get()

    with pytest.raises(ExceptionGroup) as raised:
        asyncio.run(main())
    assert raised.group_contains(TypeError)


def test_under_asyncio_a_callback_can_leave_the_block(host):
    async def main():
        stack, left = contextlib.AsyncExitStack(), asyncio.Event()
        bus = await stack.enter_async_context(odsbus.open_bus(socket=host.socket))

        async def leave(_):
            try:
                await stack.aclose()
            finally:
                left.set()

        await bus.subscribe("quit", callback=leave)
        await bus.publish("quit", 1)
        await asyncio.wait_for(left.wait(), PATIENCE_S)
        return bus.connected

    assert asyncio.run(main()) is False


def test_asyncio_s_end_closes_a_background_task_s_bus_without_loss(host, caplog):
    messages = host.connect().subscribe("a")

    async def publish(done):
        async with odsbus.open_bus(socket=host.socket) as bus:
            for number in range(100):
                await bus.publish("a", number)
            done.set()
            await anyio.sleep_forever()

    async def main():
        done = asyncio.Event()
        task = asyncio.create_task(publish(done))
        await done.wait()
        return task

    asyncio.run(main())
    assert [messages.get(PATIENCE_S).value for _ in range(100)] == list(range(100))
    assert "lost" not in caplog.text
