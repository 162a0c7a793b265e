"""Text from omniORB, and from ORBs that negotiate no code set."""

from odsbus import Changed, Live, ObjectRef
from tests.processes import PATIENCE_S, read_until, wait_until

TAG, TEXT = "FDS.Łódź", "Zażółć gęślą jaźń € 東京 😀"


def test_text_crosses_both_ways_by_the_printed_address_and_through_a_crash(
    program, gateway, fra, watch
):
    owner, flight = program.own(gateway, TAG, {"東京": TEXT}, name="Łódź")
    assert watch.get(PATIENCE_S).attributes == {"東京": TEXT}
    program.subscribe(gateway, TAG)
    assert program.until("synced")[0] == ("created", TAG, {"東京": TEXT}, False)
    gateway.kill()
    gateway.start()
    program.until("synced")
    wait_until(lambda: program.attempt(owner, "alive") is None)
    assert read_until(watch, Live)[-1] == Live(TAG, {"東京": TEXT})
    program.call(flight, "set_any", "Łódź", [TEXT])
    assert watch.get(PATIENCE_S) == Changed(TAG, {"Łódź": [TEXT]})
    assert program.until("changed")[-1] == ("changed", TAG, {"Łódź": [TEXT]})
    assert program.call(gateway.address, "reference_for", TAG).subjects == (TAG,)


def test_without_negotiation_latin1_arrives_and_utf8_is_refused(new_program, gateway, watch):
    old = new_program(options=["-ORBmaxGIOPVersion", "1.0"])
    _, flight = old.own(gateway, "FDS.Zürich", {"to": "Zürich"})
    assert watch.get(PATIENCE_S).attributes == {"to": "Zürich"}
    raw = "Łódź".encode().decode("latin-1")  # As an ORB that converts nothing would send it.
    for operation, value in ("set_string", raw), ("set_any", [{"a": raw}]):
        name, reason = old.attempt(flight, operation, "to", value)
        assert name == "BadArgument" and "named no code set" in reason
    old.call(flight, "set_string", "to", "Genève")
    assert watch.get(PATIENCE_S).attributes == {"to": "Genève"}


def test_with_negotiation_text_that_only_looks_damaged_arrives(program, gateway, watch):
    program.own(gateway, TAG, {"a": "ZÃ¼rich", "b": ["Z\ufffdrich"]})
    assert watch.get(PATIENCE_S).attributes == {"a": "ZÃ¼rich", "b": ["Z\ufffdrich"]}


def test_a_reference_under_an_interface_that_the_gateway_lacks_arrives(program, gateway, watch):
    _, flight = program.own(gateway, TAG, {})
    watch.get(PATIENCE_S)
    desk = ObjectRef.for_subjects("desk")  # The gateway has a stub for this one's own type.
    assert program.ask("set_as", flight, "Sample.Desk", desk) is None
    assert watch.get(PATIENCE_S).attributes == {"value": desk}


def test_an_ior_file_that_cannot_be_written_stops_the_start(new_gateway, tmp_path):
    gateway = new_gateway("--ior-file", tmp_path / "missing/ODS.ior")
    gateway.launch()
    assert gateway.process.wait() == 1
    assert "Choose another --ior-file" in gateway.process.stderr
