"""From a config to a run folder and its table."""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from experiments.errors import ExperimentError

if TYPE_CHECKING:
    from experiments.calibration import calibrate
    from experiments.config import Config, load_config
    from experiments.notebook import Model
    from experiments.runner import RunResult, run
    from experiments.scoring import score
    from experiments.training.config import TrainConfig, load_train_config
    from experiments.training.trainer import TrainResult, export, train

__all__ = [
    "Config",
    "ExperimentError",
    "Model",
    "RunResult",
    "TrainConfig",
    "TrainResult",
    "calibrate",
    "export",
    "load_config",
    "load_train_config",
    "run",
    "score",
    "train",
]

# Imported on first use, so that `decodelab --help` does not wait for JAX.
_HOMES = {
    "Model": "notebook",
    "calibrate": "calibration",
    "score": "scoring",
    **dict.fromkeys(["Config", "load_config"], "config"),
    **dict.fromkeys(["RunResult", "run"], "runner"),
    **dict.fromkeys(["TrainConfig", "load_train_config"], "training.config"),
    **dict.fromkeys(["TrainResult", "export", "train"], "training.trainer"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def _refuse_hidden_packages() -> None:
    """Our packages have common names, and a user's file of the same name takes precedence."""
    for package in ("analysis", "decoding", "lm"):
        spec = importlib.util.find_spec(package)
        ours = Path(__file__).resolve().parent.parent / package / "__init__.py"
        if spec and spec.origin and Path(spec.origin).resolve() != ours:
            raise ImportError(f"{spec.origin} hides decodelab's package {package!r}. Rename it, or work elsewhere")


_refuse_hidden_packages()
