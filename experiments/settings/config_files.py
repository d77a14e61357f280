"""Finds a config, applies `--set`, and checks the result against a typed schema."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from analysis.errors import nearest
from experiments.errors import ExperimentError
from experiments.settings.yaml_text import dump_yaml, parse_yaml, read_yaml

BUNDLED = Path(__file__).parent / "configs"


class Section(pydantic.BaseModel):
    """A part of a config: no unknown keys, and no value silently turned into another type."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                hint = nearest(str(key), cls._keys())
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


def locate(name: str | Path, bundled: Path) -> Path:
    """The file `name`, or else the config of that name in the folder `bundled`."""
    if Path(name).is_file():
        return Path(name)
    names = sorted(path.stem for path in bundled.glob("*.yaml"))
    if name in names:
        return bundled / f"{name}.yaml"
    raise ExperimentError(f"config {str(name)!r} is neither a file nor a bundled config ({', '.join(names)})")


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
        section[last] = anchored(parse_yaml(text, f"--set {key}"), Path.cwd(), paths, key.strip())
    return validate(schema, values)


def validate(schema: type[S], values: dict[str, Any]) -> S:
    """Check `values` against `schema`, and explain every fault."""
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        raise ExperimentError("\n".join(_explain(fault) for fault in error.errors())) from None


def to_yaml(config: Section) -> str:
    """The config with all its defaults written out."""
    return dump_yaml(config.model_dump(mode="json"))


def anchored(value: Any, folder: Path, paths: Mapping[str, Anchor], key: str = "") -> Any:
    """`value`, which stands under `key`, with its paths made absolute."""
    if isinstance(value, dict) and any(not key or path.startswith(f"{key}.") for path in paths):
        return {k: anchored(v, folder, paths, f"{key}.{k}" if key else str(k)) for k, v in value.items()}
    if key not in paths:
        return value

    def anchor(entry: Any) -> Any:
        try:
            return paths[key](entry, folder) if isinstance(entry, str) else entry
        except (OSError, ValueError, RuntimeError) as error:
            raise ExperimentError(f"{key}: {entry[:80]!r} cannot be a path ({str(error)[:80]})") from None

    return list(map(anchor, value)) if isinstance(value, list) else anchor(value)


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
