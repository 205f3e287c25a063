from agent.features.rolling.rolling import wanted_place
from agent.kube.fleet.places import Place, Roll
from agent.state.model import State, with_live


def test_a_node_that_has_passed_keeps_its_turn_until_its_taint_is_lifted():
    place = Place("gpu", Roll("a", 1), "driver", "uid", "", has_turn=True)
    node, passed = {"metadata": {"uid": "uid"}}, State("gpu", "origin")
    assert wanted_place(place, node, with_live(passed, shown_as_out=True)) == place
    assert wanted_place(place, node, passed) is None
