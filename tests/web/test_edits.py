"""Edits from a page."""

import pytest

from tests.web.rig import Gateway
from tests.web.test_protocol import refusal


@pytest.mark.slow
def test_a_page_edits_under_its_name_and_hears_why_an_edit_failed(calm_host, connect):
    callers = []

    def check(edit):
        callers.append(edit.caller)
        if edit.changes.get("stand") == 13:
            raise LookupError("there is no stand 13")

    fra = calm_host.connect().domain("FRA")
    flight = fra.create("FDS.1", {"stand": 7, "note": "late"}, on_edit=check)
    gateway = Gateway(calm_host, "--allow-edit", "FRA.FDS.*", "--allow-name", "apron")
    page = connect(gateway, name="apron")
    page.watch()
    page.run("window.fra = bus.domain('FRA'); window.shown = watch.objects.get('FDS.1').revision")
    options = "{ifRevision: shown, remove: ['note']}"
    revision = page.run(f"fra.edit('FDS.1', {{stand: 2n ** 62n + 1n}}, {options})")
    assert (revision, flight.attributes) == (str(flight.revision), {"stand": 2**62 + 1})
    assert callers == ["apron"]

    again = f"fra.edit('FDS.1', {{stand: 9}}, {options})"
    assert page.run(f"{again}.catch((one) => [one.name, one.revision])") == ["Conflict", revision]
    refused = page.failure_of("fra.edit('FDS.1', {stand: 13})")
    assert refused == ["Refused", "there is no stand 13", "LookupError"]
    assert page.failure_of("fra.edit('FDS.2', {stand: 9})")[0] == "NoServant"
    for options in "{ifRevision: Number(shown)}", "{if_revision: shown}":
        assert page.failure_of(f"fra.edit('FDS.1', {{stand: 9}}, {options})")[0] == "TypeError"
    assert page.failure_of("fra.edit('FDS.1', {stand: undefined})")[0] == "TypeError"
    for options in "{were: {stand: 9}}", "{where: {stand: undefined}}":
        call = f"(async () => fra.watch('>', () => {{}}, {options}))()"
        assert page.failure_of(call)[0] == "TypeError"
    assert str(flight.revision) == revision
    page.run(f"fra.edit('FDS.1', {{stand: 9}}, {{ifRevision: {revision}n}})")
    assert flight.attributes == {"stand": 9}


@pytest.mark.slow
def test_the_gateway_passes_on_only_the_edits_that_it_allows(calm_host):
    bus, edits = calm_host.connect(), []
    for domain, tag in ("FRA", "FDS.1"), ("FRA", "RWY.18"), ("MUC", "FDS.1"):
        bus.domain(domain).create(tag, on_edit=edits.append)
    edit = {"domain": "FRA", "tag": "FDS.1", "changes": {"stand": 9}}
    with Gateway(calm_host, "--allow-invoke", ">").session() as page:
        assert "--allow-edit" in refusal(page.ask("edit", **edit))
        # An edit is a call on the bus, but the right to make calls does not include it.
        call = {"subject": f"ODS.FRA.edit.{1:016x}", "method": "_edit"}
        assert "--allow-edit" in refusal(page.ask("invoke", **call))
    (calm_host.folder / "web.toml").write_text("[web]\nedit = ['FRA.FDS.*']")
    with Gateway(calm_host, "--config", calm_host.folder / "web.toml").session() as page:
        for fields, cause in [
            ({"tag": "RWY.18"}, "--allow-edit"),
            ({"domain": "MUC"}, "--allow-edit"),
            ({"domain": "FRA.FDS", "tag": "1"}, "holds a dot"),
            ({"tag": "FDS.*"}, "bad tag"),
            ({"clock": page.welcome["clock"] - 61}, "longer than a lease"),
            ({"changes": [1]}, "changes must be an object"),
            ({"changes": {"a.b": 1}}, "holds a dot"),
            ({"remove": "stand"}, "remove must be a list"),
            ({"if_revision": 12}, "if_revision must be text"),
            ({"if_revision": "1e3"}, "an object's revision"),
            ({"if_revision": "9" * 19}, "an object's revision"),
        ]:
            assert cause in refusal(page.ask("edit", **edit | fields)), fields
        assert page.ask("edit", **edit)["op"] == "result"
    assert [(one.tag, one.caller) for one in edits] == [("FDS.1", page.welcome["name"])]
