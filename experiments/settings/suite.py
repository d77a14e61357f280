"""A config with several tasks, and the reading of a config's file, which may hold either kind."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from analysis.runs.schema import FIGURES
from experiments.errors import ExperimentError
from experiments.settings.config import Config
from experiments.settings.config_files import BUNDLED, apply_override, locate, read_config, validate
from experiments.settings.paths import (
    MODEL_PATHS,
    anchor_file_or_url,
    anchor_helpers,
    anchor_scorer,
    anchor_source,
    anchored,
)
from experiments.settings.section import Section
from experiments.settings.yaml_text import read_yaml

_PATHS = MODEL_PATHS | {
    "data.source": anchor_source,
    "data.reference_files": anchor_file_or_url,
    "few_shot.source": anchor_source,
    "strategies": anchor_helpers,
    "tune.by": anchor_scorer,
    "tune.methods.*": anchor_helpers,
}
_SECTIONS = ("data", "few_shot", "published", "tune")
_FOLDER_NAME = re.compile(r"\w([\w +-]{0,62}[\w+-])?")
_IN_A_TASK = re.compile(r"\s*tasks\.([^.=]+)\.(.*)", re.DOTALL)


class Suite(Section):
    """Several tasks, each a whole config. Any other key is given to each task that does not set it."""

    tasks: dict[str, Config] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _tasks_inherit(cls, values: Any) -> Any:
        return {"tasks": _written_out(values)} if isinstance(values, dict) else values


def load_config(config: str | Path, overrides: Iterable[str] = ()) -> Any:
    """Read a config file or a bundled config's name, with `KEY=VALUE` overrides as `--set` takes them.

    The result is a `Suite` if the config has `tasks`, and else a `Config`.
    """
    path, text_keys = locate(config, BUNDLED), set(Config._text_keys())
    values = read_yaml(path, text_keys)
    if "tasks" not in values:
        return read_config(Config, path, overrides, _PATHS)
    try:
        tasks = {name: anchored(task, path.absolute().parent, _PATHS) for name, task in _written_out(values).items()}
    except ValueError as error:
        raise ExperimentError(str(error)) from None
    for override in overrides:
        named = _IN_A_TASK.fullmatch(override)
        if named and named[1] not in tasks:
            raise ExperimentError(f"--set {override}: there is no task {named[1]!r}. The tasks are {', '.join(tasks)}")
        if not named and re.match(r"\s*tasks\b", override):
            raise ExperimentError(f"--set {override}: write it as tasks.NAME.KEY=VALUE")
        for name in [named[1]] if named else tasks:
            apply_override(tasks[name], named[2] if named else override, _PATHS, text_keys)
    return validate(Suite, {"tasks": tasks})


def tasks_of(config: Config | Suite) -> dict[str, Config]:
    """A config without tasks is one task without a name."""
    return config.tasks if isinstance(config, Suite) else {"": config}


def _written_out(values: dict[str, Any]) -> dict[str, Any]:
    """Each task with the keys that it inherits. Those of a section are inherited one by one."""
    shared, given = {key: value for key, value in values.items() if key != "tasks"}, values.get("tasks")
    if not (given and isinstance(given, dict)):
        raise ValueError("tasks must hold one or more tasks by name")
    tasks: dict[str, Any] = {}
    for name, task in ((str(name), {} if task is None else task) for name, task in given.items()):
        if not _FOLDER_NAME.fullmatch(name) or name.casefold() in (FIGURES, *map(str.casefold, tasks)):
            raise ValueError(
                f"the task {name[:70]!r} cannot have a folder of that name. Use up to 64 letters, digits, _ and -, "
                f"and a name that differs in more than case from the others and from {FIGURES!r}"
            )
        if isinstance(task, Config) and not shared:
            tasks[name] = task
        elif isinstance(task, dict):
            both = [key for key in _SECTIONS if isinstance(shared.get(key), dict) and isinstance(task.get(key), dict)]
            replaced: dict[str, Any] = {"strategies": []} if task.get("tune") else {}
            replaced |= {"tune": None} if task.get("strategies") else {}
            tasks[name] = shared | replaced | task | {key: shared[key] | task[key] for key in both}
        else:
            raise ValueError(f"tasks.{name} must hold keys of its own")
    return tasks
