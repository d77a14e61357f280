"""Carries out planned work, and turns its results into the rows of `generations/`."""

from collections.abc import Iterator, Sequence
from typing import Any

import lm
from analysis.texts import HUMAN
from decoding import engine
from experiments.config import Config
from experiments.planner import Block
from experiments.progress import Advance
from experiments.prompts import Prompt
from experiments.study import Arm
from lm.transformer import Transformer

Row = dict[str, Any]


def human_rows(arm: Arm, model: Transformer, prompts: Sequence[Prompt]) -> list[Row]:
    """Score the human continuations. They have no finish reason and no sampler's trace."""
    continuations = [prompt.human or [] for prompt in prompts]
    scored = lm.score(model, [prompt.tokens for prompt in prompts], continuations)
    return [
        {**_row(arm, prompt, HUMAN, 0, tokens), "tokens": tokens, **scores._asdict()}
        for prompt, tokens, scores in zip(prompts, continuations, scored, strict=True)
    ]


def generated_rows(config: Config, arm: Arm, model: Transformer, block: Block, advance: Advance) -> Iterator[list[Row]]:
    """Prefill a block's prompts, and yield the rows of each of its batches."""
    prompts = {prompt.prompt_id: prompt for prompt in block.prompts}
    prefilled = engine.prefill(model, {key: prompt.tokens for key, prompt in prompts.items()}, block.shape)
    for copies in block.batches:
        generations = engine.decode(
            model,
            prefilled,
            copies,
            max_new_tokens=config.max_new_tokens,
            seed=config.seed,
            eos_ids=arm.checkpoint.eos_ids,
            progress=advance,
        )
        yield [_generated_row(arm, prompts[generation.prompt_id], generation) for generation in generations]


def _generated_row(arm: Arm, prompt: Prompt, generation: engine.Generation) -> Row:
    shown = generation.tokens[:-1] if generation.finish_reason == "eos" else generation.tokens
    return vars(generation) | _row(arm, prompt, generation.strategy.label, generation.sample, shown.tolist())


def _row(arm: Arm, prompt: Prompt, strategy: str, sample: int, shown: list[int]) -> Row:
    return {
        **arm.key,
        "strategy": strategy,
        "prompt_id": prompt.prompt_id,
        "sample": sample,
        "prompt_tokens": prompt.tokens,
        "text": arm.checkpoint.tokenizer.decode(shown, after=prompt.tokens),
    }
