"""The checks of the hosts' certificates."""

from collections.abc import Iterator

from odsbus.daemons.tools.doctor.findings import FAULT, OK, Evidence, Finding

# The topics that explain why the host which they name is not heard.
NOT_ADMITTED = ("certificate.shut_out", "certificate.refused", "certificate.needed")

_ISSUE = "an identity file of this bus's authority, from `odsbus ca issue`"
_CURES = {
    "certificate.shut_out": (
        "{host} was shut out on purpose: give it no certificate or key until whoever revoked it "
        "agrees. If it is gone for good, run `odsbus saved forget-host {host}` on the bus"
    ),
    "certificate.refused": f"if you know that {{host}} belongs on this bus, give it {_ISSUE}",
    "certificate.needed": f"if this host was not left out on purpose, give it {_ISSUE}",
    "certificate.expiring": (
        "run `odsbus ca issue {host}`, replace the identity file there, and send SIGHUP. If the "
        "date is not near, correct that host's clock instead"
    ),
    "key.shared": "give every host an identity_file; then remove each key_file, and send SIGHUP",
}


def certificates(evidence: Evidence) -> Iterator[Finding]:
    findings = []
    for topic, cure in _CURES.items():
        # One for each host that is named, preferably in this host's words.
        reported = [
            *evidence.conditions(topic),
            *((None, one) for one in evidence.own_conditions(topic)),
        ]
        for host, text in sorted({one["host"]: one["text"] for _, one in reported}.items()):
            findings.append(Finding("identity", FAULT, text, cure.replace("{host}", host)))
    yield from findings
    dates = [
        one["certificate"]["expires"] for one in evidence.reports if one["certificate"]["serial"]
    ]
    if dates and not findings:
        text = f"every host that answered has a certificate. The first expires on {min(dates)[:10]}"
        yield Finding("identity", OK, text)
