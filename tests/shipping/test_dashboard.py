import itertools
import json
import re
import time
from contextlib import suppress

from tests.testbed import dcgm, driver, kubelet
from tests.testbed.healing import quick
from tests.testbed.pod_resources import PodResources
from tests.testbed.prometheus import DASHBOARD, Prometheus

BOARD = json.loads(DASHBOARD.read_text())
PANELS = BOARD["panels"]
TARGETS = [(panel, target) for panel in PANELS for target in panel.get("targets", ())]


def answer(prometheus, target, node):
    """Asks as Grafana would."""
    query = target["expr"].replace("$node", node).replace("$__rate_interval", "1m")
    if target.get("instant"):
        return prometheus.query(query)
    now = time.time()
    return prometheus.get("query_range", query=query, start=now - 60, end=now, step=5)["result"]


def labels_shown(panel, target):
    if panel["type"] == "table":
        return set(panel["transformations"][0]["options"]["indexByName"]) - {"Value"}
    return set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))


def assert_soon(prometheus, read, wanted):
    """It keeps the reading that matched, since one slow scrape takes all of an agent's series."""
    readings = []

    def matches():
        readings.append(read())
        return readings[-1] == wanted

    with suppress(TimeoutError):
        prometheus.wait(matches, wanted)
    assert readings[-1] == wanted


def test_every_query_has_data_from_real_agents(new_node, tmp_path):
    broken, blind = new_node().with_gpus(), new_node().with_gpus(installed=False)
    broken.gpus.set(1, retirement_pending=1)
    engine = dcgm.Engine(broken.directory)
    with (
        Prometheus(broken.cluster, tmp_path) as prometheus,
        PodResources(broken.machine.root) as devices,
    ):
        pod = kubelet.run_pod(broken.cluster, f"job-{broken.name}", broken.name)
        devices.give(pod, driver.UUID)
        broken.start(config=quick(mode="isolate"), env=engine.environment).log(driver.xid(79))
        blind.start(config=quick(mode="observe"))
        for node in (broken, blind):
            prometheus.scrape(node)

        def lacking():
            return [
                (panel["title"], target["expr"])
                for panel, target in TARGETS
                if not any(
                    set(series["metric"]) == labels_shown(panel, target)
                    for series in answer(prometheus, target, broken.name)
                )
            ]

        assert_soon(prometheus, lacking, [])

        source, nodes = BOARD["templating"]["list"]
        assert (source["name"], source["query"]) == ("datasource", "prometheus")
        match, label = re.fullmatch(r"label_values\((.+), (\w+)\)", nodes["query"]).groups()
        offered = prometheus.get(f"label/{label}/values", **{"match[]": match})
        assert (nodes["name"], set(offered)) == ("node", {broken.name, blind.name})

        def shown(title, node):
            (target,) = (target for panel, target in TARGETS if panel["title"] == title)
            found = answer(prometheus, target, node.name)
            return [(*series["metric"].values(), series["value"][1]) for series in found]

        holder = "job", driver.GPU, "default", pod["metadata"]["name"], "1"
        wanted = {
            ("Isolated", broken): [("1",)],
            ("Blind", broken): [("1",)],
            ("Xids, last hour", broken): [("79", "isolate", "1")],
            ("Who holds each GPU", broken): [holder],
            ("Verdict", broken): [("GPUCardBroken", "1")],
            ("Verdict", blind): [("NodeHealthy", "1")],
            ("Healing step", broken): [("waiting", "1")],
            ("Healing step", blind): [("none", "0")],
        }
        assert_soon(prometheus, lambda: {key: shown(*key) for key in wanted}, wanted)


def test_no_panel_grows_with_the_fleet():
    for panel, target in TARGETS:
        query = target["expr"]
        if "$node" in query:
            assert all('node="$node"' in part for part in re.findall(r"\{(.*?)\}", query)), query
            continue
        if "node" in labels_shown(panel, target):
            assert query.startswith("topk("), query
        if not target.get("instant"):
            assert not re.search(r"gpuwarden_(gpu|dcgm)_|topk", query), query


def test_panels_follow_the_chosen_data_source_and_do_not_overlap():
    assert {panel["datasource"]["uid"] for panel, _ in TARGETS} == {"${datasource}"}
    assert len({panel["id"] for panel in PANELS}) == len(PANELS)
    cells = [
        cell
        for at in (panel["gridPos"] for panel in PANELS)
        for cell in itertools.product(
            range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"])
        )
    ]
    assert (len(set(cells)), max(cells)[0]) == (len(cells), 23)
