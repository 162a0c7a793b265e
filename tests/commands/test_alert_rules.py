"""The alert rules, checked by Prometheus's own tool and against what is really exported."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from odsbus._cli import _odsbus
from tests import needs
from tests.commands.test_early_warnings import metrics_port
from tests.commands.test_metrics import scrape
from tests.processes import wait_until

ROOT = Path(__file__).parents[2]
HEALTHY = {
    "up": 1,
    "odsbus_up": 1,
    "odsbus_healthy": 1,
    "odsbus_hosts_missing": 0,
    "odsbus_unrepaired_losses_total": 3,
    "odsbus_gaps_total": 2,
    "odsbus_uptime_seconds": "900+60x90",
    'odsbus_client_lag_seconds{client="atis"}': 0.2,
    'odsbus_client_lagging{client="atis"}': 0,
    'odsbus_client_slow{client="atis"}': 0,
    'odsbus_listener_oldest_seconds{listener="audit"}': 20,
    "odsbus_ledger_up": 1,
    "odsbus_ledger_bytes": 700,
    "odsbus_ledger_limit_bytes": 1000,
    "odsbus_state_disk_free_bytes": 100_000,
    'odsbus_lan_fault{host="apron",lan="B"}': 0,
    "odsbus_certificate_expiry_timestamp_seconds": 46 * 86400,
    "odsbus_open_files": 20,
    "odsbus_open_files_limit": 100,
}
LAGGING = {
    'odsbus_client_lag_seconds{client="atis"}': 25,
    'odsbus_client_lagging{client="atis"}': 1,
}
SLOW = {'odsbus_client_slow{client="atis"}': 1}
# The one alert that fires, the minute by which it does, and the series that differ from HEALTHY.
CASES = [
    (None, 90, {}),
    ("NotScraped", 2, {"up": 0}),
    ("DaemonDown", 2, {"odsbus_up": 0, "odsbus_healthy": 0}),
    ("Unhealthy", 2, {"odsbus_healthy": 0}),
    ("HostMissing", 2, {"odsbus_hosts_missing": 1, "odsbus_healthy": 0}),
    ("DataLost", 3, {"odsbus_unrepaired_losses_total": "3 3 4+0x90"}),
    (None, 10, {"odsbus_unrepaired_losses_total": "3 3 4+0x90"}),
    ("DataLost", 3, {"odsbus_gaps_total": "2 2 3+0x90"}),
    ("DataLost", 3, {"odsbus_uptime_seconds": "900 960 10+60x90"}),
    ("DuplicateHostName", 2, {'odsbus_troubles{topic="host.duplicate"}': 1}),
    ("ReloadFailed", 2, {'odsbus_troubles{topic="config.failed"}': 1}),
    ("ReloadFailed", 2, {'odsbus_troubles{topic="key.failed"}': 1}),
    ("PacketLoss", 2, {'odsbus_troubles{topic="loss.high"}': 1}),
    ("LanFault", 2, {'odsbus_lan_fault{host="apron",lan="B"}': 1}),
    ("CertificateExpiring", 2, {"odsbus_certificate_expiry_timestamp_seconds": 44 * 86400}),
    ("ClientBehind", 2, LAGGING),
    ("ClientBehind", 2, LAGGING | SLOW),
    ("ClientSlow", 2, SLOW),
    ("ListenerBehind", 2, {'odsbus_listener_oldest_seconds{listener="audit"}': 400}),
    ("LedgerFilling", 2, {"odsbus_ledger_bytes": 900}),
    ("LedgerDown", 2, {"odsbus_ledger_up": 0}),
    ("DiskLow", 2, {'odsbus_troubles{topic="disk.low"}': 1}),
    ("DiskFilling", 90, {"odsbus_state_disk_free_bytes": "100000-100x90"}),
    (None, 90, {"odsbus_state_disk_free_bytes": "100000-10x90"}),
    ("OpenFilesLow", 2, {"odsbus_open_files": 85}),
    (None, 50, {'odsbus_troubles{topic="config.pending"}': 1}),
    ("TroubleLasts", 70, {'odsbus_troubles{topic="config.pending"}': 1}),
]


@pytest.fixture
def rules(tmp_path):
    result = CliRunner().invoke(_odsbus, ["metrics", "--alert-rules"])
    assert result.exit_code == 0
    (path := tmp_path / "alerts.yml").write_text(result.output)
    return path


def promtool(*words):
    needs.programs("promtool")
    done = subprocess.run(["promtool", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def series(name, values):
    metric, _, labels = name.rstrip("}").partition("{")
    return {
        "series": f'{metric}{{job="odsbus",instance="tower",{labels}}}',
        "values": values if type(values) is str else f"{values}+0x90",
    }


def test_each_fault_fires_its_own_alert_and_no_other(rules):
    names = set(re.findall(r"alert: Odsbus(\w+)", rules.read_text()))
    assert f"{len(names)} rules found" in promtool("check", "rules", "--lint-fatal", rules)
    assert names == {name for name, _, _ in CASES if name}
    tests = [
        {
            "interval": "1m",
            "input_series": [series(*pair) for pair in (HEALTHY | changes).items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": f"{minute}m",
                    "exp_samples": [{"labels": f'{{alertname="Odsbus{name}"}}', "value": 1}]
                    * bool(name),
                }
            ],
        }
        for name, minute, changes in CASES
    ]
    labels = {"job": "odsbus", "instance": "tower", "client": "atis", "severity": "warning"}
    words = {"summary": "atis on tower is 25 s behind", "action": "Run `odsbus top`."}
    alert = {"exp_labels": labels, "exp_annotations": words}
    worded = {"eval_time": "2m", "alertname": "OdsbusClientBehind", "exp_alerts": [alert]}
    inputs = [series(*pair) for pair in LAGGING.items()]
    tests.append({"interval": "1m", "input_series": inputs, "alert_rule_test": [worded]})
    cases = rules.with_name("cases.yml")
    cases.write_text(json.dumps({"rule_files": [str(rules)], "tests": tests}))
    assert "SUCCESS" in promtool("test", "rules", cases)


def test_the_rules_name_only_metrics_that_are_exported_and_topics_that_exist(rules, site):
    host = site.daemon("alpha", discovery_s=0, lag_warning_s=0.1).start()
    bus, port = host.connect("fdps"), metrics_port(host)
    bus.subscribe("WF.>", durable="engine")
    bus.publish("WF.step", 1, certified=True)
    wait_until(lambda: {"state_disk", "open_files"} <= bus.status().keys())
    wait_until(lambda: "consumer.lagging" in bus.status()["advisories"])
    expressions = "\n".join(re.findall(r"expr: (.*)", rules.read_text()))
    named = set(re.findall(r"odsbus_(\w+)", expressions))
    # The tests of two LANs and of certificates scrape these.
    optional = {"lan_fault", "certificate_expiry_timestamp_seconds"}
    assert len(named) > 10 and named - {name for name, *_ in scrape(port)} == optional
    code = "".join(path.read_text() for path in (ROOT / "daemons/host").rglob("*.py"))
    topics = re.findall(r'topic=("[^"]+")', expressions)
    assert topics and [topic for topic in topics if topic not in code] == []
