import csv
import io
import json
import re
import subprocess
import time
from functools import partial

import pytest

from agent.runtime.times import rfc3339
from tests.testbed import kubelet
from tests.testbed.incidents import DAY, imported

CARD = {"uuid": "GPU-1", "serial": "165"}
HOSTILE = "</td><script>document.title='run'</script><img src=//127.0.0.1:9/x onerror=alert(1)>\"'"
FORMULAS = ["=cmd|' /C calc'!A0", "+1", "-1", "@SUM(1)", " =1", "\t=1", "a\r=1", "a;=1", 'a; "@1']
FORMULA = r'(^|;)[\s"]*[-=+@]|^[\t\r]'


def job(owner, **more):
    return {"namespace": "ml", "name": "pod", "owner": owner, **more}


@pytest.fixture
def add(cluster, namespace):
    return partial(imported, cluster, namespace=namespace, now=int(time.time()))


@pytest.fixture
def report(operator, namespace):
    return partial(operator, "report", "-n", namespace)


@pytest.fixture
def register(cluster):
    names = []

    def register(name, **labels):
        kubelet.register_node(cluster, name, **labels)
        names.append(name)

    yield register
    for name in names:
        cluster.delete(f"/api/v1/nodes/{name}")


@pytest.fixture
def a_month(add, register):
    """192 GPU-hours for each day out."""
    register("b")
    eight = partial(add, gpusOut=8)
    pods = [job("Job/train", usesGpu=True), job("Deployment/dns")]
    eight("a", 31, 29, gpus=[{"uuid": "GPU-1"}], outcome="repaired", mode="heal")
    eight("a", 20, 19.5, gpus=[CARD], pods=pods, outcome="healed", mode="heal")
    eight("a", 10, 9.5, "Xid 48", gpus=[CARD], pods=pods)
    eight("b", 1, gpus=[CARD])
    eight("c", 5, 2, "Maintenance", maintenance=True)
    eight("too-old", 50, 40)


def test_open_and_straddling_incidents_count_for_their_part_and_maintenance_apart(a_month, report):
    result = report("--json").json()
    assert (result["incidents"], result["open"], result["healed_share"]) == (4, 1, 0.5)
    assert result["gpu_hours_lost"] == pytest.approx(3 * 192, abs=1)
    assert result["maintenance"] == {"incidents": 1, "gpu_hours": 3 * 192}
    times = "hours_between_failures", "mean_hours_to_repair", "median_hours_to_repair"
    assert [result[key] for key in times] == [240, 24, 12]
    # No failure in a's last ten days counts too, and its first one began before the period.
    assert result["nodes"][0]["hours_between_failures"] == 360
    assert {
        kind: [(row[kind], row["incidents"]) for row in result[f"{kind}s"]]
        for kind in ("node", "card", "cause", "workload")
    } == {
        "node": [("a", 3), ("b", 1)],
        "card": [("165", 4)],
        "cause": [("Xid 79", 3), ("Xid 48", 1)],
        "workload": [("ml/Job/train", 2)],
    }
    # One of a's three began more than 30 days ago.
    offender = {"kind": "card", "name": "165", "incidents": 3, "node": "b", "cause": "Xid 79"}
    assert result["repeat_offenders"] == [offender]
    assert result["causes"][0]["meaning"] == "the GPU has fallen off the bus"
    longer = report("--json", "--since", "400d").json()
    assert (longer["incidents"], round(longer["hours_between_failures"])) == (5, 50 * 24 / 5)
    assert report("--json", "--since", "2020-01-01").json()["incidents"] == 5
    assert re.search(r"GPU-hours lost +576 .*\na +3 +384 ", report().stdout, re.DOTALL)
    rows = list(csv.DictReader(io.StringIO(report("--csv").stdout)))
    assert [round(float(row["gpu_hours"])) for row in rows] == [192, 96, 96, 576, 192]


@pytest.mark.both_ways
def test_a_pools_month_has_its_availability_beside_the_month_before(add, register, report, cluster):
    for name, pool, rack in (("a1", "a", "1"), ("a2", "a", "2"), ("b1", "b", "3")):
        register(name, pool=pool, rack=rack)
    eight = partial(add, gpusOut=8, driver="580", gpus=[{"model": "H100"}])
    eight("a1", 15, 14)
    eight("a1", 25, 23)
    for name in ("a1", "a2"):
        eight(name, 40, 39)  # The machines are older than their Nodes.
    eight("a2", 11, 9, driver="570")
    eight("a1", 5, 4)
    eight("b1", 15, 14)
    for name, pool in (("gone", "a"), ("gone-too", "b")):
        labels = {"pool": pool, "rack": "1"}
        cluster.patch(eight(name, 13, 12), {"metadata": {"labels": labels}})
    flags = "--since=20d", "--until=10d", "-l", "pool=a", "--by-label=rack"
    result = report("--json", *flags).json()
    assert (result["incidents"], result["gpu_hours_owned"]) == (3, 21 * 192)
    assert result["availability"] == pytest.approx(1 - 3 / 21, abs=1e-4)
    assert result["period_before"]["availability"] == pytest.approx(1 - 2 / 20, abs=1e-4)
    tables = {
        kind: [(row[kind], round(row["gpu_hours_lost"] / 192)) for row in result[f"{kind}s"]]
        for kind in ("driver", "model", "label")
    }
    assert tables == {
        "driver": [("580", 2), ("570", 1)],
        "model": [("H100", 3)],
        "label": [("1", 2), ("2", 1)],
    }
    assert re.search(
        r"Availability +85\.7\d% \(at least.*\nRACK +INCIDENTS", report(*flags).stdout, re.DOTALL
    )
    assert report("--json", "--since=41d").json()["period_before"] is None


def test_the_last_releases_handoffs_are_charged_for_what_was_seen(add, register, report, cluster):
    def handed_off(node, *days, at, **more):
        when = rfc3339(time.time() - at * DAY)
        add(node, *days, gpusOut=8, mode="heal", handoff="gke", handedOff=when, **more)

    handed_off("gone", 21, at=20)
    handed_off("tidied", 21, 1, at=20, outcome="unknown")
    handed_off("backwards", 2, at=12)
    handed_off("replaced", 21, 19, at=20, outcome="replaced")
    register("taken-back")
    taint = {"key": "alibabacloud.com/node-anomaly", "value": "true", "effect": "NoSchedule"}
    cluster.patch("/api/v1/nodes/taken-back", {"spec": {"taints": [taint]}})
    handed_off("taken-back", 3, at=0)
    result = report("--json").json()
    days = {row["node"]: round(row["gpu_hours_lost"] / 192) for row in result["nodes"]}
    assert days == {"gone": 1, "tidied": 1, "backwards": 0, "replaced": 2, "taken-back": 3}
    assert result["open"] == 1


def test_a_trial_gives_its_pods_and_the_most_nodes_out_at_once(add, report, tmp_path):
    for node, *days in (("a", 9, 5), ("b", 8, 7), ("c", 7, 6), ("d", 2, 1)):
        pods = [job("Job/train", name=f"on-{node}", wouldEvict=True), job("Job/spared")]
        add(node, *days, mode="observe", gpusOut=8, pods=pods)
    trial = report("--json").json()["trial"]
    assert (trial["most_nodes_out"], trial["pods_to_evict"]) == (2, [f"ml/on-{n}" for n in "abcd"])
    report("--html", tmp_path / "page")
    assert "<td>ml/on-d</td>" in (tmp_path / "page").read_text()


def test_text_stays_text_in_a_spreadsheet_and_on_a_terminal(add, report):
    for text in FORMULAS:
        add(text, 2, 1, text, gpus=[{"serial": text}], pods=[{"namespace": text, "name": "x"}])
    add("a", 2, 1, "\x1b]0;owned\x07")
    rows = list(csv.reader(io.StringIO(report("--csv").stdout)))
    assert len(rows) == len(FORMULAS) + 2
    assert [cell for row in rows for cell in row if re.search(FORMULA, cell)] == []
    assert ["'=cmd|' /C calc'!A0"] * 2 in [row[1:3] for row in rows]
    assert "\x1b" not in report().stdout


@pytest.mark.real
def test_chromium_shows_the_page_runs_nothing_and_asks_for_nothing(a_month, add, report, tmp_path):
    for days in (4, 3, 2):
        add(HOSTILE, days, days - 0.5, HOSTILE, gpus=[{"serial": HOSTILE}], pods=[job(HOSTILE)])
    page = tmp_path / "report.html"
    assert report("--html", page).returncode == 0
    command = [
        *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"),
        *(f"--user-data-dir={tmp_path / 'profile'}", f"--log-net-log={tmp_path / 'net.json'}"),
        # The browser's own calls home go nowhere.
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr", page.as_uri()),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    tags = set(re.findall(r"<(\w+)", re.sub(r'"[^"]*"', "", done.stdout.replace('\\"', ""))))
    assert {"table", "i"} <= tags and not tags & {"script", "img"}
    assert "<title>GPU incidents</title>" in done.stdout
    assert "&lt;script&gt;document.title='run'&lt;/script&gt;" in done.stdout
    assert all(text in done.stdout for text in ("<strong>576</strong>", "Timeline", "card 165"))
    # A request that the page's policy had to block would be logged here.
    assert "CONSOLE" not in done.stderr
    events = json.loads((tmp_path / "net.json").read_text())["events"]
    origins = {
        event["params"].get("initiator") for event in events if "url" in event.get("params", {})
    }
    assert origins <= {None, "not an origin"}


@pytest.mark.real
def test_one_bad_record_does_not_lose_the_report(add, report):
    add("a", 2, 1, gpusOut=8)
    add("b", 2, 1)
    bad = add("backwards", 1, 2, gpusOut=8).rpartition("/")[2]
    done = report("--json")
    assert (done.returncode, done.json()["incidents"], done.json()["gpu_hours_lost"]) == (0, 2, 192)
    assert f"{bad} (it ended before it started)" in report().stdout
    assert "no gpusOut" in report("--csv").stderr


def test_an_end_in_the_future_counts_as_now(add, report):
    add("a", 1, -1000, gpusOut=8)
    assert round(report("--json").json()["mean_hours_to_repair"]) == 24


def test_no_incidents_is_said_in_every_form(add, report, tmp_path):
    assert "No incidents are recorded in the namespace" in report().stdout
    assert report("--json").json()["incidents"] == 0
    assert "No incidents" in report("--html", tmp_path / "page").stderr
    assert "No incidents" in (tmp_path / "page").read_text()
    add("a", 50, 40)
    assert "give a longer --since" in report().stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *((["--since", text], "for --since") for text in ("30", "soon", "", "0s", "2999-01-01")),
        (["--until", "soon"], "for --until"),
        (["--since", "1d", "--until", "2d"], "before --until"),
        (["--json", "--csv"], "only one of --json"),
        (["--html", "/absent/page"], "Cannot write /absent/page"),
    ],
)
def test_bad_arguments_get_a_clear_message(report, arguments, message):
    done = report(*arguments)
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)


@pytest.mark.real
def test_without_the_right_it_names_the_right(cluster, gpuwarden, tmp_path):
    token = cluster.kubectl("create", "token", "default").strip()
    done = gpuwarden(
        "report", "--kubeconfig", cluster.write_kubeconfig(tmp_path / "k", token=token)
    )
    assert (done.returncode, "Ask for the right to list gpuincidents" in done.stderr) == (2, True)
