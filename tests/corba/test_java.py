"""JacORB and the JDK 8 ORB: text and values arrive intact, or the call fails and says why."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from odsbus import Created, IdlValue, Live, Message, ObjectRef, ObjectState, Stale
from tests.corba.java_rig import JavaProgram
from tests.processes import PATIENCE_S, Process, follow_until, read_until, wait_until

TEXTS = ["Zürich", "Łódź €", "Wrocław", "東京 😀", "Zażółć gęślą jaźń 管制塔 " * 300]
UTF8 = "jacorb.native_char_codeset=UTF8"
AWAY = (["TRANSIENT"], ["COMM_FAILURE"])
AS_JAVA_PRINTS = [
    (None, "null"),
    (True, "true"),
    (-(2**31), "-2147483648"),
    (2**63 - 1, "9223372036854775807"),
    (50.0333, "50.0333"),
    ("a\0Ł", "a\0Ł"),
    (b"\0\xff", "[0, -1]"),
    (datetime(1999, 1, 13, 12, 30, tzinfo=timezone(timedelta(hours=1))), "1999-01-13T12:30+01:00"),
    (["Zürich", ["Łódź", 350, None], "東京"], "[Zürich, [Łódź, 350, null], 東京]"),
    ({"böen": {"kt": 18.5, "wo": "東京"}}, "{böen: {kt: 18.5, wo: 東京}}"),
    ({"Łódź": 1, "東京": [], "": {}}, "{Łódź: 1, 東京: [], : {}}"),
]
both_orbs = pytest.mark.parametrize("orb", ["jacorb", "jdk"])


@pytest.fixture(scope="module")
def start_java(jdk):
    """Starts one JVM for each ORB, since that is slow. Each test makes a new ORB in it."""
    started = {}

    def start(orb):
        if orb not in started:
            started[orb] = JavaProgram(Process(jdk.command(orb, "Peer")))
        return started[orb]

    yield start
    for program in started.values():
        program.process.close()


@pytest.fixture
def java(start_java, orb):
    return start_java(orb)


@pytest.fixture
def watch(host):
    """Of the Java program's object."""
    return host.connect().domain("FRA").watch("JAVA", max_age=None)


def next_change(watch):
    while (event := watch.get(PATIENCE_S)).kind != "changed":
        pass
    return event.attributes


@both_orbs
def test_text_crosses_both_ways_by_the_printed_address_and_through_a_crash(
    java, gateway, host, fra, watch
):
    weather, messages = fra.create("WX.Łódź", {"東京": ""}), host.connect().subscribe("ATIS.>")
    made_by_python = ObjectRef.for_subjects("ATIS.Łódź", gateway=gateway.address)
    java.join(gateway.address)
    java.call("subscribe", "WX.Łódź")
    assert java.until("synced") == [["created", "WX.Łódź", "東京", ""], ["synced"]]

    def exchange():
        for text in TEXTS:
            java.call("set_string", "JAVA", "Łódź", text)
            assert next_change(watch) == {"Łódź": text}
            for kind in "string", "wstring":
                java.call("set_any", "JAVA", "東京", kind, text)
                assert next_change(watch) == {"東京": text}
            java.call("publish", "ATIS.東京", text)
            java.call("publish_to", made_by_python, text)
            for subject in "ATIS.東京", "ATIS.Łódź":
                message = read_until(messages, Message)[-1]
                assert (message.subject, message.value) == (subject, text)
            weather.set("東京", text)
            assert java.ask("next") == ["changed", "WX.Łódź", "東京", text]

    exchange()
    assert watch.objects["JAVA"].owner.startswith("Łódź-東京")
    gateway.kill()
    read_until(watch, Stale)
    assert java.ask("publish", "ATIS.lost", "") in AWAY  # It falls back to the printed address.
    gateway.start()
    assert java.until("synced")[-2] == ["created", "WX.Łódź", "東京", TEXTS[-1]]
    wait_until(lambda: java.ask("set_string", "JAVA", "Łódź", "Wrocław") not in AWAY)
    assert read_until(watch, Live)[-1] == Live("JAVA", {"Łódź": "Wrocław", "東京": TEXTS[-1]})
    java.call("set_string", "JAVA", "mark", "")
    while next_change(watch) != {"mark": ""}:
        pass
    exchange()


@pytest.mark.parametrize(
    ("orb", "settings"), [("jacorb", []), ("jacorb", [UTF8]), ("jdk", [])], ids=str
)
def test_every_kind_of_value_reaches_java_and_comes_back(java, settings, gateway, fra, watch, orb):
    weather = fra.create("WX")
    java.join(gateway.address, *settings)
    java.call("subscribe", "WX")
    java.until("synced")

    def there_and_back(value):
        weather.set("v", value)
        *head, printed = java.ask("next")
        assert head == ["changed", "WX", "v"]
        java.call("send_back", "JAVA")
        return printed, next_change(watch)["v"]

    for value, printed in AS_JAVA_PRINTS:
        assert repr(there_and_back(value)) == repr((printed, value))

    # The JDK's ORB refuses a reference with no IIOP profile, so it gets the gateway's too.
    desk = ObjectRef.for_subjects("desk.Łódź")
    callable_desk = ObjectRef.for_subjects("desk.Łódź", gateway=gateway.address)
    printed, returned = there_and_back(desk)
    assert ObjectRef.parse(printed).subjects == returned.subjects == desk.subjects
    assert len(returned.profiles) == len((callable_desk if orb == "jdk" else desk).profiles)
    assert there_and_back([desk])[1][0].subjects == desk.subjects
    foreign = replace(callable_desk, type_id="IDL:Tower/Desk:1.0")
    java.call("set_any", "JAVA", "v", "reference", foreign)
    assert next_change(watch)["v"].type_id == foreign.type_id


@both_orbs
def test_a_program_s_own_types_arrive_intact_or_not_at_all(java, gateway, fra, host, watch, orb):
    java.join(gateway.address)
    for kind, expected in [
        ("enum", "amber"),
        ("struct", {"name": "A1", "number": 7}),
        ("union", {"discriminator": "amber", "value": "A1"}),
    ]:
        java.call("set_any", "JAVA", "v", kind, "A1")
        assert next_change(watch) == {"v": expected}
    for kind in "struct", "union":
        name, *reason = java.ask("set_any", "JAVA", "v", kind, "Łódź")
        assert name == {"jdk": "DATA_CONVERSION", "jacorb": "BadArgument"}[orb]
        assert orb == "jdk" or UTF8 in reason[0]

    # The same struct from elsewhere, with text of the same length that this ORB cannot hold.
    java.call("set_any", "JAVA", "v", "struct", "ABCDEF")
    typed = host.connect(idl_types=True).domain("FRA").watch("JAVA", max_age=None)
    stand = read_until(typed, Created)[-1].attributes["v"]
    other = fra.create("OTHER")
    java.call("subscribe", "OTHER")
    java.until("synced")
    other.set("v", IdlValue(stand.cdr.replace(b"ABCDEF", "東京".encode())))
    other.set("v", stand)
    kind, _, reason = java.ask("next")
    assert kind == "stale" and "your ORB can hold only" in reason
    assert java.ask("next") == ["created", "OTHER", "v", "ABCDEF"]


def test_jacorb_is_told_which_of_its_settings_would_damage_values(start_java, gateway, watch):
    java = start_java("jacorb")
    java.join(gateway.address, UTF8, how="unchecked_narrow")
    java.call("set_any", "JAVA", "v", "struct", "Łódź 東京")
    assert next_change(watch) == {"v": {"name": "Łódź 東京", "number": 7}}

    java.join(gateway.address, "jacorb.compactTypecodes=on", how="unchecked_narrow")
    for kind in "enum", "struct":
        name, reason = java.ask("set_any", "JAVA", "v", kind, "A1")
        assert name == "BadArgument" and "compactTypecodes=off" in reason

    java.join(gateway.address, "jacorb.giop_minor_version=0")
    name, reason = java.ask("subscribe", ">")
    assert name == "BadArgument" and "giop_minor_version=2" in reason

    java.call("orb", "jacorb.codeset=off")
    java.call("unchecked_narrow", gateway.address)
    assert java.ask("register", "Łódź") == ["CODESET_INCOMPATIBLE"]
    wait_until(lambda: "will not send UTF-8" in gateway.process.stderr)

    java.call("orb", "jacorb.codeset=off", UTF8)  # It then names UTF-8, and sends Latin-1.
    java.call("narrow", gateway.address)
    assert java.ask("register", "Zürich") == ["DATA_CONVERSION"]


@both_orbs
def test_the_ior_file_needs_no_narrow(java, new_gateway, watch, tmp_path):
    new_gateway("--ior-file", tmp_path / "ODS.ior").start()
    java.join((tmp_path / "ODS.ior").read_text().strip(), how="unchecked_narrow")
    java.call("set_string", "JAVA", "v", "Łódź 東京")
    assert next_change(watch) == {"v": "Łódź 東京"}


@pytest.mark.parametrize(("owner_orb", "display_orb"), [("jacorb", "jdk"), ("jdk", "jacorb")])
def test_the_example_runs_on_either_orb_through_a_crash(
    jdk, site, gateway, fra, owner_orb, display_orb
):
    watch = fra.watch("FDS.>", max_age=None)
    publisher = site.spawn(jdk.command(owner_orb, "Publisher", gateway.address))
    display = site.spawn(jdk.command(display_orb, "Display", gateway.address, "FRA", "FDS.>"))

    def await_remark(remark):
        state = ObjectState({"route": "Łódź - 東京", "remark": remark}, False)
        follow_until(watch, lambda: watch.objects.get("FDS.LO79") == state)
        while f"remark: {remark}}}" not in display.line():
            pass

    publisher.tell("opóźniony")
    await_remark("opóźniony")
    gateway.kill()
    while display.line() != "NO GATEWAY: everything is stale":
        pass
    publisher.tell("遅延")
    gateway.start()
    await_remark("遅延")
