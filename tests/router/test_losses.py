"""A client's loss crosses to the subscribers of what it may publish, and to no others."""

import odsbus
from odsbus._protocol import kinds
from odsbus._protocol.records import context
from tests.daemon.rules import allow, reload
from tests.daemon.test_access_raw import Raw
from tests.processes import PATIENCE_S, read_until
from tests.router.rig import join, start
from tests.router.test_links import ROOMY, joined


def test_a_loss_reaches_just_the_far_subscribers_of_what_its_client_may_publish(router_of):
    tower, approach = router_of("tower", **ROOMY), router_of("approach", **ROOMY)
    join(approach, tower, others_terms={"export": ["WX.>", "RWY.>", "ODS.FRA.>"]})
    start(tower, approach)
    near, far = joined(tower, approach)
    told, spared = far.subscribe("WX.*.wind"), far.subscribe("*.state")
    far.domain("FRA").watch()
    # `ILS.state` is not exported, so the far site can have missed nothing on it.
    terms = {"names": ["fdps"], "relay": True}
    publish = ["WX.*.*", "ILS.state", "ODS.FRA.create.>"]
    reload(tower.host, allow(publish=publish, **terms))
    with Raw(tower.host) as raw:
        raw.until("welcome")
        raw.send(kinds.CREATE, b"ODS.FRA.create.A", {})
        raw.send(kinds.SET, b"ODS.FRA.modify.A.n", 1, context(kinds.REQUEST_CONTEXT, b"cut"))
        assert "cut short" in raw.until("goodbye")["reason"]
    with Raw(tower.host) as raw:
        raw.until("welcome")
        raw.send(kinds.LOSS, b"", "lost")
        assert read_until(told, odsbus.Gap)[-1].reason.startswith("fdps lost its daemon")
    reload(tower.host, allow(publish=["RWY.state"], **terms))
    near.status()
    near.publish("RWY.state", "open")
    assert spared.get(PATIENCE_S) == odsbus.Message("RWY.state", "open", "fdps", {})
