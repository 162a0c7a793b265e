"""The checks of the hosts' certificates."""

from collections.abc import Iterator

from odsbus._cli.text import listed
from odsbus.daemons.tools.doctor.findings import FAULT, OK, Evidence, Finding

# The topics that explain why the host which they name is not heard.
NOT_ADMITTED = ("certificate.shut_out", "certificate.refused", "certificate.needed")

_ISSUE = "from `odsbus ca issue` or the site's own authority"
_CURES = {
    "certificate.shut_out": (
        "{host} was shut out on purpose: give it no certificate or key until whoever revoked it "
        "agrees. If it is gone for good, run `odsbus saved forget-host {host}` on the bus"
    ),
    "certificate.refused": (
        f"if you know that {{host}} belongs on this bus, give it an identity file, {_ISSUE}. "
        "During a change of authority, add its ca.pem to the file of {reporters} instead"
    ),
    "certificate.needed": f"if {{reporters}} was not left out on purpose, get it a file {_ISSUE}",
    "certificate.expiring": (
        f"replace the identity file of {{host}} with a new one, {_ISSUE}, and send SIGHUP. If the "
        "date is not near, correct that host's clock instead"
    ),
    "key.shared": "give every host an identity_file; then remove each key_file, and send SIGHUP",
}


def certificates(evidence: Evidence) -> Iterator[Finding]:
    findings = []
    for topic, cure in _CURES.items():
        here = [(evidence.name, one) for one in evidence.own_conditions(topic)]
        reported = [*evidence.conditions(topic), *here]
        # One for each host that is named, preferably in this host's words.
        texts = {one["host"]: one["text"] for _, one in reported}
        for host, text in sorted(texts.items()):
            reporters = listed(sorted({name for name, one in reported if one["host"] == host}))
            said = "" if reporters == host else f"on {reporters}: "
            advice = cure.format(host=host, reporters=reporters)
            findings.append(Finding("identity", FAULT, said + text, advice))
    yield from findings
    dates = [
        one["certificate"]["expires"] for one in evidence.reports if one["certificate"]["serial"]
    ]
    if dates and not findings:
        text = f"every host that answered has a certificate. The first expires on {min(dates)[:10]}"
        yield Finding("identity", OK, text)
