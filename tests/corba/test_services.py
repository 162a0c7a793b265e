"""The naming and event bridges, against the real omniNames and omniEvents."""

import signal

import pytest

from odsbus import Gap, Message
from tests.corba.services import Events, Names
from tests.processes import PATIENCE_S, read_until, wait_until

BOTH_WAYS = ["--to-channel", "WX.>", "--from-channel", "WX.legacy"]


@pytest.fixture
def names(site, new_port):
    return Names(site, new_port())


@pytest.fixture
def events(site, new_port, names):
    return Events(site, new_port(), names.start()).start()


def taken(messages, count):
    return [(one.subject, one.value) for one in (messages.get(PATIENCE_S) for _ in range(count))]


def past_gaps(messages):
    """The next message's value, which must come after a gap."""
    *gaps, message = read_until(messages, Message)
    assert gaps and all(isinstance(one, Gap) for one in gaps)
    return message.value


def logged(gateway, text, count=1):
    wait_until(lambda: gateway.process.stderr.count(text) >= count)


def test_the_registration_is_bound_whenever_the_naming_service_is_up(
    names, new_gateway, new_program
):
    url = f"{names.url}#tower/EDDF.airport/ODS"
    gateway = new_gateway("--naming", url).start()
    logged(gateway, "cannot bind")
    for count in 1, 2:
        names.start()
        logged(gateway, f"bound {url}", count)
        assert new_program().call(url, "reference_for", "WX.東京").subjects == ("WX.東京",)
        names.kill()


def test_a_new_gateway_takes_the_name_before_it_is_ready(names, new_gateway, program):
    url = f"{names.start().url}#ODS"
    first = new_gateway("--naming", url).start()
    new_gateway("--naming", url).start()
    first.stop()
    assert program.call(url, "reference_for", "WX").subjects == ("WX",)


def test_each_event_crosses_once_in_each_direction(names, events, new_gateway, program, host):
    gateway = new_gateway("--channel", f"{names.url}#Weather", *BOTH_WAYS).start()
    program.ask("join_channel", events.url)
    bus = host.connect()
    messages = bus.subscribe("WX.>")
    wind = {"place": "Zürich ✈", "kt": [12, 18.5]}
    for _ in range(3):  # Equal values, which must not be taken for echoes.
        bus.publish("WX.wind", wind)
        bus.publish("ATIS", "not for the channel")
        assert (program.next("channel"), taken(messages, 1)) == (wind, [("WX.wind", wind)])
        program.ask("push", wind)
        assert (program.next("channel"), taken(messages, 1)) == (wind, [("WX.legacy", wind)])

    point, typed = {"x": 1.5, "colour": "amber"}, host.connect(idl_types=True).subscribe("WX.>")
    program.ask("push_as", "Sample.Point", point)
    assert (program.next("channel"), taken(messages, 1)) == (point, [("WX.legacy", point)])
    bus.publish("WX.point", typed.get(PATIENCE_S).value)
    assert (program.next("channel"), taken(messages, 1)) == (point, [("WX.point", point)])
    assert program.ask("got_as", "channel", "Sample.Point")

    for number in range(200):
        bus.publish("WX.count", number)
    assert [program.next("channel") for _ in range(200)] == list(range(200))
    assert taken(messages, 200) == [("WX.count", number) for number in range(200)]

    program.ask("push", "end")  # Behind every echo.
    assert (program.next("channel"), taken(messages, 1)) == ("end", [("WX.legacy", "end")])
    bus.publish("WX.wind", "last")  # Behind all that the bridge could push back.
    assert program.next("channel") == "last"
    gateway.stop()


def test_two_gateways_on_one_channel_do_not_loop(events, new_gateway, program, host):
    for _ in range(2):
        new_gateway("--channel", events.url, *BOTH_WAYS).start()
    program.ask("join_channel", events.url)
    bus = host.connect()
    messages = bus.subscribe("WX.legacy")
    program.ask("push", "fog")
    assert taken(messages, 2) == [("WX.legacy", "fog")] * 2
    bus.publish("WX.wind", "calm")
    assert [program.next("channel") for _ in range(3)] == ["fog", "calm", "calm"]


def test_a_message_that_is_too_long_for_the_channel_is_skipped(events, new_gateway, program, host):
    new_gateway("--channel", events.url, "--to-channel", "WX.>").start()
    program.ask("join_channel", events.url)
    bus = host.connect()
    bus.publish("WX.radar", bytes(3_000_000))
    bus.publish("WX.wind", "calm")
    assert program.next("channel") == "calm"


def test_an_event_with_no_plain_form_is_skipped(events, new_gateway, program, host):
    gateway = new_gateway("--channel", events.url, "--from-channel", "WX.legacy").start()
    messages = host.connect().subscribe("WX.legacy")
    program.ask("join_channel", events.url)
    program.ask("push_price", "1.25")
    program.ask("push", "fog")
    assert past_gaps(messages) == "fog"
    logged(gateway, "skipped an event of the channel")


def test_an_event_that_the_orb_cannot_read_gives_a_gap(events, new_gateway, program, host):
    gateway = new_gateway("--channel", events.url, "--from-channel", "WX.legacy").start()
    messages = host.connect().subscribe("WX.legacy")
    program.ask("join_channel", events.url)
    program.ask("push_as", "Sample.Boxed", 1)
    assert isinstance(messages.get(PATIENCE_S), Gap)
    logged(gateway, "skipped an event of the channel (1 in all): IDL:omg.org/CORBA/MARSHAL")


def test_subscribers_get_a_gap_when_the_bridge_goes_and_when_it_is_back(
    events, new_gateway, program, host
):
    gateway = new_gateway("--channel", events.url, "--from-channel", "WX.legacy").start()
    program.ask("join_channel", events.url)
    bus = host.connect()
    messages = bus.subscribe("WX.legacy")
    gateway.stop()
    assert isinstance(messages.get(PATIENCE_S), Gap)
    program.ask("push", "lost")
    assert program.next("channel") == "lost"
    messages = bus.subscribe("WX.legacy")
    gateway.start()
    assert isinstance(messages.get(PATIENCE_S), Gap)
    program.ask("push", "fog")
    assert taken(messages, 1) == [("WX.legacy", "fog")]


@pytest.mark.parametrize("remember", [False, True], ids=["cold", "warm"])
def test_the_bridge_reconnects(events, new_gateway, program, host, remember):
    gateway = new_gateway("--channel", events.url, *BOTH_WAYS).start()
    bus = host.connect()
    messages = bus.subscribe("WX.legacy")
    events.kill()
    logged(gateway, "no connection to the channel")
    assert isinstance(messages.get(PATIENCE_S), Gap)
    bus.publish("WX.wind", "kept meanwhile")
    bus.flush()
    gateway.process.signal(signal.SIGSTOP)  # Or it could push before the consumer has joined.
    events.start(remember)
    wait_until(lambda: program.ask("exists", events.url))  # It listens before it has remembered.
    program.ask("join_channel", events.url)
    gateway.process.signal(signal.SIGCONT)
    assert program.next("channel") == "kept meanwhile"
    for text in "fog", "mist":
        program.ask("push", text)
    assert past_gaps(messages) == "fog"
    assert taken(messages, 1) == [("WX.legacy", "mist")]


def test_a_consumer_notices_a_channel_that_came_back_without_it(events, new_gateway, program, host):
    gateway = new_gateway("--channel", events.url, "--from-channel", "WX.legacy").start()
    gateway.process.signal(signal.SIGSTOP)
    events.kill()
    events.start()
    gateway.process.signal(signal.SIGCONT)
    logged(gateway, "connected to the channel", 2)
    messages = host.connect().subscribe("WX.legacy")
    program.ask("join_channel", events.url)
    program.ask("push", "fog")
    assert taken(messages, 1) == [("WX.legacy", "fog")]
