import json

import pytest

from detectors.dcgm.diag import read, run
from detectors.program import Program
from tests.testbed.tools import diag_output

TARGETS = {0: "first", 1: "second"}


@pytest.mark.parametrize("major", [3, 4])
@pytest.mark.parametrize(
    ("options", "status", "level", "outcome", "gpus"),
    [
        ({}, 0, 3, "pass", ()),
        ({"failing": 1}, 205, 3, "fail", ("second",)),
        ({"failing": 1}, 0, 3, "fail", ("second",)),
        ({"failing": 1, "severity": 5}, 226, 3, "could not run", ()),
        ({"failing": 1, "category": 6}, 226, 3, "could not run", ()),
        ({"failing": 1, "category": None}, 226, 3, "could not run", ()),
        ({"failing": 1, "category": False}, 226, 3, "could not run", ()),
        ({"status": "Skip"}, 0, 3, "could not run", ()),
        ({"status": "Skip"}, 0, 1, "pass", ()),
        ({"gpus": [0]}, 0, 3, "could not run", ()),
        ({}, 245, 3, "could not run", ()),
    ],
)
def test_only_a_pass_for_each_gpu_passes_and_only_hardware_fails(
    major, options, status, level, outcome, gpus
):
    verdict = read(f"A banner\n{diag_output(major, **options)}\nBye", status, level, TARGETS)
    assert (verdict.outcome, verdict.gpus) == (outcome, gpus)


def document(*tests, category="Hardware"):
    categories = [{"category": category, "tests": tests}]
    return json.dumps({"DCGM Diagnostic": {"test_categories": categories}})


def test_the_older_key_lists_several_gpus():
    output = document({"name": "pcie", "results": [{"gpu_ids": "0,1", "status": "Pass"}]})
    assert read(output, 0, 2, TARGETS).outcome == "pass"


@pytest.mark.parametrize("number", [-1, 0.1, "gpu1"])
def test_what_is_no_gpus_number_passes_none(number):
    results = [{"entity_id": n, "status": "Pass"} for n in (0, number)]
    assert read(document({"name": "pcie", "results": results}), 0, 2, TARGETS).outcome != "pass"


def test_a_failure_that_only_the_summary_holds_is_the_nodes():
    warning = {"warnings": "switch \x1b[2Jdown", "error_category": 12, "error_severity": 2}
    output = document({"name": "nvlink", "test_summary": {"status": "Fail", "warnings": [warning]}})
    verdict = read(output, 205, 2, TARGETS)
    assert (verdict.outcome, verdict.gpus) == ("fail", ())
    assert verdict.text == "dcgmi diag, nvlink: switch \\x1b[2Jdown"


def test_a_cpu_is_not_the_gpu_of_the_same_number():
    results = [{"entity_group_id": 7, "entity_id": n, "status": "Pass"} for n in TARGETS]
    assert read(document({"name": "eud", "results": results}), 0, 3, TARGETS).outcome != "pass"


@pytest.mark.parametrize(
    "output",
    [
        "",
        "Error: Unable to complete diagnostic",
        diag_output()[:300],
        '{"DCGM Diagnostic": {"runtime_error": "already running"}}',
        '{"DCGM Diagnostic": {"test_categories": [7]}}',
        '{"DCGM Diagnostic": []}',
        '{"other": 1}',
    ],
)
def test_anything_else_could_not_run(output):
    assert read(output, 0, 1, TARGETS).outcome == "could not run"


def test_endless_output_is_cut_off_and_is_no_verdict():
    verdict = run(Program(), ["sh", "-c", "yes"], 1, TARGETS, 600)
    assert verdict.outcome == "could not run"
    assert "printed more than 4096 KiB" in verdict.text
