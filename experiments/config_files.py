"""Reads a config's YAML, applies `--set`, and checks the result against a typed schema."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from experiments.errors import ExperimentError

BUNDLED = Path(__file__).parent / "configs"


class Section(pydantic.BaseModel):
    """A part of a config: no unknown keys, and no value silently turned into another type."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(str(key), list(cls._keys()), n=1)
                hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
                raise ValueError(f"unknown key {key!r}. {hint}The keys are {', '.join(cls.model_fields)}")
        return values

    @classmethod
    def _keys(cls) -> Iterable[str]:
        for key, field in cls.model_fields.items():
            yield key
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                yield from (f"{key}.{inner}" for inner in field.annotation._keys())


S = TypeVar("S", bound=Section)
Anchor = Callable[[str, Path], str]
"""Makes a value absolute against a folder, if it is a relative path."""


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, and reads `3e-4` as the number it is in YAML 1.2."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def locate(name: str | Path, bundled: Path) -> Path:
    """The file `name`, or else the config of that name in the folder `bundled`."""
    if Path(name).is_file():
        return Path(name)
    names = sorted(path.stem for path in bundled.glob("*.yaml"))
    if name in names:
        return bundled / f"{name}.yaml"
    raise ExperimentError(f"config {str(name)!r} is neither a file nor a bundled config ({', '.join(names)})")


def read_yaml(path: Path) -> dict[Any, Any]:
    values = _parse(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise ExperimentError(f"{path} must hold lines of the form `key: value`")
    return values


def read_config(schema: type[S], path: Path, overrides: Iterable[str], paths: Mapping[str, Anchor]) -> S:
    """Read `path` and apply `KEY=VALUE` overrides.

    `paths` names the keys that may hold paths. Those are relative to the file, or in an override to the working
    folder.
    """
    values = anchored(read_yaml(path), path.absolute().parent, paths)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise ExperimentError(f"--set {override}: write it as KEY=VALUE, like data.limit=100")
        *parents, last = key.strip().split(".")
        section = values
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise ExperimentError(f"--set {override}: {parent} has no keys of its own")
        section[last] = anchored(_parse(text, f"--set {key}"), Path.cwd(), paths, key.strip())
    return validate(schema, values)


def validate(schema: type[S], values: dict[str, Any]) -> S:
    """Check `values` against `schema`, and explain every fault."""
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        raise ExperimentError("\n".join(_explain(fault) for fault in error.errors())) from None


def to_yaml(config: Section) -> str:
    """The config with all its defaults written out."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or error
        raise ExperimentError(
            f"{place}: {problem}. This must be UTF-8 YAML: indent with spaces, and put quotes around a value "
            "that holds brackets, commas or a colon"
        ) from None


def anchored(value: Any, folder: Path, paths: Mapping[str, Anchor], key: str = "") -> Any:
    """`value`, which stands under `key`, with its paths made absolute."""
    if isinstance(value, dict) and any(not key or path.startswith(f"{key}.") for path in paths):
        return {k: anchored(v, folder, paths, f"{key}.{k}" if key else str(k)) for k, v in value.items()}
    if key in paths and isinstance(value, list):
        return [paths[key](entry, folder) if isinstance(entry, str) else entry for entry in value]
    return paths[key](value, folder) if key in paths and isinstance(value, str) else value


def _explain(fault: Any) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"the config lacks {key}"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}" if key else str(fault["ctx"]["error"])
    if fault["type"] == "model_type":
        return f"{key} must hold keys of its own"
    hint = ". To make it text, put it in quotes" if fault["type"] == "string_type" else ""
    given = "a list or mapping" if isinstance(fault["input"], list | dict) else repr(fault["input"])
    return f"{key}: {fault['msg'].replace('Input should', 'must', 1)}, not {given}{hint}"
