"""Stored scores are found again only for the very same question."""

import numpy as np
import pytest

import lm
from analysis.runs.folder import RunFolder
from experiments.measuring.model_outputs import ModelOutputs
from experiments.models.loader import ModelLoader
from experiments.progress import stderr


@pytest.mark.parametrize(
    ("dtype", "prompt", "text"), [("bfloat16", [1], [2, 3]), ("float32", [1, 2], [3])], ids=["dtype", "division"]
)
def test_another_dtype_or_division_of_the_same_ids_is_scored_anew(tiny_gpt2, tmp_path, dtype, prompt, text):
    checkpoint = lm.Checkpoint(str(tiny_gpt2))

    def through_the_folder(dtype, prompt, text):
        outputs = ModelOutputs(checkpoint, ModelLoader(dtype), RunFolder(tmp_path), stderr(quiet=True))
        return outputs.scores([prompt], [text])[0].logprobs

    first = through_the_folder("float32", [1], [2, 3])
    (expected,) = lm.score(checkpoint.load(dtype), [prompt], [text])
    assert expected.logprobs.tolist() != first.tolist()
    np.testing.assert_array_equal(through_the_folder(dtype, prompt, text), expected.logprobs)
