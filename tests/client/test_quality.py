"""The times, owner and reason of an object, removed attributes, and `expect_every`."""

import pickle
from datetime import UTC, datetime, timedelta, timezone

import pytest

import odsbus
from odsbus import Changed, Live, Stale
from tests.client.test_objects import ends, synced_watch, take  # noqa: F401
from tests.processes import PATIENCE_S, follow_until

TAG = "WX.wind"
EARLIER = datetime(2026, 3, 5, 13, 30, 0, 123456, tzinfo=timezone(timedelta(hours=1)))


@pytest.fixture
def fra(host):
    return host.connect("weather").domain("FRA")


@pytest.mark.smoke
@pytest.mark.parametrize("options", [{}, {"max_rate": 5}, {"attributes": ["kt", "gust", "text"]}])
def test_early_and_late_watches_have_the_same_times_revision_and_owner(ends, options):  # noqa: F811
    owner, display = ends
    early, start = synced_watch(display, **options), datetime.now(UTC)
    wind = owner.create(TAG, {"kt": 10, "gust": 20, "text": "", "dir": 250})
    wind.set("text", "x" * 500)
    wind.set("kt", 11)
    wind.update({"dir": 240})
    wind.update({"kt": 12}, at=EARLIER, remove=["gust"])
    end = datetime.now(UTC)
    events = follow_until(
        early, lambda: TAG in early.objects and "gust" not in early.objects[TAG].attributes
    )
    assert (events[-1].attributes["kt"], events[-1].removed) == (12, ["gust"])
    assert "gust" not in events[-1].attributes
    first, second = early.objects[TAG], synced_watch(display, **options).objects[TAG]
    assert (first, first.times, first.revision) == (second, second.times, second.revision)
    assert first.times.keys() == first.attributes.keys()
    assert (first.revision, first.owner) == (wind.revision, owner._bus.name)
    assert first.times["kt"] == EARLIER
    assert start <= first.times["text"] <= end


def test_times_and_removals_survive_a_restart_of_the_daemon(host, fra):
    wind = fra.create(TAG, {"kt": 10, "gust": 20}, at=EARLIER)
    watch = synced_watch(host.connect().domain("FRA"))
    host.kill()
    wind.set("dir", 250, at=EARLIER + timedelta(1))
    wind.update(remove=["gust"])
    host.start()
    follow_until(watch, lambda: "dir" in watch.objects[TAG].attributes)
    assert watch.objects[TAG].times == {"kt": EARLIER, "dir": EARLIER + timedelta(1)}


def test_a_stale_object_has_its_owner_s_reason_and_can_be_written_without_turning_live(ends):  # noqa: F811
    owner, display = ends
    wind, watch = owner.create(TAG, {"kt": 10}), synced_watch(display)
    wind.mark_stale("anemometer iced")
    wind.update({"fault": "iced"}, stale=True)
    wind.mark_stale("anemometer\nbroken")
    assert take(watch, 3) == [
        Stale(TAG, "anemometer iced"),
        Changed(TAG, {"fault": "iced"}),
        Stale(TAG, "anemometer broken"),
    ]
    for state in watch.objects[TAG], synced_watch(display).objects[TAG]:
        assert state == odsbus.ObjectState({"kt": 10, "fault": "iced"}, True)
        assert state.reason == "anemometer broken"
    wind.update({"kt": 11}, remove=["fault"])
    wind.update({"fault": "again"}, stale="iced again")
    assert take(watch, 3) == [
        Live(TAG, {"kt": 11}),
        Stale(TAG, "iced again"),
        Changed(TAG, {"fault": "again"}),
    ]


def test_an_object_that_is_not_written_in_time_is_overdue(fra):
    watch = synced_watch(fra)
    wind = fra.create(TAG, {"kt": 10}, expect_every=0.05)
    assert take(watch, 2)[1] == Stale(TAG, "overdue")
    assert synced_watch(fra).objects[TAG].reason == "overdue"
    wind.set("kt", 11)
    assert take(watch, 2) == [Live(TAG, {"kt": 11}), Stale(TAG, "overdue")]


def test_bad_options_are_refused_and_change_nothing(fra):
    wind, watch = fra.create(TAG, {"kt": 10}), synced_watch(fra)
    for error, text, options in [
        (ValueError, "time zone", {"at": datetime(2026, 3, 5)}),
        (TypeError, "datetime", {"at": 1.5}),
        (TypeError, "list of names", {"remove": "gust"}),
        (ValueError, "both set and removed", {"remove": ["kt"]}),
        (ValueError, "dot", {"remove": ["a.b"]}),
    ]:
        with pytest.raises(error, match=text):
            wind.update({"kt": 11}, **options)
    with pytest.raises(ValueError, match="64"):
        wind.update({"kt": 1 << 70}, stale=True)
    with pytest.raises(ValueError, match="expect_every"):
        fra.create(TAG, expect_every=0)
    wind.set("kt", 12)
    assert watch.get(PATIENCE_S) == Changed(TAG, {"kt": 12})


def test_a_daemon_of_the_first_release_is_not_sent_what_it_would_misread(fra):
    wind = fra.create(TAG, {"kt": 10})
    fra._driver.core.connection.has_additions = False
    for new_feature in [
        lambda: wind.update(remove=["kt"]),
        lambda: wind.update({"kt": 1}, stale=True),
        lambda: fra.create("B", expect_every=1),
        lambda: fra.create("B", on_edit=print),
        lambda: fra.create("B", take_over=False),
        lambda: fra.edit(TAG, {}),
        lambda: fra.batch().__enter__().__exit__(None),
    ]:
        with pytest.raises(odsbus.Refused, match="daemon is too old"):
            new_feature()


def test_events_keep_their_positional_fields_their_equality_and_their_text():
    event = Changed("A", {"n": 1}, more=True)
    assert (event, Changed.__match_args__) == (Changed("A", {"n": 1}), ("tag", "attributes"))
    assert repr(event) == "Changed(tag='A', attributes={'n': 1})"
    copy = pickle.loads(pickle.dumps(Changed("A", {}, removed=["n"], more=True)))
    assert (copy.removed, copy.more, odsbus.Synced().more) == (["n"], True, False)


def test_a_display_is_told_when_an_owner_s_reason_no_longer_holds(host, fra):
    wind = fra.create(TAG, {"kt": 10}, stale="anemometer iced")
    watch = synced_watch(host.connect().domain("FRA"))
    wind.update({"kt": 10}, stale=True)
    fra._bus.close()
    assert take(watch, 2) == [Changed(TAG, {"kt": 10}), Stale(TAG, "owner gone")]
