from .calibration import calibrate
from .config import Config, load_config
from .errors import ExperimentError
from .notebook import Model
from .runner import RunResult, run
from .scoring import score
from .training.config import TrainConfig, load_train_config
from .training.exporting import export
from .training.trainer import TrainResult, train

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
