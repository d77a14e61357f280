"""A loaded model for notebooks and one-off commands. Nothing is stored."""

import datetime
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from decoding import Grid, Strategy, parse
from decoding.notation import Strategies
from experiments.errors import ExperimentError
from experiments.generation.rows import RowMaker
from experiments.interactive.streaming import Fragment, stream_row
from experiments.models.model_set import Lineup
from experiments.planning.batches import Block
from experiments.planning.capacity import plan_or_refuse
from experiments.prompts.prompt import Prompt, frame
from experiments.settings.config_files import validate
from experiments.settings.generation import CallSettings
from experiments.settings.plugins import load_plugins
from experiments.settings.variants import expand
from lm import Checkpoint
from lm.model.parameters import resolve_dtype
from lm.model.transformer import Transformer

# These take a second to import, which a stream need not wait for.
if TYPE_CHECKING:
    import pandas as pd

    from experiments.interactive.inspection import Inspection


class _Call(NamedTuple):
    prompts: list[Prompt]
    cells: Grid
    settings: CallSettings
    blocks: list[Block]
    maker: RowMaker


class Model:
    """A Hub id or a folder. Its weights are loaded at the first use, and kept.

    The methods' `settings` are keys of a config: max_new_tokens, samples, seed, stop, batch_size, chat, system and
    chat_options. A prompt's id is its position, so the text is what a run gives for that record.
    """

    def __init__(
        self, name: str | Path, *, revision: str | None = None, dtype: str = "auto", plugins: Iterable[str | Path] = ()
    ) -> None:
        self._plugins = [plugins] if isinstance(plugins, str | Path) else list(plugins)
        self._dtype = resolve_dtype(dtype)
        self._checkpoint = Checkpoint(str(name), revision)
        self._loaded: dict[tuple[Any, ...], Transformer] = {}

    def generate(
        self, prompts: str | Iterable[str], strategies: Strategies, *, prefill: str = "", **settings: Any
    ) -> "pd.DataFrame":
        """Continue every prompt under every strategy. The columns are those of `generations/`, and `prompt`."""
        from experiments.storage.writer import generations_table

        texts = [prompts] if isinstance(prompts, str) else list(prompts)
        call = self._prepare(texts, self._parse(strategies), prefill, settings)
        rows = [row for batch in call.maker.batches(call.blocks) for row in batch]
        order = {cell.label: position for position, cell in enumerate(call.cells)}
        rows.sort(key=lambda row: (row["prompt_id"], order[row["strategy"]], row["sample"]))
        return generations_table(rows).to_pandas().assign(prompt=[texts[row["prompt_id"]] for row in rows])

    def stream(self, prompt: str, strategy: Strategies, *, prefill: str = "", **settings: Any) -> Iterator[Fragment]:
        """Yield one string for each token as it comes. Joined, they are the `text` that `generate` gives."""
        call = self._prepare([prompt], Grid([self.cell(strategy)]), prefill, settings)
        if call.settings.samples != 1:
            raise ExperimentError("a stream is one sample. Use another seed, or generate, for more")
        return stream_row(call.maker, call.prompts[0], call.cells[0])

    def inspect(self, prompt: str, strategy: Strategies, *, prefill: str = "", **settings: Any) -> "Inspection":
        """The next token's distribution, before the strategy's rules and after each one."""
        from experiments.interactive.inspection import Inspection

        if (cell := self.cell(strategy)).search:
            raise ExperimentError(f"inspect shows rules, and {cell.search.name} is a search method. Leave it out")
        (made,), *_, maker = self._prepare([prompt], Grid([cell]), prefill, settings | {"max_new_tokens": 1})
        return Inspection.of(made.tokens, cell, maker.decoder.first_stages(made.tokens, cell), maker.lineup.vocabulary)

    def cell(self, strategy: Strategies) -> Strategy:
        """Read a single strategy, which may use this model's plug-ins."""
        if len(cells := self._parse(strategy)) != 1:
            raise ExperimentError(f"this takes one strategy, and not a grid of {len(cells)}")
        return cells[0]

    def _parse(self, strategies: Strategies) -> Grid:
        return parse(strategies, load_plugins(self._plugins).rules)

    def _prepare(self, texts: Sequence[str], cells: Grid, prefill: str, values: dict[str, Any]) -> _Call:
        settings, now = validate(CallSettings, values), datetime.datetime.now()
        if not (texts and cells and all(isinstance(text, str) for text in texts)):
            raise ExperimentError("give one or more strategies, and one or more prompts as text")
        lineup, prompts = Lineup(self._checkpoint, cells, settings, self._dtype, "auto"), []
        for prompt_id, text in enumerate(texts):
            tokens = frame(self._checkpoint, settings, text, prefill, now) or self._checkpoint.start_ids
            lineup.check_fit(tokens, None, f"prompt {prompt_id}")
            prompts.append(Prompt(prompt_id, tokens, None))
        return _Call(
            prompts,
            cells,
            settings,
            plan_or_refuse(lineup, prompts, cells, settings),
            RowMaker(lineup, lineup.decoder(functools.partial(self._load, lineup)), expand(None, prefill)[0].name),
        )

    def _load(self, lineup: Lineup, checkpoint: Checkpoint) -> Transformer:
        if (key := (checkpoint.name, checkpoint.files.commit, lineup.placement)) not in self._loaded:
            self._loaded[key] = lineup.load(checkpoint)
        return self._loaded[key]
