"""YAML that means what it seems to, and that cannot take long to read."""

import re
from pathlib import Path
from typing import Any

import yaml

from experiments.errors import ExperimentError

LARGEST = 1_000_000
"""Bytes of a config, and its characters once every alias is written out."""
DEEPEST = 32

_ADVICE = "This must be UTF-8 YAML: indent with spaces, and put quotes around a value with brackets, commas or a colon"


class _Refusal(yaml.MarkedYAMLError):
    """The text is YAML, so it needs no advice on syntax."""


class _Loader(yaml.SafeLoader):
    """Checks each node as soon as it is read, before aliases can multiply it."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._depth = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self._depth += 1
        node = super().compose_node(parent, index) if self._depth <= DEEPEST else None
        self._depth -= 1
        if node is not None and not is_alias:
            self._extents[node] = self._extent(node)
        # An alias has no extent yet if it stands inside what it names.
        if node not in self._extents or self._extents[node][1] > DEEPEST:
            raise _Refusal(problem=f"a config may be nested at most {DEEPEST} deep", problem_mark=mark)
        if self._extents[node][0] > LARGEST:
            raise _Refusal(problem=f"with its aliases, a config may have {LARGEST:,} characters", problem_mark=mark)
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        """The size and the depth."""
        if isinstance(node, yaml.ScalarNode):
            return max(1, len(node.value.encode())), 1
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children, seen = [part for pair in node.value for part in pair], set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise _Refusal(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        extents = [self._extents[child] for child in children]
        return 1 + sum(size for size, _ in extents), 1 + max((depth for _, depth in extents), default=0)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Only double quotes bring every unusual character back as it was."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    """In YAML 1.1, `010` would be 8 and `1:30` would be 90."""
    return int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else str(node.value)


_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)
_Dumper.add_representer(str, _Dumper.represent_text)
# `3e-4` is a number, as in YAML 1.2.
yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789"), _Loader, _Dumper
)


def read_yaml(path: Path) -> dict[Any, Any]:
    with path.open("rb") as file:
        values = parse_yaml(file.read(LARGEST + 1), str(path))
    if not isinstance(values, dict):
        raise ExperimentError(f"{path} must hold lines of the form `key: value`")
    return values


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > LARGEST:
        raise ExperimentError(f"{origin} is too large: a config may have {LARGEST:,} bytes")
    try:
        return yaml.load(text, _Loader)
    except Exception as error:  # a tag that does not fit its value fails with whatever Python raises
        mark = getattr(error, "problem_mark", None)
        place, problem = f"{origin}, line {mark.line + 1}" if mark else origin, getattr(error, "problem", error)
        if isinstance(error, yaml.reader.ReaderError):
            before = text[: error.position]
            line = 1 + (before.count(b"\n") if isinstance(before, bytes) else before.count("\n"))
            place, problem = f"{origin}, line {line}", error.reason
        raise ExperimentError(f"{place}: {problem}" + f". {_ADVICE}" * (not isinstance(error, _Refusal))) from None


def dump_yaml(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
