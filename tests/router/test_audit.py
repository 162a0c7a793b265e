"""The router's audit lines."""

import os

from tests.router.rig import join, start


def test_a_reload_logs_its_sender_and_each_peer_that_it_changes(router_of):
    tower, approach = router_of("tower"), router_of("approach")
    join(approach, tower, others_terms={"export": ["WX.>"]})
    start(tower)
    peer = f"peer approach public_key={approach.public_key!r}"
    origin = f"user={os.getuid()} pid={os.getpid()}]"
    tower.logs(f"loaded: {peer} export=['WX.>']")
    for old, new in ("WX.>", "RWY.>"), ("RWY.>", "ILS.>"):
        tower.peers[approach]["export"] = [new]
        tower.reload("SIGHUP has added 1 and removed 1")
        by_me = [line for line in tower.process.stderr.splitlines() if line.endswith(origin)]
        removed, added, _ = by_me[-3:]
        assert f"removed: {peer} export=['{old}']" in removed
        assert f"added: {peer} export=['{new}']" in added
