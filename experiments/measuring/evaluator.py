"""Measures stored text, after adding what the metrics need from models: scores, features and answers' probabilities."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from rich.console import Console

from analysis import Measurements
from analysis.answers.grading import Grading
from analysis.answers.spans import thought_length
from analysis.keys import HUMAN
from analysis.measuring.measurement import measure_with
from analysis.metrics.base.metric import Metric
from analysis.metrics.base.texts import Texts
from analysis.metrics.catalogue import FORCED
from analysis.runs.folder import RunFolder
from analysis.runs.schema import GENERATION_COLUMNS
from analysis.scorers.scorer import release
from analysis.statistics.estimate import join_notes
from decoding import Search, Strategy
from decoding.methods.of_cells import cost_of
from decoding.rules.constraints import matches
from experiments.errors import ExperimentError
from experiments.measuring import model_inputs
from experiments.measuring.answer_probability import answer_probability
from experiments.measuring.forced_scores import ForcedTexts
from experiments.measuring.model_outputs import ModelOutputs, peak_of
from experiments.measuring.outcomes import stored_outcomes
from experiments.measuring.preferences import preferences
from experiments.measuring.score_files import StoredScores
from experiments.models.author import encode_prompt
from experiments.models.loader import ModelLoader
from experiments.planning.capacity import Peak, require_context
from experiments.settings.server import Server
from lm import Checkpoint
from lm.lexicon import Lexicon

_NOT_STORED = {"answer", "answer_prob", "features"}
_FROM_OUR_ENGINE = {
    "logprobs",
    "entropy",
    "answer_prob",
    "features",
    *FORCED,
    "kept_size",
    "kept_mass",
    "finish_reason",
}

ModelJob = tuple[Checkpoint, Callable[[], Any]]
"""Work that needs a model's weights, and stores its result."""


class TextGroup(NamedTuple):
    """The stored texts of one model and variant."""

    author: Lexicon
    variant: str
    prompts: pd.DataFrame
    """The prompts and answers as the metrics are to see them, in the form that `RunFolder.rows` takes."""
    cells: Mapping[str, Strategy | None]
    """By label. It is None for text that no strategy of ours is known to have made."""
    forced: ForcedTexts
    is_stored: bool = True
    """False where nothing was generated. Each cell then has a row for each prompt, without a text."""


def with_weights(author: Lexicon, purpose: str) -> Checkpoint:
    if not isinstance(author, Checkpoint):
        raise ExperimentError(
            f"{purpose} needs the weights of {author.name}, and only its tokenizer is given. Give it as --model"
        )
    return author


def do_by_model(jobs: Iterable[ModelJob], loader: ModelLoader) -> None:
    """Start with any model that is still loaded, so that each is loaded once at most. Then free the last."""
    for _, work in sorted(jobs, key=lambda job: (not loader.holds(job[0]), job[0].name)):
        work()
    loader.release()


class Measuring(NamedTuple):
    """What a config says of how its texts are measured."""

    metrics: Mapping[str, Metric]
    reward: Metric | None
    grading: Grading
    bleu_tokenizer: str
    scorers: Sequence[str]
    feature_model: str | None
    judge: Server | None
    runs_code: bool
    version: Callable[[type], str]
    """Identifies the code of a user's metric."""
    utilities: Sequence[Metric] = ()


class Evaluator:
    """Making one opens the other models that the metrics need, and loads no weights."""

    def __init__(self, asked: Measuring, loader: ModelLoader, open_model: Callable[[str], Checkpoint]) -> None:
        self._asked, self._metrics, self._reward = asked, asked.metrics, asked.reward
        self.grading, self.loader = asked.grading, loader
        self._reads = {column for metric in asked.metrics.values() for column in metric.reads}
        self._scorers = [open_model(name) for name in asked.scorers] if "logprobs" in self._reads else []
        name = asked.feature_model or next(iter(asked.scorers), None)
        self._feature_model = open_model(name) if name and "features" in self._reads else None
        self.judge = asked.judge if "preference" in self._reads else None
        self._reads.update(asked.reward.reads if asked.reward else ())  # it is taken under the author alone
        used = list(filter(None, [*asked.metrics.values(), asked.reward, *asked.utilities]))
        self.learned = [metric.scorer for metric in used if metric.scorer]
        for metric in used:
            metric.check()
        if asked.runs_code:
            asked.grading.sandbox.verify()

    def rehearse(self) -> None:
        """Load each learned scorer once, so that one with faulty weights does not show only after the generation."""
        for scorer in self.learned:
            scorer.network()
            release()

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """The models that it has opened."""
        return [*self._scorers, self._feature_model] if self._feature_model else self._scorers

    def metrics_lacking(self, given: Collection[str]) -> dict[str, str]:
        """Each metric that needs a column which only our engine has, with that column. An author has `given` some."""
        by_others = {"logprobs": self._scorers, "features": self._feature_model}
        return {
            name: column
            for name, metric in {**self._metrics, "the reward": self._reward}.items()
            for column in _FROM_OUR_ENGINE.intersection(metric.reads if metric else ())
            if column not in given and (name not in self._metrics or not by_others.get(column))
        }

    def check_fit(self, author: Lexicon, prompt: list[int], new_tokens: int, place: str) -> None:
        """Refuse a text that is too long for a scorer, as far as its length under `author`'s tokenizer tells."""
        for scorer in self._scorers:
            require_context(scorer, len(encode_prompt(scorer, author.prompt_text(prompt))) + new_tokens, place)

    def peaks(self, author: Lexicon, prompt_tokens: int, new_tokens: int) -> list[Peak]:
        """The memory that the metrics' models need, for texts of at most so many tokens. They are loaded in turn."""
        peaks = [peak_of(scorer, self.loader, prompt_tokens + new_tokens) for scorer in self._other_scorers(author)]
        if reader := self._feature_reader(author):
            peaks.append(peak_of(reader, self.loader, min(new_tokens, reader.architecture.context_length)))
        if self._reads & set(FORCED):
            model = with_weights(author, "forcing tokens")
            peaks.append(
                peak_of(model, self.loader, min(prompt_tokens + new_tokens, model.architecture.context_length))
            )
        return peaks

    def forcing_jobs(self, folder: RunFolder, groups: Sequence[TextGroup], console: Console) -> list[ModelJob]:
        """They need no stored row, so they can be done while their model is still loaded for generating."""
        return [
            (with_weights(group.author, column), functools.partial(self._force, folder, group, console, column))
            for group in groups
            for column in sorted(self._reads & set(FORCED))
        ]

    def model_jobs(self, folder: RunFolder, groups: Sequence[TextGroup], console: Console) -> list[ModelJob]:
        """All that `measure` needs of models."""

        def store(reader: Checkpoint, group: TextGroup, wanted: str) -> None:
            outputs, rows = ModelOutputs(reader, self.loader, folder, console), self._rows(folder, group)
            if wanted == "scores":
                outputs.scores(*model_inputs.for_scores(rows, group.author, reader))
            else:
                outputs.features(model_inputs.for_features(rows, group.author, reader)[0])

        jobs = [(scorer, group, "scores") for group in groups for scorer in self._other_scorers(group.author)]
        jobs += [(reader, group, "features") for group in groups if (reader := self._feature_reader(group.author))]
        return self.forcing_jobs(folder, groups, console) + [(job[0], functools.partial(store, *job)) for job in jobs]

    def measure(self, folder: RunFolder, groups: Sequence[TextGroup], console: Console) -> Measurements:
        """Call it when the `model_jobs` are done."""
        store = StoredScores(folder, console, self._asked.version)
        blank = Texts(pd.DataFrame(), None, self.grading, self._asked.bleu_tokenizer, store=store)
        with contextlib.ExitStack() as held:
            held.callback(release)
            if self._asked.runs_code:
                held.enter_context(stored_outcomes(self.grading.sandbox, folder, console))
            return Measurements.joined([self._measure_group(folder, group, blank, console) for group in groups])

    def _measure_group(self, folder: RunFolder, group: TextGroup, blank: Texts, console: Console) -> Measurements:
        """The models' outputs are stored by now."""
        rows, author, cut = self._rows(folder, group), group.author, None
        for scorer in self._other_scorers(author):
            outputs = ModelOutputs(scorer, self.loader, folder, console)
            scores = outputs.scores(*model_inputs.for_scores(rows, author, scorer))
            rows[f"logprobs:{scorer.name}"] = pd.Series([score.logprobs for score in scores], rows.index, object)
        if self._scorers and not isinstance(author, Checkpoint) and rows["logprobs"].isna().all():
            rows = rows.drop(columns="logprobs")  # so that no empty value stands beside the scorers'
        if reader := self._feature_reader(author):
            texts, cut = model_inputs.for_features(rows, author, reader)
            features = ModelOutputs(reader, self.loader, folder, console).features(texts)
            rows[f"features:{reader.name}"] = pd.Series(features, rows.index, object)
        if "answer_prob" in self._reads:
            rows["answer_prob"] = [answer_probability(row, self.grading, author.tokenizer) for row in rows.itertuples()]
        for column in sorted(self._reads & set(FORCED)):
            rows = rows.merge(self._force(folder, group, console, column), how="left", on=["strategy", "prompt_id"])
        if self.judge:
            rows["preference"] = pd.Series(preferences(rows, self.judge, folder, console), rows.index, object)
        if "cost" in self._reads:
            rows["cost"] = [_cost(row, group.cells.get(row["strategy"])) for row in rows.to_dict("records")]
        if "reward_calls" in self._reads:
            asks_none = [
                cell is not None and not isinstance(cell.search, Search)
                for cell in map(group.cells.get, rows["strategy"])
            ]
            rows["reward_calls"] = rows["reward_calls"].mask(pd.Series(asks_none, rows.index), 0)
        if "matched" in self._reads:  # anew, since a row may have been cut to a lower cap, or made elsewhere
            cells = (group.cells.get(label) or Strategy() for label in rows["strategy"])
            rows["matched"] = [
                matches(cell.rules, text, thought_length(text, prompt))
                for cell, text, prompt in zip(cells, rows["text"], rows["prompt"], strict=True)
            ]

        console.print(f"Measuring {len(rows):,} texts")
        blank = dataclasses.replace(blank, tokenizer=author.tokenizer.backend)
        measured = measure_with(rows, self._metrics, blank, self._reward)
        estimates = measured.estimates
        with_features = [name for name, metric in self._metrics.items() if "features" in metric.reads]
        was_cut = estimates["metric"].isin(with_features) & estimates["value"].notna()
        notes = estimates["note"][was_cut]
        estimates.loc[was_cut, "note"] = [join_notes(note, f"texts cut to {cut} tokens") for note in notes]
        return measured

    def _rows(self, folder: RunFolder, group: TextGroup) -> pd.DataFrame:
        if not group.is_stored:
            cells = pd.DataFrame({"model": group.author.name, "variant": group.variant, "strategy": list(group.cells)})
            return cells.merge(group.prompts, how="cross").assign(sample=0)
        return folder.rows(self._columns(), group.prompts, model=[group.author.name], variant=[group.variant])

    def _force(self, folder: RunFolder, group: TextGroup, console: Console, column: str) -> pd.DataFrame:
        model = with_weights(group.author, column)
        return group.forced.column(column, model, group.cells, ModelOutputs(model, self.loader, folder, console))

    def _columns(self) -> list[str] | None:
        """What to read of `generations/`. A user's code does not say what it reads, so it gets everything."""
        metrics = list(filter(None, [*self._metrics.values(), self._reward]))
        if self.grading.custom or not all(metric.reads for metric in metrics):
            return None
        columns = {"tokens", "finish_reason", *self._reads}
        columns.update(column for metric in metrics for column in metric.may_read)
        if "cost" in self._reads:
            columns.add("accepted")
        if "matched" in self._reads:
            columns.add("text")
        if self._scorers or self._reads & _NOT_STORED:
            columns |= {"prompt_tokens", "text", "logprobs"}
        return sorted(columns & set(GENERATION_COLUMNS.names))

    def _other_scorers(self, author: Lexicon) -> list[Checkpoint]:
        """The author's own scores are among the stored columns."""
        return [scorer for scorer in self._scorers if scorer.name != author.name or not isinstance(author, Checkpoint)]

    def _feature_reader(self, author: Lexicon) -> Checkpoint | None:
        return (self._feature_model or with_weights(author, "mauve")) if "features" in self._reads else None


def _cost(row: Mapping[Any, Any], cell: Strategy | None) -> float | None:
    """A row has none stored if it is older than the column, was cut to a lower cap, or was made elsewhere."""
    if pd.notna(row["cost"]) or row["strategy"] == HUMAN:
        return row["cost"]
    return cost_of(cell or Strategy(), len(row["tokens"]), row["accepted"], None)
