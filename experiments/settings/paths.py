"""Makes the paths in a config absolute, so that the stored config means the same from any working folder."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from experiments.errors import ExperimentError
from experiments.settings.source import names_a_file

Anchor = Callable[[str, Path], str]
"""Makes a value absolute against a folder, if it is a relative path."""

_QUOTED = re.compile(r"""(["'])([^"']*)\1""")
_CALL_WITH_A_PATH = re.compile(
    r"""\b(speculative|contrastive_decoding|experts|json_schema|grammar)\s*\((?:"[^"]*"|'[^']*'|[^)"'])*"""
)
_SCORER = re.compile(
    r"""(\b(?:semantic_diversity|semantic_entropy|similarity|bertscore|classifier)\s*\(\s*(?:model\s*=\s*)?["'])([^"']*)"""
)


def anchored(value: Any, folder: Path, paths: Mapping[str, Anchor], key: str = "") -> Any:
    """`value`, which stands under `key`, with its paths made absolute."""
    if isinstance(value, dict) and any(not key or path.startswith(f"{key}.") for path in paths):
        return {k: anchored(v, folder, paths, f"{key}.{k}" if key else str(k)) for k, v in value.items()}
    key = next((path for path in paths if path.endswith("*") and key.startswith(path[:-1])), key)
    if key not in paths:
        return value

    def anchor(entry: Any) -> Any:
        if isinstance(entry, dict) and entry is not value:
            return anchored(entry, folder, paths, key)
        try:
            return paths[key](entry, folder) if isinstance(entry, str) else entry
        except (OSError, ValueError, RuntimeError) as error:
            raise ExperimentError(f"{key}: {entry[:80]!r} cannot be a path ({str(error)[:80]})") from None

    return list(map(anchor, value)) if isinstance(value, list) else anchor(value)


def anchor_file(name: str, folder: Path) -> str:
    return str((folder / Path(name).expanduser()).absolute())


def anchor_program(name: str, folder: Path) -> str:
    """A bare name is left to the search path."""
    return anchor_file(name, folder) if "/" in name else name


def anchor_file_or_url(name: str, folder: Path) -> str:
    return name if "://" in name else anchor_file(name, folder)


def anchor_source(source: str, folder: Path) -> str:
    """A local file as an absolute path. Other sources stay as they are."""
    is_local = source and "://" not in source and not source.startswith("builtin:") and names_a_file(source, folder)
    return anchor_file(source, folder) if is_local else source


def anchor_model(name: str, folder: Path) -> str:
    """A model that exists in `folder` as an absolute path. Anything else is left to the Hub."""
    path = folder / Path(name).expanduser()
    return str(path.resolve()) if name and (path.exists() or name.startswith((".", "~"))) else name


def anchor_helpers(expression: str, folder: Path) -> str:
    """Make the path of a schema, a grammar or a further model, absolute. Those calls take no other text."""

    def anchor(quoted: re.Match[str]) -> str:
        path = anchor_model(quoted[2], folder)
        return quoted[0] if path == quoted[2] else repr(path)

    return _CALL_WITH_A_PATH.sub(lambda call: _QUOTED.sub(anchor, call[0]), anchor_scorer(expression, folder))


def anchor_scorer(expression: str, folder: Path) -> str:
    """Make the path of a learned metric's model absolute."""
    return _SCORER.sub(lambda call: call[1] + anchor_model(call[2], folder).replace("\\", "/"), expression)


MODEL_PATHS: dict[str, Anchor] = {
    "model": anchor_model,
    "model.tokenizer": anchor_model,
    "scorer": anchor_model,
    "feature_model": anchor_model,
    "metrics": anchor_scorer,
    "reward": anchor_scorer,
    "plugins": anchor_file,
    "python": anchor_program,
}
"""The keys that may hold paths in any config that measures text."""
