"""The command line."""

import argparse
import importlib
import io
import os
import socket
import sys
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from agent.config.load import load_config, variable_name
from agent.errors import UserError
from detectors.text import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")


def _flag(
    parser: argparse.ArgumentParser, name: str, metavar: str, default: str | None, meaning: str
) -> None:
    parser.add_argument(
        f"--{name}",
        metavar=metavar,
        type=Path if metavar in ("FILE", "DIR", "PATH") else str,
        default=os.environ.get(variable_name((name,))) or default,
        help=meaning if "default" in meaning or not default else f"{meaning} (default: {default})",
    )


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gpuwarden",
        description="Takes a Kubernetes node with a broken NVIDIA GPU out of scheduling.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gpuwarden {version('gpuwarden')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, meaning: str, epilog: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=meaning, description=meaning, epilog=epilog, allow_abbrev=False
        )
        _flag(added, "config", "FILE", None, "YAML config: overrides, site rules and settings")
        return added

    run = command(
        "run",
        "Watch this node's GPUs and mark its Node.",
        "Each flag can also be set in the environment, as GPUWARDEN_STATE_DIR for --state-dir.",
    )
    node_name = os.environ.get("NODE_NAME") or socket.gethostname().lower()
    _flag(run, "node-name", "NAME", node_name, "(default: $NODE_NAME, else the host name)")
    _flag(run, "kubeconfig", "FILE", None, "(default: in-cluster, else $KUBECONFIG)")
    run.add_argument("--mode", help="observe, isolate or heal (default: isolate)")
    _flag(run, "state-dir", "DIR", "/var/lib/gpuwarden", "where the state is saved")
    _flag(run, "listen", "ADDR:PORT", ":9500", "serves /metrics, /healthz, /readyz and /status")

    scan = command(
        "scan",
        "Say what the GPU errors in a kernel log mean, and what to do.",
        "Exit code 0: no isolation, 1: isolate, 2: error.",
    )
    scan.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="one machine's saved logs, oldest first; - is stdin (default: its own kernel log)",
    )
    scan.add_argument("--json", action="store_true", help="print every event and the verdict")
    for reader in (run, scan):
        _flag(reader, "kmsg", "PATH", "/dev/kmsg", "the kernel log: the device, a FIFO or a file")
        _flag(reader, "host-root", "DIR", "/", "the host's files lie under it")

    explain = command("explain", "Describe an Xid or SXid code.", "Example: gpuwarden explain 79")
    explain.add_argument("code", nargs="+", metavar="CODE")
    return parser


def _parse() -> argparse.Namespace:
    parser = build_parser()
    options, rest = parser.parse_known_args()
    # argparse leaves over the files that come after a flag, as in `scan a.log --json b.log`.
    if options.command == "scan" and not any(arg.startswith("-") and arg != "-" for arg in rest):
        options.files += rest
    elif rest:
        raise UserError(f"Unknown argument {rest[0]}. See 'gpuwarden {options.command} --help'.")
    return options


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parse()
        config = load_config(options.config, os.environ, getattr(options, "mode", None))
        # Imported late, so that `scan` does not pay for the Kubernetes client.
        code = int(
            importlib.import_module(f"agent.commands.{options.command}").main(options, config)
        )
        sys.stdout.flush()
    except UserError as error:
        print(f"gpuwarden: {printable(str(error), 2000)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # Inputs report their own errors, so this is stdout: a closed pipe or a full disk.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"gpuwarden: Cannot write the result: {error.strerror}.", file=sys.stderr)
        return 2
    return code
