"""Values cross the gateway unchanged, and by the rules that the bus's own codec has."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from odsbus import Live, ObjectRef
from tests import needs
from tests.codec.strategies import nested, values
from tests.corba.rig import Gateway
from tests.interop.test_omniorb_values import EVERY_FORM, TYPES
from tests.processes import PATIENCE_S, read_until, wait_until

TAG = "FDS.LH224"
WITHOUT_WCHAR = [name for name in TYPES if name not in ("wchar", "Sample.Uneven")]
INTACT = [name for name in WITHOUT_WCHAR if name != "any"]  # An any of an any is that any.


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
        assert program.ask("set_as", flight, type_name, value) is None
        assert repr(watch.get(PATIENCE_S).attributes) == repr({"value": value})

    arrives()
    for cause, type_name, value in [
        ("fixed", "Sample.Price", "1.25"),
        ("TypeCode", "TypeCode", None),
        ("lacks the value", "ODS.Dict", ["key"]),
        ("must be str", "ODS.Dict", [1, 2]),
        ("utf-8", "ODS.Text", b"\xff"),
        ("does not fit", "ODS.Time", {"microseconds": 2**62, "utc_offset": 0}),
        ("nested", "any", nested(80, lambda inner: [inner, None])),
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


def test_a_corba_subscriber_on_another_host_gets_each_type_intact(
    site, host, program, gateway, new_port
):
    far = site.daemon("beta", discovery_s=0).start()
    far_gateway = Gateway(far, new_port()).start()
    wait_until(lambda: far.sees(host))
    owner, flight = program.own(gateway, TAG, {})
    program.subscribe(far_gateway)
    program.until("synced")

    @settings(max_examples=150)
    @given(st.sampled_from(INTACT).flatmap(lambda name: st.tuples(st.just(name), TYPES[name])))
    def arrives(case):
        type_name, value = case
        assert program.ask("set_as", flight, type_name, value) is None
        assert repr(program.next()) == repr(("changed", TAG, {"value": value}))
        assert program.ask("got_as", "display", type_name)

    arrives()
    point = {"x": 1.5, "colour": "amber"}
    assert program.ask("set_as", flight, "Sample.Point", point) is None
    program.next()
    host.kill()
    host.start()  # The type must also last through restoring, and an answer to a late watcher.
    program.call(owner, "alive")
    assert program.until("live")[-1] == ("live", TAG, {"value": point})
    assert program.ask("got_as", "display", "Sample.Point")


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
