"""What a daemon remembers of the subjects that a client has published."""

from odsbus.daemons._survey import reports


def test_up_to_4096_subjects_are_remembered_and_no_others(host):
    bus = host.connect("met")

    def is_known(subject):
        [report] = reports.run_survey(bus, "subject", subject).reports
        return [one["client"] for one in report["publishers"]] == ["met"]

    subjects = [f"WX.{'x' * (number % 20)}{number}" for number in range(4096)]
    for subject in subjects * 2:
        bus.publish(subject, 1)
    bus.flush()
    assert all(map(is_known, subjects[::585]))
    assert not any(is_known(f"{subject}y") for subject in subjects[::585])
    bus.publish("one.more", 1)
    bus.flush()
    assert [is_known("one.more"), is_known(subjects[0])] == [True, False]
