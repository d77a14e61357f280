"""A model with a head on top: a classifier, a reward model, or a judge of entailment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from analysis.errors import AnalysisError
from analysis.scorers.scorer import Score, Scorer


class Classifier(Scorer):
    _auto_class = "AutoModelForSequenceClassification"

    def check(self) -> None:
        super().check()
        if not any(name.endswith("ForSequenceClassification") for name in self.config.architectures or ()):
            raise AnalysisError(f"the scorer {self.name} has no trained head for classifying a text")

    @property
    def labels(self) -> list[str]:
        return [self.config.id2label[number] for number in range(self.config.num_labels)]

    def index_of(self, label: str) -> int:
        """Whatever its case, unless that tells two labels apart."""
        alike = [name for name in self.labels if name.casefold() == label.casefold()]
        if label not in alike and len(alike) != 1:
            raise AnalysisError(f"the scorer {self.name} has no label {label!r}. It has {', '.join(self.labels[:60])}")
        return self.labels.index(label if label in alike else alike[0])

    def probabilities(self, texts: Sequence[str]) -> list[Score]:
        """Of every label. Those of a long text are the mean of its parts', each weighted by its tokens."""
        by_text = list(map(self._in_windows, texts))
        logits = self._logits([window for of_text in by_text for window in of_text])
        are_apart = self.config.problem_type == "multi_label_classification" or len(self.labels) == 1
        chances = iter(special.expit(logits) if are_apart else special.softmax(logits, axis=1))
        return [
            Score(
                np.average([next(chances) for _ in windows], axis=0, weights=[len(x["input_ids"]) for x in windows]),
                len(windows) > 1,
            )
            for windows in by_text
        ]

    def of_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[Score]:
        """The logits. Parts of a pair mean nothing by themselves, so a long one is cut, and keeps both its ends."""
        self.tokenizer.truncation_side = "left"
        try:
            firsts, seconds = map(list, zip(*pairs, strict=True))
            whole = self.tokenizer(firsts, seconds)["input_ids"]
            encoded = self.tokenizer(firsts, seconds, truncation=True, max_length=self.window)
        finally:
            self.tokenizer.truncation_side = "right"
        inputs = [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]
        return [Score(own, len(ids) > self.window) for own, ids in zip(self._logits(inputs), whole, strict=True)]

    def rewards(self, pairs: Sequence[tuple[str, str]]) -> list[Score]:
        """Of each prompt and text: as a conversation where the model has a chat template, and else as a pair."""
        if not self.tokenizer.chat_template:
            return self.of_pairs(pairs)
        chats = [[{"role": "user", "content": ask}, {"role": "assistant", "content": text}] for ask, text in pairs]
        whole = self.tokenizer.apply_chat_template(chats, return_dict=True)["input_ids"]
        inputs = [{"input_ids": ids[-self.window :], "attention_mask": [1] * len(ids[-self.window :])} for ids in whole]
        return [Score(own, len(ids) > self.window) for own, ids in zip(self._logits(inputs), whole, strict=True)]

    def _logits(self, inputs: Sequence[Any]) -> Any:
        logits = np.empty((len(inputs), len(self.labels)))
        for numbers, output in self._outputs(inputs):
            logits[numbers] = output.logits.float().cpu().numpy()
        return logits
