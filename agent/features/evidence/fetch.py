"""Gets a node's evidence from a laptop: from its agent's pod, or else from its record."""

import io
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import PurePosixPath

from agent.config.schema import Config
from agent.console import remote
from agent.features import command_parts
from agent.features.evidence.folder import INCIDENT_FILE
from agent.features.evidence.redaction import incident_json, redact_log
from agent.features.evidence.ticket import ticket_text
from agent.kube.api.client import Api
from agent.kube.api.errors import ApiError
from agent.kube.api.trouble import explain
from agent.runtime.errors import UserError
from agent.state.incident import Incident
from detectors.text import printable

SUMMARY = "summary.txt"
# For a bug report of a hundred megabytes.
_EXEC_SECONDS = 600
# Twice the default of evidence.max_mib. What a node sends is not to be trusted.
_MOST_BYTES = 512 << 20

Bundle = tuple[str, dict[str, bytes]]


class _NotFetched(Exception):
    pass


def fetch(options: remote.ClusterOptions, config: Config, node: str, name: str | None) -> Bundle:
    """Returns the incident's name, and its files by theirs."""
    api, namespace = remote.connect(options), remote.fleet_namespace(options, config)
    records = _records(api, namespace, remote.checked(node, "Node"))
    with_faults = [each for each, spec in records.items() if spec.faults or spec.is_fault]
    name = name or next(reversed(with_faults), None)
    spec = records.get(name or "")
    # A record that continues an earlier one has another name than its folder.
    folder = PurePosixPath(spec.evidence).name if spec and spec.evidence else name
    try:
        return _from_pod(api, options, node, folder)
    except _NotFetched as problem:
        if not (name and spec):
            what = f"no record {name} of it" if name else "no record of a fault on it"
            raise UserError(
                f"Cannot get the evidence of {node}. {problem} There is {what}."
            ) from None
        note = f"{problem} This bundle has only what the incident's record holds."
        print(f"gpuwarden: {printable(note, 2000)}", file=sys.stderr)
    return name, _from_record(name, spec)


def _records(api: Api, namespace: str, node: str) -> dict[str, Incident]:
    # The pod can still be asked for its latest.
    with suppress(ApiError):
        if read := command_parts.of_running_command().incidents_of_node:
            return dict(read(api, namespace, node))
    return {}


def _from_pod(api: Api, options: remote.ClusterOptions, node: str, folder: str | None) -> Bundle:
    try:
        pods = remote.agent_pods(api, fieldSelector=f"spec.nodeName={node}")
    except ApiError as error:
        raise _NotFetched(explain(error, "find its agent's pod", api.host, "")) from None
    if not pods:
        raise _NotFetched(f"No agent runs on {node}.")
    command = ["kubectl", "exec", f"--namespace={pods[0].namespace}", pods[0].name]
    for flag, value in (("kubeconfig", options.kubeconfig), ("context", options.context)):
        if value:
            command.append(f"--{flag}={value}")
    command += ["--", "gpuwarden", "bundle", *(["--", folder] if folder else [])]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_EXEC_SECONDS, check=False)
    except OSError as error:
        raise _NotFetched(f"Cannot run kubectl: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise _NotFetched("Its agent's pod did not answer in time.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise _NotFetched(f"kubectl exec failed: {said.rstrip('.')}.")
    return _unpacked(done.stdout)


def _unpacked(content: bytes) -> Bundle:
    name, files, size = "", {}, 0
    with suppress(tarfile.TarError, EOFError), tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for entry in archive:
            if (size := size + entry.size) > _MOST_BYTES:
                raise _NotFetched("The evidence is too large. Run bundle in the agent's pod.")
            if entry.isfile() and (file := archive.extractfile(entry)):
                path = PurePosixPath(entry.name)
                name, files[path.name] = path.parent.name.lstrip("."), file.read()
        if name and SUMMARY in files:
            return name, files
    raise _NotFetched("The archive from its agent's pod is damaged.")


def _from_record(name: str, spec: Incident) -> dict[str, bytes]:
    texts = {INCIDENT_FILE: incident_json(name, spec)}
    # Version 0.1.0 left tenants' names in an excerpt. All its records lack periods.
    if spec.excerpt:
        texts["excerpt.txt"] = spec.excerpt if spec.periods else redact_log(spec.excerpt)
    texts = {SUMMARY: ticket_text(texts), **texts}
    return {file: text.encode(errors="replace") for file, text in texts.items()}
