"""Embeddings of texts and of their tokens. A text that is longer than the window is read in parts."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.errors import AnalysisError
from analysis.scorers.scorer import Score, Scorer

States = NDArray[np.float32]
"""[tokens, width]"""

# By the names of sentence-transformers, in both of its spellings.
_POOLINGS: dict[tuple[str, str], Callable[[States], Any]] = {
    ("mean", "pooling_mode_mean_tokens"): lambda states: states.mean(axis=0),
    ("cls", "pooling_mode_cls_token"): lambda states: states[0],
    ("lasttoken", "pooling_mode_lasttoken"): lambda states: states[-1],
    ("max", "pooling_mode_max_tokens"): lambda states: states.max(axis=0),
}


class Encoder(Scorer):
    _auto_class, _unused = "AutoModel", ("pooler",)

    def check(self) -> None:
        super().check()
        if self.config.is_encoder_decoder:
            raise AnalysisError(f"the scorer {self.name} has a decoder too. Take an encoder, such as a BERT")

    def _states(self, texts: Sequence[str], keep: Callable[[States, Any], Any], layer: int | None = None) -> list[Any]:
        """For each text and window, what `keep` makes of its states and its encoding."""
        by_text = list(map(self._in_windows, texts))
        windows, kept = [window for of_text in by_text for window in of_text], dict[int, Any]()
        for numbers, output in self._outputs(windows, output_hidden_states=layer is not None):
            states = (output.last_hidden_state if layer is None else output.hidden_states[layer]).float().cpu().numpy()
            for number, own in zip(numbers, states, strict=True):
                kept[number] = keep(own[: len(windows[number]["input_ids"])], windows[number])
        in_order = (kept[number] for number in range(len(windows)))
        return [[next(in_order) for _ in of_text] for of_text in by_text]


class SentenceEncoder(Encoder):
    """It pools as the model's files for sentence-transformers say, and without those by the mean."""

    def check(self) -> None:
        super().check()
        self._pooling()

    @functools.cached_property
    def window(self) -> int:
        trained = (self.settings("sentence_bert_config.json") or {}).get("max_seq_length")
        return min(super().window, trained or super().window)

    def embeddings(self, texts: Sequence[str]) -> list[Score]:
        """Of unit length. That of a long text is the mean of its parts', each weighted by its tokens."""
        pool, settings = self._pooling(), self.settings("config_sentence_transformers.json") or {}
        opening = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"), "")
        by_text = self._states([opening + text for text in texts], lambda states, _: _unit(pool(states)) * len(states))
        return [Score(_unit(np.sum(parts, axis=0)), len(parts) > 1) for parts in by_text]

    def _pooling(self) -> Callable[[States], Any]:
        modes = ["mean"]
        for module in self.settings("modules.json") or ():
            if (kind := module["type"].rpartition(".")[2]) == "Pooling":
                given = self.settings(f"{module['path']}/config.json") or {}
                modes = [name for name, is_on in given.items() if name.startswith("pooling_mode_") and is_on]
                modes = modes or [str(given.get("pooling_mode"))]
            elif kind not in ("Transformer", "Normalize"):
                raise AnalysisError(f"the scorer {self.name} has a module {kind}, and only pooling is supported")
        for names, pool in _POOLINGS.items():
            if len(modes) == 1 and modes[0] in names:
                return pool
        raise AnalysisError(f"the scorer {self.name} pools by {' and '.join(modes)}, which is not supported")


class TokenEncoder(Encoder):
    def __init__(self, name: str, layer: int) -> None:
        super().__init__(name)
        self._layer = layer

    def check(self) -> None:
        super().check()
        if not 0 <= self._layer <= (layers := self.config.num_hidden_layers):
            raise AnalysisError(f"the scorer {self.name} has the layers 0 to {layers}, and no layer {self._layer}")

    def bertscores(self, pairs: Sequence[tuple[str, str]]) -> list[Score]:
        """Precision, recall and F1 of each text against its reference, as the authors' package has them.

        That puts a space before a text under a tokenizer of bytes. Special tokens can be matched, and need no match.
        """

        def keep(states: States, encoding: Any) -> Any:
            return _unit(states), np.equal(encoding["special_tokens_mask"], 0)

        space = " " if "ByteLevel" in str(self.tokenizer.backend_tokenizer.pre_tokenizer) else ""
        texts = list(dict.fromkeys(text for pair in pairs for text in pair if text.strip()))
        parts = dict(zip(texts, self._states([space + text.strip() for text in texts], keep, self._layer), strict=True))

        def score(text: str, reference: str) -> Score:
            if not all(side in parts and parts[side][0][1].any() for side in (text, reference)):
                return Score(np.zeros(3))
            (own, counts), (other, other_counts) = (
                map(np.concatenate, zip(*parts[side], strict=True)) for side in (text, reference)
            )
            cosines = own @ other.T
            precision, recall = cosines.max(axis=1)[counts].mean(), cosines.max(axis=0)[other_counts].mean()
            values = np.array([precision, recall, 2 * precision * recall / (precision + recall)], np.float64)
            return Score(values, max(len(parts[text]), len(parts[reference])) > 1)

        return [score(*pair) for pair in pairs]


def _unit(vectors: Any) -> Any:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
