"""A YAML file as plain strings, lists and dicts that remember where each key was written.

Scalars stay strings and the schema converts them. That spares YAML's guesses (`no` as false,
`1:30` as 90) and lets a file, a variable and a flag be read alike.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from agent.errors import UserError

KeyPath = tuple[str | int, ...]

# A ConfigMap can be no larger.
MAX_BYTES = 1 << 20
# Far above any real config; an alias that contains itself would otherwise never end.
_MAX_DEPTH = 12
_MAX_VALUES = 20000


@dataclass
class Document:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, str] = field(default_factory=dict)

    def set(self, path: tuple[str, ...], value: str, origin: str) -> None:
        section = self.values
        for key in path[:-1]:
            section = section.setdefault(key, {})
            if not isinstance(section, dict):
                return  # The schema will refuse the section.
        section[path[-1]] = value
        self.origins[path] = origin

    def origin(self, path: KeyPath) -> str:
        """Where the key was written or, for a missing key, its section."""
        while path and path not in self.origins:
            path = path[:-1]
        return self.origins.get(path, "config")


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]


def read_document(file: Path) -> Document:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{file} is larger than 1 MiB. Is it the right file for --config?")
        roots = [root for root in yaml.compose_all(content, yaml.SafeLoader) if not _is_null(root)]
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Check --config.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = "Check the indentation (spaces, not tabs) and the quotes"
        raise UserError(f"{file}{line}: not valid YAML: {error.problem}. {cure}.") from None
    except (yaml.YAMLError, RecursionError):
        raise UserError(f"{file} is not YAML text. Save it as UTF-8.") from None
    if len(roots) > 1 or not all(isinstance(root, yaml.MappingNode) for root in roots):
        raise UserError(f"{file} must hold one set of keys, such as 'mode: isolate'.")
    reader = _Reader(file)
    return Document(reader.plain(roots[0], ()) if roots else {}, reader.origins)


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


class _Reader:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._values = 0
        self.origins: dict[KeyPath, str] = {}

    def plain(self, node: yaml.Node, path: KeyPath) -> Any:
        self._values += 1
        if len(path) > _MAX_DEPTH or self._values > _MAX_VALUES:
            raise UserError(f"{self._where(node)}: too deep or too many values. Check its aliases.")
        if isinstance(node, yaml.SequenceNode):
            self.origins |= {(*path, i): self._where(item) for i, item in enumerate(node.value)}
            return [self.plain(item, (*path, i)) for i, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return node.value
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            # `drain.notice: 5m` means the same as the nested form.
            keys = str(key.value).split(".")
            for depth in range(1, len(keys) + 1):
                self.origins.setdefault((*path, *keys[:depth]), self._where(key))
            if not _is_null(value):
                entry = self.plain(value, (*path, *keys))
                for name in reversed(keys):
                    entry = {name: entry}
                self._merge(mapping, entry, path, key)
        return mapping

    def _merge(
        self, into: dict[str, Any], new: dict[str, Any], at: KeyPath, key: yaml.Node
    ) -> None:
        for name, value in new.items():
            if name not in into:
                into[name] = value
            elif isinstance(value, dict) and isinstance(into[name], dict):
                self._merge(into[name], value, (*at, name), key)
            else:
                raise UserError(
                    f"{self._where(key)}: {dotted((*at, name))} is set twice. Keep one."
                )

    def _where(self, node: yaml.Node) -> str:
        return f"{self._file}, line {node.start_mark.line + 1}"
