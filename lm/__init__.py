"""Language models: one Flax NNX transformer, the checkpoints that fill it, and scoring of given text."""

from lm.checkpoint import Checkpoint
from lm.errors import ModelError
from lm.scoring import Scores, features, score

__all__ = ["Checkpoint", "ModelError", "Scores", "features", "score"]
