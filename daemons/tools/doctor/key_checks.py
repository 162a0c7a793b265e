"""The checks of the hosts' keys."""

from collections.abc import Iterator
from typing import Any

from odsbus.daemons.tools.doctor.certificate_checks import NOT_ADMITTED
from odsbus.daemons.tools.doctor.findings import (
    FAULT,
    NOTE,
    OK,
    Direction,
    Evidence,
    Finding,
    by_value,
    describe_groups,
)
from odsbus.transports.security.keys import WRONG_KEY_ADVICE

_FINISH = "finish the change of keys"


def hosts_with_other_keys(evidence: Evidence) -> set[str]:
    return {other for other, _ in unreadable_directions(evidence)}


def unreadable_directions(evidence: Evidence) -> set[Direction]:
    """From each host that cannot be read for its key or certificate, to a host that says so."""
    reported = [
        pair for topic in ("key.wrong", *NOT_ADMITTED) for pair in evidence.conditions(topic)
    ]
    return {(one["host"], host) for host, one in reported if one["host"] != host}


def keys(evidence: Evidence) -> Iterator[Finding]:
    own = evidence.status["keys"]
    # By the host that has another key: a host that reports it, preferably this one, and its words.
    here = [(evidence.name, one) for one in evidence.own_conditions("key.wrong")]
    reported = [*reversed(evidence.conditions("key.wrong")), *here]
    wrong = {one["host"]: (host, one) for host, one in reported}
    for name, (reporter, condition) in sorted(wrong.items()):
        said = "" if reporter == evidence.name else f"on {reporter}: "
        text = said + condition["text"].removesuffix(WRONG_KEY_ADVICE)
        yield Finding("keys", FAULT, text, _cure_for_wrong_key(evidence, name, reporter, condition))
    if any(report["certificate"]["serial"] for report in evidence.reports):
        return
    held = by_value(evidence, lambda report: " and ".join(report["keys"]) or "none")
    if len(held) > 1:
        cure = f"{_FINISH}: give every host that is to stay the same key file, and send SIGHUP"
        yield Finding("keys", NOTE, f"the hosts hold different keys: {describe_groups(held)}", cure)
    elif len(own) > 1:
        text = f"the bus is sealed with {own[0]}, but {' and '.join(own[1:])} still opens it"
        cure = f"{_FINISH}: leave only the new one in each key file, and send SIGHUP"
        yield Finding("keys", NOTE, text, cure)
    elif not (own or evidence.status["local_only"]):
        cure = "make a key with `odsbus keygen`, and give every host --key-file"
        yield Finding("keys", NOTE, "no key: anyone on the network can read and forge", cure)
    elif not wrong:
        text = f"every host that answered has {' and '.join(own)}" if own else "none is needed"
        yield Finding("keys", OK, text)


def _cure_for_wrong_key(
    evidence: Evidence, name: str, reporter: str, condition: dict[str, Any]
) -> str:
    """Chooses the advice about the host `name`. One that was shut out must not be given a key."""
    if any(condition.get("key") in report["dropped_keys"] for report in evidence.reports):
        mistake = ". If this host dropped that key by mistake, put its old key file back"
        return (
            f"{name} is shut out, since this bus has dropped its key. Give it no key unless you "
            "know that it was only down during the change. Take it off the network, and run "
            f"`odsbus saved forget-host {name}`{'' if evidence.heard else mistake}"
        )
    if evidence.heard:
        copy = f"if {name} belongs on this bus, copy the key file of {reporter} to {name}"
    elif evidence.status["keys"] and name in evidence.status["missing"]:
        return (
            "if the bus's key was changed, this host was left out, perhaps on purpose: ask whoever "
            f"changed it. Otherwise correct the key file on whichever of {name} and "
            f"{evidence.name} has the wrong one, and send that daemon SIGHUP"
        )
    elif len(hosts_with_other_keys(evidence)) > 1:
        copy = f"this host is the odd one out: copy the key file of {name} to {evidence.name}"
    else:
        copy = f"copy the bus's key file to whichever of {name} and {reporter} lacks it"
    return f"{copy}, and send that daemon SIGHUP; if it has no key, restart it with --key-file"


def cure_during_change(hosts: str) -> str:
    """For hosts that may hear nothing because the others already seal with a new key."""
    return (
        f"if the change of keys is to shut out {hosts}, finish it on the other hosts; if not, "
        f"{hosts} may lack the new key"
    )
