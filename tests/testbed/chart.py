"""The Helm chart, through the real helm."""

import json
import subprocess

import yaml

from tests.testbed.programs import ROOT, program

CHART = ROOT / "manifests/chart"


class HelmError(Exception):
    pass


def helm(*arguments, values=None):
    command = [program("helm"), *map(str, arguments), *(["--values=-"] * (values is not None))]
    done = subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, check=False, timeout=120
    )
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def render(release="gpuwarden", **values):
    text = helm("template", release, CHART, f"--namespace={release}", values=values)
    return list(filter(None, yaml.safe_load_all(text)))
