from odsbus.daemons.iiop.events import echo_filter
from odsbus.daemons.iiop.events.echo_filter import MAX_AWAITED, EchoFilter


def test_each_push_accounts_for_one_equal_event():
    echoes = EchoFilter()
    for value in 1, 1, float("nan"):
        echoes.expect(value)
    taken = [echoes.take(value) for value in (True, 1.0, 1, 1, 1, float("nan"))]
    assert taken == [False, False, True, True, False, True]


def test_past_the_bound_the_oldest_is_forgotten():
    echoes = EchoFilter()
    for value in range(MAX_AWAITED + 1):
        echoes.expect(value)
    assert (echoes.take(0), echoes.take(MAX_AWAITED)) == (False, True)


def test_a_push_that_does_not_return_in_time_is_reported_once(monkeypatch):
    echoes = EchoFilter()
    echoes.expect(1)
    assert not echoes.take_overdue()
    monkeypatch.setattr(echo_filter, "AWAIT_S", 0.0)
    assert [echoes.take_overdue(), echoes.take_overdue(), echoes.take(1)] == [True, False, False]
