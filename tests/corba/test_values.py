"""Values cross the gateway unchanged, and by the rules that the bus's own codec has."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from odsbus import Live, ObjectRef
from tests import needs
from tests.codec.strategies import nested, values
from tests.interop.test_omniorb_values import EVERY_FORM, TYPES
from tests.processes import PATIENCE_S, read_until, wait_until

TAG = "FDS.LH224"
WITHOUT_WCHAR = [name for name in TYPES if name not in ("wchar", "Sample.Uneven")]


def test_every_value_crosses_both_ways(program, gateway, fra, watch):
    _, from_corba = program.own(gateway, TAG, {})
    from_python = fra.create("WX.EDDF")
    program.subscribe(gateway, "WX.>")
    program.until("synced")
    assert [watch.get(PATIENCE_S).kind for _ in range(2)] == ["created", "created"]

    @given(values)
    @example(EVERY_FORM)
    @example(nested(31, lambda inner: {"a": inner}))
    def crosses(value):
        program.call(from_corba, "set_any", "value", value)
        assert repr(watch.get(PATIENCE_S).attributes) == repr({"value": value})
        from_python.set("value", value)
        assert repr(program.next()) == repr(("changed", "WX.EDDF", {"value": value}))
        watch.get(PATIENCE_S)

    crosses()


def test_other_idl_types_arrive_as_plain_values_and_are_restored(program, gateway, watch):
    owner, flight = program.own(gateway, TAG, {})
    watch.get(PATIENCE_S)

    @settings(max_examples=300)
    @given(
        st.sampled_from(WITHOUT_WCHAR).flatmap(lambda name: st.tuples(st.just(name), TYPES[name]))
    )
    def arrives(case):
        type_name, value = case
        if refusal := program.ask("set_as", flight, type_name, value):
            assert refusal == ("BadArgument", "an int must fit in 64 bits, signed")
            assert value >= 2**63
        else:
            assert repr(watch.get(PATIENCE_S).attributes) == repr({"value": value})

    arrives()
    for cause, type_name, value in [
        ("fixed", "Sample.Price", "1.25"),
        ("TypeCode", "TypeCode", None),
        ("lacks the value", "ODS.Dict", ["key"]),
        ("must be str", "ODS.Dict", [1, 2]),
        ("utf-8", "ODS.Text", b"\xff"),
        ("does not fit", "ODS.Time", {"microseconds": 2**62, "utc_offset": 0}),
        ("nested", "any", nested(40, lambda inner: [inner, None])),
    ]:
        name, reason = program.ask("set_as", flight, type_name, value)
        assert (name, cause in reason) == ("BadArgument", True), (type_name, reason)

    assert program.ask("set_as", flight, "Sample.Boxed", 1)[0] == "MARSHAL"
    # omniORBpy misreads a wchar. Whether it notices depends on the padding that follows.
    assert program.ask("set_as", flight, "wchar", "東")[0] in ("BadArgument", "COMM_FAILURE")

    tree = {"name": "Zürich", "children": [{"name": "東京", "children": []}]}
    assert program.ask("set_as", flight, "Sample.Tree", tree) is None
    gateway.kill()
    gateway.start()
    wait_until(lambda: program.attempt(owner, "alive") is None)
    assert read_until(watch, Live)[-1] == Live(TAG, {"value": tree})


def test_the_references_of_other_orbs_cross_with_every_profile(program, gateway, fra):
    """As values only: neither the gateway nor the program calls one."""
    lines = needs.data_file("giop/iors.tsv").read_text().splitlines()
    references = [ObjectRef.parse(line.split("\t")[5]) for line in lines if line[0] != "#"]
    _, flight = program.own(gateway, TAG, {})
    program.subscribe(gateway)
    program.until("synced")
    assert len(references) == 14
    for reference in references:
        program.call(flight, "set_object", "desk", reference)
        assert program.next() == ("changed", TAG, {"desk": reference})
