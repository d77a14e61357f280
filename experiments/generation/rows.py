"""Makes the rows of `generations/`: decoded continuations, and scored human ones."""

import dataclasses
import typing
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import lm
from analysis.answers.spans import thought_length
from analysis.keys import HUMAN
from decoding import Generation
from decoding.rules.constraints import matches
from decoding.rules.history import fewest_tokens
from experiments.generation.batch_decoder import BatchDecoder
from experiments.planning.batches import Block
from experiments.planning.memory import batch_bytes
from experiments.progress import Advance
from experiments.prompts.arm import Arm
from experiments.prompts.prompt import Prompt
from lm.model.transformer import Transformer

Row = dict[str, Any]


class RowGenerator:
    """Making one loads the arm's weights."""

    def __init__(self, arm: Arm) -> None:
        # A CPU decodes the two halves of a batch side by side, each over a pool of its own.
        self.arm, self.decoder = arm, dataclasses.replace(arm.models.decoder(), pool_bytes=batch_bytes(arm.models) // 2)

    def humans(self, prompts: Sequence[Prompt]) -> list[Row]:
        """Score the human continuations. They have no finish reason and no sampler's trace, and no stop cuts them."""
        continuations = [prompt.human or [] for prompt in prompts]
        model = typing.cast(Transformer, self.decoder.model)
        scored = lm.score(model, [prompt.tokens for prompt in prompts], continuations)
        return [
            {**self._row(prompt, HUMAN, 0, tokens), "tokens": tokens, **scores._asdict()}
            for prompt, tokens, scores in zip(prompts, continuations, scored, strict=True)
        ]

    def batches(
        self, blocks: Iterable[Block], advance: Advance = lambda *_: None, warn: Callable[[str], None] = warnings.warn
    ) -> Iterator[Iterator[Row]]:
        """Decode each batch. Its rows are detokenized only as they are read, which another thread may do."""
        decoder = BatchDecoder(self.decoder, warn)
        for block in blocks:
            for done in decoder.batches(block, advance):
                yield self._rows(block, done)

    def _rows(self, block: Block, generations: Sequence[Generation]) -> Iterator[Row]:
        by_id = {prompt.prompt_id: prompt for prompt in block.prompts}
        return (self.row(by_id[generation.prompt_id], generation) for generation in generations)

    def row(self, prompt: Prompt, generation: Generation) -> Row:
        shown = generation.tokens[:-1] if generation.finish_reason == "eos" else generation.tokens
        row = vars(generation) | self._row(prompt, generation.strategy.label, generation.sample, shown.tolist())
        passed = shown[: fewest_tokens(generation.strategy.rules)].tolist()
        row["text"] = self.arm.models.stops.cut(prompt.tokens, row["text"], passed)
        if matches(generation.strategy.rules, "") is not None:
            thought = thought_length(row["text"], self.arm.checkpoint.tokenizer.decode(prompt.tokens))
            row["matched"] = matches(generation.strategy.rules, row["text"], thought)
        row["other_tokens"] = prompt.other_under(generation.strategy.rules)
        if generation.accepted is not None:
            row["accepted"] = [None if verdict < 0 else bool(verdict) for verdict in generation.accepted]
        return row

    def _row(self, prompt: Prompt, strategy: str, sample: int, shown: list[int]) -> Row:
        return {
            **self.arm.key,
            "strategy": strategy,
            "prompt_id": prompt.prompt_id,
            "sample": sample,
            "prompt_tokens": prompt.tokens,
            "text": self.arm.checkpoint.tokenizer.decode(shown, after=prompt.tokens),
        }
