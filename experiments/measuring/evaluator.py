"""Measures stored text, after adding what the metrics need from models: scores, features and answers' probabilities."""

import bisect
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from rich.console import Console

from analysis import Measurements
from analysis.keys import CELL, HUMAN
from analysis.measuring.measurement import measure_with
from analysis.metrics.base.answers import Task
from analysis.metrics.base.texts import Texts, reach
from analysis.metrics.catalogue import METRICS
from analysis.statistics.estimate import join
from experiments.errors import ExperimentError
from experiments.measuring.model_outputs import Ids, ModelOutputs, peak_of
from experiments.planning.capacity import Peak
from experiments.settings.config import MetricSettings
from experiments.storage import manifest
from experiments.storage.writer import RunFolder
from lm import Checkpoint
from lm.files.tokenizer import Tokenizer

_ALWAYS_READ = [*CELL, "prompt_id", "sample", "tokens", "finish_reason"]
_ADDED_HERE = {"answer", "answer_prob", "features"}
_READ_FOR = {"scorer": ("logprobs", "features"), "feature_model": ("features",), "answer_pattern": ("answer",)}


class Measurer:
    """Making one opens the other models that the metrics need, and loads no weights."""

    def __init__(self, settings: MetricSettings, also: Sequence[str] = ()) -> None:
        self._settings = settings
        self._metrics = settings.chosen_metrics | {name: METRICS[name] for name in also}
        self._scorers = [Checkpoint(name) for name in settings.scorer if settings.reads("logprobs")]
        name = settings.feature_model or next(iter(settings.scorer), None)
        self._feature_model = Checkpoint(name) if name and settings.reads("features") else None

    @property
    def columns(self) -> list[str] | None:
        """What to read of `generations/`. A user's metric gets everything."""
        if not all(metric.reads for metric in self._metrics.values()):
            return None
        read = {column for metric in self._metrics.values() for column in metric.reads}
        if self._scorers or read & _ADDED_HERE:
            read |= {"prompt_tokens", "text", "logprobs"}
        return list(dict.fromkeys([*_ALWAYS_READ, *sorted(read - _ADDED_HERE)]))

    def describe(self) -> dict[str, Any]:
        """For the manifest. It fetches the weights, so that a faulty model shows before long work."""
        others = filter(None, [*self._scorers, self._feature_model])
        return {
            "scorers": {other.name: manifest.identify(other, self._settings.dtype, True) for other in others},
            "measuring": self._settings.model_dump(include={"metrics", "samples", "answer_pattern", "confidence"}),
        }

    def tell_idle_keys(self, console: Console) -> None:
        """They are not refused, since one config often runs with several lists of metrics."""
        for key, columns in _READ_FOR.items():
            if getattr(self._settings, key) and not self._settings.reads(*columns):
                console.print(f"{key} has no effect, since none of the metrics uses it.")

    def check_fit(self, writer: Checkpoint, prompt: list[int], new: int, place: str) -> None:
        """Refuse a text that is too long for a scorer, as far as its length under `writer`'s tokenizer tells."""
        for scorer in self._scorers:
            require_room(scorer, len(encode_prompt(scorer, writer.prompt_text(prompt))) + new, place)

    def peaks(self, writer: Checkpoint, prompt: int, new: int) -> list[Peak]:
        """The memory that the metrics' models need, for texts of at most so many tokens. They are loaded in turn."""
        readers = [(scorer, prompt + new) for scorer in self._scorers if scorer.name != writer.name]
        if self._settings.reads("features"):
            reader = self._feature_model or writer
            readers.append((reader, min(new, reader.architecture.context_length)))
        return [peak_of(reader, self._settings, longest) for reader, longest in readers]

    def measure(self, rows: pd.DataFrame, writer: Checkpoint, folder: RunFolder, console: Console) -> Measurements:
        """`rows` are of one model and variant, with the columns `prompt` and `answer` added."""
        settings, cut = self._settings, None
        for scorer in (scorer for scorer in self._scorers if scorer.name != writer.name):
            scores = ModelOutputs(scorer, settings, folder.path, console).scores(*_for_scorer(rows, writer, scorer))
            rows[f"logprobs:{scorer.name}"] = pd.Series([own.logprobs for own in scores], rows.index, object)
        if settings.reads("features"):
            reader = self._feature_model or writer
            texts, cut = _for_features(rows, writer, reader)
            features = ModelOutputs(reader, settings, folder.path, console).features(texts)
            rows[f"features:{reader.name}"] = pd.Series(features, rows.index, object)
        if settings.reads("answer_prob"):
            rows["answer_prob"] = [
                _answer_probability(row, settings.task, writer.tokenizer) for row in rows.itertuples()
            ]
        console.print(f"Measuring {len(rows):,} texts")
        measured = measure_with(rows, self._metrics, settings.task)
        estimates = measured.estimates
        cut_texts = (estimates["metric"] == "mauve") & estimates["value"].notna()
        estimates.loc[cut_texts, "note"] = [
            join(note, f"texts cut to {cut} tokens") for note in estimates["note"][cut_texts]
        ]
        return measured


def require_room(scorer: Checkpoint, length: int, place: str) -> None:
    if length > (context := scorer.architecture.context_length):
        raise ExperimentError(
            f"{place}: the prompt and its continuation take {length:,} tokens, but the context of {scorer.name} "
            f"is {context:,}. Score with another model, or leave out the metrics that need one"
        )


def encode_prompt(checkpoint: Checkpoint, text: str) -> list[int]:
    tokenizer = checkpoint.tokenizer
    return tokenizer.start_ids + tokenizer.encode(text) or checkpoint.start_ids


def _for_scorer(rows: pd.DataFrame, writer: Checkpoint, scorer: Checkpoint) -> tuple[list[Ids], list[Ids]]:
    """The prompts and continuations. Another tokenizer encodes them apart, and ends them with its own id."""
    if scorer.tokenizer.same_tokens(writer.tokenizer):
        return list(rows["prompt_tokens"]), list(rows["tokens"])
    prompts: list[Ids] = [encode_prompt(scorer, text) for text in rows["prompt"]]
    continuations: list[Ids] = [
        scorer.tokenizer.encode(text) + scorer.eos_ids[:1] * bool(ended)
        for text, ended in zip(rows["text"], rows["finish_reason"] == "eos", strict=True)
    ]
    for row, prompt, ids in zip(rows.itertuples(), prompts, continuations, strict=True):
        require_room(scorer, len(prompt) + len(ids), f"{row.strategy}, prompt {row.prompt_id}")
    return prompts, continuations


def _for_features(rows: pd.DataFrame, writer: Checkpoint, reader: Checkpoint) -> tuple[list[Ids], int]:
    """The continuations, all cut to one maximum, or MAUVE would tell the two sides apart by their length."""
    same = reader.tokenizer.same_tokens(writer.tokenizer)
    texts = [ids.tolist() for ids in Texts(rows).tokens] if same else list(map(reader.tokenizer.encode, rows["text"]))
    reaches = pd.Series(map(len, texts)).groupby((rows["strategy"] == HUMAN).to_numpy()).agg(reach)
    cut = min(int(reaches.min()), reader.architecture.context_length - len(reader.tokenizer.start_ids))
    return [ids[:cut] for ids in texts], cut


def _answer_probability(row: Any, task: Task, tokenizer: Tokenizer) -> float:
    """The model's probability of the tokens that spell the answer, given all before them."""
    if (found := task.find(row.text)) is None:
        return 0.0
    tokens, prompt = row.tokens.tolist(), row.prompt_tokens.tolist()

    def characters(count: int) -> int:
        return len(tokenizer.decode_certain(tokens[:count], after=prompt))

    first = bisect.bisect_right(range(len(tokens)), found.span[0], key=characters) - 1
    end = bisect.bisect_left(range(len(tokens)), found.span[1], key=characters)
    return math.exp(row.logprobs[first:end].sum())
