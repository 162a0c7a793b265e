"""Whole hosts on virtual time: a sample of random days, and proof that the checks can fail."""

import pytest

from odsbus._protocol import kinds
from odsbus.daemons.host.objects import snapshot_server
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.transports.pgm import receive_window
from odsbus.transports.pgm.events import PeerChange, PeerChanged
from odsbus.transports.pgm.flow_control import ReceiverFlow
from tests.simulation.scenario import Scenario


@pytest.mark.parametrize("first_seed", range(0, 100, 10))
def test_displays_are_right_or_know_it_through_random_faults(first_seed):
    seen = set().union(
        *(Scenario(seed).run().kinds_seen for seed in range(first_seed, first_seed + 10))
    )
    assert seen == {"created", "changed", "deleted", "stale", "live", "synced", "gap"}


@pytest.mark.parametrize("seed", range(10))
def test_a_day_without_faults_shows_no_staleness_and_no_gap(seed):
    scenario = Scenario(seed, faults=False).run()
    assert {"created", "changed", "synced"} <= scenario.kinds_seen
    assert not {"stale", "gap"} & scenario.kinds_seen
    assert not any(program.listener.gaps for program in scenario.programs)


def never_repair(monkeypatch):
    monkeypatch.setattr(ReceiverFlow, "repairs_allowed", lambda *_: 0)


def hide_losses(monkeypatch):
    monkeypatch.setattr(
        receive_window, "PeerChanged", lambda peer, _: PeerChanged(peer, PeerChange.RECOVERED)
    )


def leave_objects_out_of_snapshots(monkeypatch):
    add = snapshot_server.add_object
    monkeypatch.setattr(
        snapshot_server,
        "add_object",
        lambda batch, kind, key, *rest: key[-1:] == b"1" or add(batch, kind, key, *rest),
    )


def snapshot_old_values(monkeypatch):
    add, first = snapshot_server.add_object, {}

    def broken(batch, kind, key, claim, attributes=None, stamp=None):
        if kind == kinds.STATE:
            attributes = first.setdefault((key, claim.epoch, claim.session), dict(attributes))
        add(batch, kind, key, claim, attributes, stamp)

    monkeypatch.setattr(snapshot_server, "add_object", broken)


def never_mark_stale(monkeypatch):
    monkeypatch.setattr(RealPublishers, "mark_stale", lambda *_: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sabotage",
    [
        never_repair,
        hide_losses,
        leave_objects_out_of_snapshots,
        snapshot_old_values,
        never_mark_stale,
    ],
)
def test_the_simulation_fails_if_the_product_is_broken(sabotage, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError) as failure:
        for seed in range(100):
            Scenario(seed).run()
    assert "simulation seed" in failure.value.__notes__[0]
