import re
from contextlib import suppress
from pathlib import Path

import urllib3
import yaml

from tests.testbed import dcgm, driver
from tests.testbed.chart import CHART, render
from tests.testbed.healing import quick
from tests.testbed.processes import Process, free_port
from tests.testbed.programs import ROOT, program
from tests.testbed.prometheus import DASHBOARD, RULES, Prometheus, promtool

CASES = Path(__file__).with_name("alerts.test.yaml")
(GROUP,) = yaml.safe_load(RULES.read_text())["groups"]
ALERTS = [rule for rule in GROUP["rules"] if "alert" in rule]
NAMES = {rule["alert"] for rule in ALERTS}


def test_each_alert_fires_when_it_should_and_keeps_quiet_when_it_should_not():
    status, output = promtool("test", "rules", CASES)
    assert status == 0, output
    cases = [c for t in yaml.safe_load(CASES.read_text())["tests"] for c in t["alert_rule_test"]]
    covered = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert covered == {(name, fires) for name in NAMES for fires in (True, False)}


def test_each_alert_links_to_its_section_of_the_runbook():
    headings = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    links = {
        (r["alert"], re.search(r"docs/runbook.md#\w+", r["annotations"]["runbook_url"])[0])
        for r in ALERTS
    }
    assert links == {(heading, f"docs/runbook.md#{heading.lower()}") for heading in headings}


def test_the_chart_embeds_the_rules_and_the_dashboard():
    url = "https://wiki.example.com/gpu?page=runbook&v=1"
    things = render(
        "other",
        serviceMonitor={"enabled": True, "labels": {"release": "watch"}},
        prometheusRule={"enabled": True, "labels": {"release": "watch"}, "runbookUrl": url},
        dashboard={"enabled": True},
    )
    found = {(thing["kind"], thing["metadata"]["name"]): thing for thing in things}
    rules, monitor = found["PrometheusRule", "other"], found["ServiceMonitor", "other"]
    assert rules["spec"] == yaml.safe_load(RULES.read_text().replace("docs/runbook.md", url))
    assert found["ConfigMap", "other-dashboard"]["data"] == {
        "gpuwarden.json": DASHBOARD.read_text()
    }
    assert [thing["metadata"]["labels"]["release"] for thing in (rules, monitor)] == ["watch"] * 2
    # Whatever the release is called, the job has the name that the rules ask for.
    service = found["Service", "other"]["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service.items()
    assert service[monitor["spec"]["jobLabel"]] == "gpuwarden"


def test_with_no_setting_each_alert_carries_its_runbook_and_links_to_where_it_shows(tmp_path):
    rules = CHART.parent / "generated/rules.yaml"
    address = f"127.0.0.1:{free_port()}"
    (tmp_path / "config").write_text("global: {evaluation_interval: 1s}\nrule_files: [rules]")
    (group,) = yaml.safe_load(rules.read_text())["groups"]
    alerts = [rule for rule in group["rules"] if "alert" in rule]
    assert all(len(rule["annotations"]["runbook"]) > 100 for rule in alerts)
    firing = [rule | {"expr": "vector(1)", "for": "0s"} for rule in alerts]
    (tmp_path / "rules").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": firing}]}))
    flags = "--config.file=config", f"--web.listen-address={address}"
    flags += (f"--web.external-url=http://{address}",)
    server = Process([program("prometheus"), *flags], tmp_path / "log", cwd=tmp_path)

    def fired():
        with suppress(urllib3.exceptions.HTTPError, ValueError):
            found = urllib3.request("GET", f"http://{address}/api/v1/alerts").json()["data"]
            return len(found["alerts"]) >= len(NAMES) and found["alerts"]

    try:
        found = server.wait_until(fired, "every alert fires")
        drill = next(alert for alert in found if alert["labels"]["alertname"] == "GPUDrill")
        link = drill["annotations"]["runbook_url"]
        assert link == f"http://{address}/alerts?search=GPUDrill"
        assert "gpuwarden drill" in drill["annotations"]["runbook"]
    finally:
        server.kill()


def test_a_real_line_pages_once_across_a_reboot_and_an_old_one_does_not(node, tmp_path):
    node.log(driver.xid(48, driver.OTHER_GPU), ago=86400)
    node.start(config="validate.settle: 1h")
    with Prometheus(node.cluster, tmp_path) as prometheus:

        def wait_away(away):
            query = "node:gpuwarden_agent:away"
            prometheus.wait(lambda: bool(prometheus.query(query)) == away, f"away is {away}")
            since = prometheus.get("rules")["groups"][0]["lastEvaluation"]
            prometheus.wait(
                lambda: prometheus.get("rules")["groups"][0]["lastEvaluation"] != since,
                "the rules have run to their end",
            )

        def identities():
            return [(alert["labels"], alert["activeAt"]) for alert in prometheus.alerts()]

        prometheus.scrape(node)
        node.log(driver.xid(79))
        (alert,) = prometheus.wait(prometheus.alerts, "an alert fires")
        assert alert["labels"].pop("burst").isdecimal()
        assert alert["labels"] == {
            **{"alertname": "GPUFatalXid", "severity": "critical", "job": "gpuwarden"},
            **{"node": node.name, "mode": "isolate"},
            **{"device": driver.GPU, "kind": "xid", "code": "79"},
        }
        (first,) = identities()
        node.wait_isolated()
        # Or the next boot would count as the crash of a node in service.
        node.wait(lambda: (node.saved() or {}).get("isolation"), "the isolation is saved")
        node.agent.kill()
        wait_away(True)
        assert identities() == [first]
        prometheus.scrape(node.reboot())
        wait_away(False)
        assert identities() == [first]
        node.clear()
        prometheus.wait(lambda: not prometheus.alerts(), "it is resolved")
        assert {rule["health"] for rule in prometheus.get("rules")["groups"][0]["rules"]} == {"ok"}


def test_an_xid_and_maintenance_show_on_a_node_that_a_poll_has_isolated(node):
    node.with_gpus().gpus.set(0, remap_failed=1)
    node.start(config=quick(mode="isolate")).wait_isolated()
    assert not node.exports("gpuwarden_fault_xid")
    node.wait_polls(51)  # An Xid within five seconds would name the fault.
    node.log(driver.advice(1), driver.xid(48), driver.xid(95))
    node.settle()
    assert node.metric("fault_open", kind="nvml") == node.metric("fault_open") == 1
    assert node.metric("fault_xid", device=driver.GPU, code="48") == node.metric("fault_xid") == 1
    assert node.metric("node_maintenance") == 0
    node.annotate("gpuwarden/maintenance", "new card")
    node.wait(lambda: node.metric("node_maintenance") == 1)


def page_after_a_healing_and_a_new_fault(node, **config):
    engine = dcgm.Engine(node.with_gpus().directory)
    node.start(config=quick(**config), env=engine.environment).wait_seeing()
    node.log(driver.xid(48))
    node.wait_healed()
    node.annotate("gpuwarden/pause")
    # Or a repair begins, and leaves its Lease on the shared cluster.
    node.wait(lambda: node.status()["paused"] and not node.slots(), "it is paused, with no slot")
    node.log(driver.xid(79), driver.sxid(22013, "Non-fatal"), driver.fallen())
    node.log(driver.xid(74, driver.OTHER_GPU))
    node.settle()
    node.wait(lambda: node.exports("gpuwarden_dcgm_health") and node.metric("gpu_info"))
    assert node.metric("healings_total", result="success") == 1
    return node.http("/metrics").data


def test_the_metrics_pass_the_lint_and_hold_all_that_the_rules_read(node):
    page = page_after_a_healing_and_a_new_fault(node)
    assert promtool("check", "metrics", stdin=page) == (0, "")
    read = set(re.findall(r"\bgpuwarden_\w+(?=\{)", RULES.read_text()))
    # These have a series only while it is so, as test_breakers.py and tests/jobs/ show.
    rare = (
        "breaker_tripped",
        "degraded_info",
        "gpu_fenced",
        "gpu_holder",
        "pod_stalled",
        "workload_suspected",
    )
    absent = read - set(re.findall(r"^\w+", page.decode(), re.MULTILINE))
    assert absent == {f"gpuwarden_{name}" for name in rare}
    assert all(f"# TYPE {name} gauge".encode() in page for name in absent)
    # Or increase() would miss the first.
    assert b'\ngpuwarden_healings_total{result="failed"} 0.0' in page


def test_the_lint_faults_only_the_names_that_dcgm_exporter_chose(node):
    page = page_after_a_healing_and_a_new_fault(node, metrics__dcgm_exporter=True)
    _, output = promtool("check", "metrics", stdin=page)
    assert {line[:5] for line in output.splitlines()} == {"DCGM_"}, output
