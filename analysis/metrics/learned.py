"""Metrics that ask an encoder, a classifier or a reward model. All but a reward model read a text less its thought."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from analysis.answers.grader import prompts_of
from analysis.errors import AnalysisError
from analysis.metrics.base.custom import CustomMetric
from analysis.metrics.base.estimators import of_mean, of_prompts
from analysis.metrics.base.metric import Metric
from analysis.metrics.base.store import Job
from analysis.metrics.base.texts import QUESTION, Texts
from analysis.metrics.distinct import NO_SAMPLES
from analysis.scorers import classifier, encoder
from analysis.scorers.scorer import Score, Scorer
from analysis.statistics.estimate import Estimate, join_notes

_IN_PARTS, _CUT = "read in parts", "cut at the start"


class Learned(CustomMetric):
    model: str

    kind: ClassVar[Metric]
    """How it is shown, and what it reads."""

    @functools.cached_property
    def scorer(self) -> Any:
        raise NotImplementedError

    def describe(self, label: str) -> Metric:
        return dataclasses.replace(
            self.kind,
            compute=lambda texts: self._estimate(texts, label),
            summary=f"{self._meaning().removesuffix('.')}, under {self.scorer.short_name}.",
            scorer=self.scorer,
            check=self._check,
        )

    def _meaning(self) -> str:
        return self.summary()

    def _check(self) -> None:
        self.scorer.check()

    def _scores(self, texts: Texts, compute: Callable[[Any], list[Score]], inputs: Sequence[Any], *more: Any) -> Any:
        scorer: Scorer = self.scorer
        job = Job(f"{scorer.short_name}, {texts.label}", [scorer.identity, compute.__name__, *more], compute)
        return texts.store.scores(job, inputs)

    def _note(self, texts: Texts, are_long: Sequence[bool], policy: str) -> str:
        """On the texts that the window did not hold, and on those of which there is nothing to read."""
        if count := sum(are_long):
            texts.store.warn(f"Texts of over {self.scorer.window:,} tokens are {policy} for {self.scorer.short_name}.")
        return join_notes(
            texts.note(count, f"exceed the scorer's window of {self.scorer.window:,} tokens, and were {policy}"),
            texts.note(sum(not reply.strip() for reply in texts.replies), "are empty, or end inside their thought"),
        )


def _kind(heading: str, bounds: tuple[float, float], reads: tuple[str, ...] = ("text",), **more: Any) -> Metric:
    return Metric(lambda _: Estimate.missing(0, ""), heading, 3, reads, bounds=bounds, **more)


class _WithEmbeddings(Learned):
    @functools.cached_property
    def scorer(self) -> encoder.SentenceEncoder:
        return encoder.SentenceEncoder(self.model)


class SemanticDiversity(_WithEmbeddings):
    """One minus the mean cosine between the embeddings of two different samples of a prompt."""

    kind = _kind("Semantic diversity", (0.0, 2.0), direction=1, samples=2)

    def _estimate(self, texts: Texts, label: str) -> Estimate:
        if texts.prompts == len(texts):
            return Estimate.missing(len(texts), NO_SAMPLES)
        scores, values = self._scores(texts, self.scorer.embeddings, texts.replies), []
        for rows in texts.by_prompt:
            vectors = np.array([scores[row].values for row in rows], np.float64)
            cosines = (vectors @ vectors.T)[~np.eye(len(rows), dtype=bool)]
            values.append(max(0.0, 1 - cosines.mean()) if len(cosines) else math.nan)
        return of_prompts(texts, values, NO_SAMPLES, self._note(texts, [x.is_long for x in scores], _IN_PARTS))


class Similarity(_WithEmbeddings):
    """The cosine between a text's embedding and its reference's, or without references its prompt's."""

    kind = _kind("Similarity", (-1.0, 1.0), may_read=("reference",), direction=1, ideal=1.0, is_of_one_text=True)

    def _estimate(self, texts: Texts, label: str) -> Estimate:
        if texts.has_references and (absent := int(texts.rows["reference"].isna().sum())):
            return Estimate.missing(len(texts), texts.note(absent, "have no reference"))
        others = texts.references if texts.has_references else [(question,) for question in _questions(texts)]
        if not (texts.has_references or all(question for (question,) in others)):
            return Estimate.missing(len(texts), "needs a reference or a prompt for every text")
        asked = [*texts.replies, *(other for of_text in others for other in of_text)]
        found = dict(zip(asked, self._scores(texts, self.scorer.embeddings, asked), strict=True))
        pairs = list(zip(texts.replies, others, strict=True))
        values = [max(found[reply].values @ found[other].values for other in of_text) for reply, of_text in pairs]
        are_long = [any(found[side].is_long for side in (reply, *of_text)) for reply, of_text in pairs]
        basis = "against the reference" if texts.has_references else "against the prompt"
        return of_mean(texts, np.clip(values, -1, 1), "", basis, self._note(texts, are_long, _IN_PARTS))


class Bertscore(Learned):
    """The F1 of matching each token with the reference's most similar one, without idf or rescaling."""

    layer: int

    kind = _kind("BERTScore", (0.0, 1.0), reads=("text", "reference"), direction=1, ideal=1.0, is_of_one_text=True)

    @functools.cached_property
    def scorer(self) -> encoder.TokenEncoder:
        return encoder.TokenEncoder(self.model, self.layer)

    def _meaning(self) -> str:
        return f"{self.summary().removesuffix('.')}, in layer {self.layer}"

    def _estimate(self, texts: Texts, label: str) -> Estimate:
        pairs = [(reply, other) for reply, of in zip(texts.replies, texts.references, strict=True) for other in of]
        scores = iter(self._scores(texts, self.scorer.bertscores, pairs, self.layer))
        by_text = [[next(scores) for _ in of_text] for of_text in texts.references]
        note = self._note(texts, [any(score.is_long for score in own) for own in by_text], _IN_PARTS)
        return of_mean(texts, [max(score.values[2] for score in own) for own in by_text], "", note)


class _WithAHead(Learned):
    @functools.cached_property
    def scorer(self) -> classifier.Classifier:
        return classifier.Classifier(self.model)


class SemanticEntropy(_WithAHead):
    """The entropy in nats of a prompt's samples, over classes whose members entail each other."""

    kind = _kind("Semantic entropy", (0.0, math.inf), direction=1, samples=2)

    def _check(self) -> None:
        super()._check()
        self.scorer.index_of("entailment")

    def _estimate(self, texts: Texts, label: str) -> Estimate:
        """As in Kuhn et al. (2023), a sample follows its question, and joins the first class that it matches."""
        if texts.prompts == len(texts):
            return Estimate.missing(len(texts), NO_SAMPLES)
        said = [f"{ask} {reply.strip()}".strip() for ask, reply in zip(_questions(texts), texts.replies, strict=True)]
        left = [[said[row] for row in rows[np.argsort(texts.turn[rows])]] for rows in texts.by_prompt]
        sizes: list[list[int]] = [[] for _ in left]
        cut: set[str] = set()

        def entailing(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
            scores = dict(zip(pairs, self._scores(texts, self.scorer.of_pairs, pairs), strict=True))
            cut.update(side for pair, score in scores.items() if score.is_long for side in pair)
            return [pair for pair in pairs if scores[pair].values.argmax() == self.scorer.index_of("entailment")]

        while any(left):  # each round founds one more class for every prompt
            one_way = entailing([(own[0], other) for own in left for other in own if other != own[0]])
            alike = set(entailing([(other, founder) for founder, other in one_way]))
            for own, of_prompt in zip(left, sizes, strict=True):
                others = [other for other in own if other != own[0] and (other, own[0]) not in alike]
                of_prompt.append(len(own) - len(others))
                own[:] = others
        values = [special.entr(np.divide(own, sum(own))).sum() if sum(own) > 1 else math.nan for own in sizes]
        return of_prompts(texts, values, NO_SAMPLES, self._note(texts, [text in cut for text in said], _CUT))


class Classifier(_WithAHead):
    """A label's probability, or without one a reward model's output for the prompt and the text."""

    label: str = ""

    kind = _kind("Reward", (-math.inf, math.inf), direction=1, ideal=math.inf, is_of_one_text=True)

    def describe(self, label: str) -> Metric:
        metric = super().describe(label)
        if not self.label:
            return metric
        return dataclasses.replace(metric, heading=f"P({self.label})", bounds=(0.0, 1.0), direction=0, ideal=None)

    def _meaning(self) -> str:
        if self.label:
            return f"The mean probability of the label {self.label}"
        return "The mean output of a reward model for the prompt and the text"

    def _check(self) -> None:
        super()._check()
        if self.label:
            self.scorer.index_of(self.label)
        elif len(labels := self.scorer.labels) > 1:
            raise AnalysisError(f"the scorer {self.model} has several outputs. Give one as label: {', '.join(labels)}")

    def _estimate(self, texts: Texts, label: str) -> Estimate:
        if self.label:
            scores, index = (
                self._scores(texts, self.scorer.probabilities, texts.replies),
                self.scorer.index_of(self.label),
            )
        else:
            pairs = list(zip(_questions(texts), texts.rows["text"], strict=True))
            scores, index = self._scores(texts, self.scorer.rewards, pairs), 0
        note = self._note(texts, [score.is_long for score in scores], _IN_PARTS if self.label else _CUT)
        return of_mean(texts, [score.values[index] for score in scores], "", note)


def _questions(texts: Texts) -> list[str]:
    """Each text's prompt, without a chat's markers and the examples where those are known."""
    return list(texts.rows[QUESTION]) if QUESTION in texts.rows else prompts_of(texts.rows)
