"""Carries out planned work, and turns its results into the rows of `generations/`."""

import dataclasses
import functools
import typing
from collections.abc import Iterator, Sequence
from typing import Any

import lm
from analysis.texts import HUMAN
from decoding import Generation
from decoding.engine import Decoder
from decoding.prompts import Prompts
from experiments.lineup import Lineup
from experiments.planner import Block, cost
from experiments.progress import Advance
from experiments.prompts import Prompt
from lm.transformer import Transformer

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class RowMaker:
    lineup: Lineup
    decoder: Decoder
    variant: str

    def humans(self, prompts: Sequence[Prompt]) -> list[Row]:
        """Score the human continuations. They have no finish reason and no sampler's trace, and no stop cuts them."""
        continuations = [prompt.human or [] for prompt in prompts]
        model = typing.cast(Transformer, self.decoder.model)
        scored = lm.score(model, [prompt.tokens for prompt in prompts], continuations)
        return [
            {**self._row(prompt, HUMAN, 0, tokens), "tokens": tokens, **scores._asdict()}
            for prompt, tokens, scores in zip(prompts, continuations, scored, strict=True)
        ]

    def batches(self, block: Block, advance: Advance = lambda *_: None) -> Iterator[list[Row]]:
        """Prefill a block's prompts, and yield the rows of each of its batches. Work counts at its `cost`."""
        by_id = {prompt.prompt_id: prompt for prompt in block.prompts}
        prompts = Prompts({key: prompt.tokens for key, prompt in by_id.items()}, block.shape)
        for copies in block.batches:
            weighted = functools.partial(lambda each, tokens, work: advance(tokens, each * work), cost(copies[:1]))
            yield [self.row(by_id[done.prompt_id], done) for done in self.decoder.decode(prompts, copies, weighted)]

    def row(self, prompt: Prompt, generation: Generation) -> Row:
        shown = generation.tokens[:-1] if generation.finish_reason == "eos" else generation.tokens
        row = vars(generation) | self._row(prompt, generation.strategy.label, generation.sample, shown.tolist())
        row["text"] = self.lineup.stops.cut(row["text"])
        if generation.accepted is not None:
            row["accepted"] = [None if verdict < 0 else bool(verdict) for verdict in generation.accepted]
        return row

    def _row(self, prompt: Prompt, strategy: str, sample: int, shown: list[int]) -> Row:
        return {
            "model": self.lineup.checkpoint.name,
            "variant": self.variant,
            "strategy": strategy,
            "prompt_id": prompt.prompt_id,
            "sample": sample,
            "prompt_tokens": prompt.tokens,
            "text": self.lineup.checkpoint.tokenizer.decode(shown, after=prompt.tokens),
        }
