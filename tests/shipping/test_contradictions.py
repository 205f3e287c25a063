"""Helm and the agent must agree on which keys contradict each other."""

import pytest
import yaml

from agent.config.load import load_config
from agent.runtime.errors import UserError
from tests.testbed.chart import HelmError, render

OFF = {"enabled": False}
BURN_IN = {"burn_in": True, "startup_taint": "a/b"}


@pytest.fixture
def load(tmp_path):
    def of(config):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return load_config(tmp_path / "config.yaml", {})

    return of


@pytest.mark.parametrize(
    ("config", "cure", "named"),
    [
        ({"validate": {"on_boot": True}}, {"dcgm": {"address": "dcgm:5555"}}, "on_boot"),
        ({"validate": {"burn_in": True}}, {"validate": BURN_IN}, "burn_in"),
        ({"validate": BURN_IN, "node": {"anomaly_key": "a/b"}}, {"node": {}}, "startup_taint"),
        ({"validate": BURN_IN, "nvml": OFF}, {"nvml": {}}, "nvml.enabled"),
        ({"validate": {"cuda": "enforce"}, "nvml": OFF}, {"validate": {}}, "nvml.enabled"),
        ({"expect": {"gpus": 8}, "nvml": OFF}, {"expect": {"gpus": "0"}}, "nvml.enabled"),
        ({"expect": {"ports": 8}, "network": OFF}, {"network": {}}, "network.enabled"),
        ({"expect": {"port_gbps": 400}}, {"expect": {"port_gbps": 400, "ports": "8"}}, "port_gbps"),
        ({"handoff": {"to": "gke"}, "incidents": {"publish": False}}, {"incidents": {}}, "publish"),
        ({"repair": {"timeout": "1h"}}, {"repair": {"timeout": "59m59.5s"}}, "lease"),
        ({"fleet": {"lease": "900s"}}, {"fleet": {"lease": "15m500ms"}}, "lease"),
        ({"repair": {"timeout": "25h"}}, {"fleet": {"lease": "2 d"}}, "lease"),
    ],
)
def test_both_refuse_it_and_both_take_its_cure(load, config, cure, named):
    with pytest.raises(UserError, match=named):
        load(config)
    with pytest.raises(HelmError, match=named):
        render(config=config)
    assert load(config | cure)
    assert render(config=config | cure)


def test_a_variable_may_supply_the_missing_key():
    address = {"name": "GPUWARDEN_DCGM_ADDRESS", "value": "$(HOST_IP):5555"}
    assert render(config={"validate": {"on_boot": True}}, extraEnv=[address])
