"""A loaded model for notebooks and one-off commands. Nothing is stored."""

import dataclasses
import datetime
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from decoding import Grid, Strategy, parse
from decoding.batching.rows import Request
from decoding.engine.forcing import first_stages
from decoding.notation import Strategies
from decoding.search.interface import searches_among
from decoding.search.selection import metrics_as_utilities
from experiments.data.records import Record
from experiments.errors import ExperimentError
from experiments.generation.rows import RowGenerator
from experiments.interactive.streaming import Fragment, stream_row
from experiments.models.author import frame
from experiments.models.loader import ModelLoader
from experiments.models.model_set import ModelSet
from experiments.planning.planner import all_requests
from experiments.progress import stderr
from experiments.prompts.arm import Arm
from experiments.prompts.prompt import Prompt, other_prompts
from experiments.settings.config_files import validate
from experiments.settings.generation import GenerationSettings
from experiments.settings.plugins import PluginSource, load_plugins
from experiments.settings.variants import expand
from lm import Checkpoint

# These take a second to import, which a stream need not wait for.
if TYPE_CHECKING:
    import pandas as pd

    from experiments.interactive.inspection import Inspection

_FOR_SEARCHES = ("reward", "grader", "answer_pattern")


class Model:
    """A Hub id or a folder. Its weights are loaded at the first use, and kept.

    The methods' `settings` are keys of a config: max_new_tokens, samples, seed, stop, batch_size, chat, system,
    chat_options, and for searches reward, grader and answer_pattern. A prompt's id is its position, so the text is
    what a run gives for that record.
    """

    def __init__(
        self,
        name: str | Path,
        *,
        revision: str | None = None,
        dtype: str = "auto",
        plugins: Iterable[PluginSource] = (),
    ) -> None:
        self._plugins = [plugins] if isinstance(plugins, str | Path | type) else list(plugins)
        self._loader = ModelLoader(dtype)
        self._checkpoint = Checkpoint(str(name), revision)

    def generate(
        self, prompts: str | Iterable[str], strategies: Strategies, *, prefill: str = "", **settings: Any
    ) -> "pd.DataFrame":
        """Continue every prompt under every strategy. The columns are those of `generations/`, and `prompt`."""
        from analysis.runs.schema import generations_table

        texts = [prompts] if isinstance(prompts, str) else list(prompts)
        arm, requests = self._plan(texts, self._parse(strategies), prefill, settings)
        generator = RowGenerator(arm)
        rows = [generator.row(row) for ended in generator.generations(requests) for row in ended]
        order = {cell.label: position for position, cell in enumerate(arm.models.cells)}
        rows.sort(key=lambda row: (row["prompt_id"], order[row["strategy"]], row["sample"]))
        return generations_table(rows).to_pandas().assign(prompt=[texts[row["prompt_id"]] for row in rows])

    def stream(self, prompt: str, strategy: Strategies, *, prefill: str = "", **settings: Any) -> Iterator[Fragment]:
        """Yield one string for each token as it comes. Joined, they are the `text` that `generate` gives."""
        arm, (request, *_) = self._plan([prompt], Grid([self.cell(strategy)]), prefill, settings)
        if arm.models.settings.samples != 1:
            raise ExperimentError("a stream is one sample. Use another seed, or generate, for more")
        return stream_row(RowGenerator(arm), request)

    def inspect(self, prompt: str, strategy: Strategies, *, prefill: str = "", **settings: Any) -> "Inspection":
        """The next token's distribution, before the strategy's rules and after each one."""
        from experiments.interactive.inspection import Inspection

        if (cell := self.cell(strategy)).search:
            raise ExperimentError(f"inspect shows rules, and {cell.search.name} is a search method. Leave it out")
        arm, (request, *_) = self._plan([prompt], Grid([cell]), prefill, settings | {"max_new_tokens": 1})
        stages = first_stages(arm.engine.decoder(), request._replace(copies=request.copies[:1]))
        return Inspection.of(arm.prompts[0].tokens, cell, stages, arm.engine.vocabulary)

    def score(
        self,
        prompts: str | Iterable[str],
        texts: str | Iterable[str | Sequence[int]],
        strategy: Strategies | None = None,
        *,
        prefill: str = "",
        **settings: Any,
    ) -> "pd.DataFrame":
        """One row for each token of each text, given its prompt: its log-probability, its rank and the entropy.

        One prompt may serve all texts, and a text may be given as its ids. With a `strategy`, or a grid, the rows also
        say what its rules keep, and the token's log-probability after them.
        """
        from experiments.interactive.token_scores import COLUMNS, score_tokens

        given = [texts] if isinstance(texts, str) else list(texts)
        contexts = [prompts] * len(given) if isinstance(prompts, str) else list(prompts)
        if not given or len(contexts) != len(given) or not all(isinstance(prompt, str) for prompt in contexts):
            raise ExperimentError(
                f"give one or more texts, and one prompt or one for each: not {len(contexts)} for {len(given)}"
            )
        cells = self._parse("sample" if strategy is None else strategy)
        if searches := [cell.search.name for cell in cells if cell.search]:
            raise ExperimentError(f"score applies rules, and {searches[0]} is a search method. Leave it out")
        if unused := sorted(settings.keys() & {"max_new_tokens", "samples", "stop", "batch_size"}):
            raise ExperimentError(f"score generates nothing, so leave out {' and '.join(unused)}")
        checked, now = validate(GenerationSettings, settings), datetime.datetime.now()
        framed = [self._prompt(number, text, cells, checked, prefill, now) for number, text in enumerate(contexts)]
        ids = [
            self._checkpoint.tokenizer.encode_after(prompt.tokens, text)
            if isinstance(text, str)
            else list(map(int, text))
            for prompt, text in zip(framed, given, strict=True)
        ]
        table = score_tokens(ModelSet(self._checkpoint, cells, checked, self._loader), framed, ids)
        return table[COLUMNS] if strategy is None else table

    def cell(self, strategy: Strategies) -> Strategy:
        """Read a single strategy, which may use this model's plug-ins."""
        if len(cells := self._parse(strategy)) != 1:
            raise ExperimentError(f"this takes one strategy, and not a grid of {len(cells)}")
        return cells[0]

    def _parse(self, strategies: Strategies) -> Grid:
        plugins = load_plugins(self._plugins)
        plugins.rule_versions()  # drops the compilations of a rule whose variables have changed
        return parse(strategies, plugins.rules)

    def _prompt(
        self, number: int, text: str, cells: Grid, settings: GenerationSettings, prefill: str, now: datetime.datetime
    ) -> Prompt:
        """In a rule's template for another context, the prompt is the field `text`."""
        framed = functools.partial(frame, self._checkpoint, settings, prefill=prefill, now=now)
        others = other_prompts(cells, Record(f"prompt {number}", {"text": text}).text, framed)
        return Prompt(number, framed(text), None, others, question=text if settings.chat else None)

    def _plan(
        self, texts: Sequence[str], cells: Grid, prefill: str, values: dict[str, Any]
    ) -> tuple[Arm, list[Request]]:
        """Check a call as a run is checked, before any weights are loaded."""
        judging = {key: value for key in _FOR_SEARCHES if (value := values.pop(key, None)) is not None}
        settings, now = validate(GenerationSettings, values), datetime.datetime.now()
        if not (texts and cells and all(isinstance(text, str) for text in texts)):
            raise ExperimentError("give one or more strategies, and one or more prompts as text")
        models, prompts = ModelSet(self._checkpoint, cells, settings, self._loader), []
        for prompt_id, text in enumerate(texts):
            prompts.append(prompt := self._prompt(prompt_id, text, cells, settings, prefill, now))
            for tokens in (prompt.tokens, *(prompt.others or {}).values()):
                models.check_fit(tokens, None, f"prompt {prompt_id}")
        (variant,) = expand(None, prefill)
        arm = Arm(models, variant.name, prompts)
        if searches_among(cells):
            arm = self._judged(arm, judging)
        elif judging:
            raise ExperimentError(f"no strategy is a search that could use {' and '.join(judging)}")
        return arm, all_requests(arm)

    def _judged(self, arm: Arm, values: dict[str, Any]) -> Arm:
        import pandas as pd

        from analysis.answers.grading import Grading
        from analysis.answers.readers import READERS
        from analysis.metrics.base.texts import Texts
        from analysis.metrics.catalogue import find_reward, find_utility
        from experiments.data.truth import Truth
        from experiments.measuring.judge import judge_of
        from experiments.measuring.score_files import Telling

        name, grader, reward = values.get("reward"), values.get("grader"), None
        if grader not in (None, *READERS):
            raise ExperimentError(f"grader must be one of {', '.join(READERS)}, not {grader!r}")
        metrics = load_plugins(self._plugins).metrics
        utilities = {name: find_utility(name, metrics) for name in metrics_as_utilities(arm.models.cells)}
        if name:
            metrics = load_plugins([name]).metrics if isinstance(name, type) else metrics
            reward = find_reward(getattr(name, "name", name), metrics)
            if {"answer", "reference"} & set(reward.reads):
                raise ExperimentError(f"the reward {name} needs right answers or references, which only a run has")
        arm = dataclasses.replace(arm, truths={prompt.prompt_id: Truth("") for prompt in arm.prompts})
        for metric in filter(None, [reward, *utilities.values()]):
            metric.check()
        blank = Texts(
            pd.DataFrame(), None, Grading(values.get("answer_pattern"), grader=grader), store=Telling(stderr())
        )
        return dataclasses.replace(arm, judge=judge_of(arm, True, reward, utilities, blank))
