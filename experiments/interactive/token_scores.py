"""Given text, token by token: what the model makes of it, and what a strategy's rules would have left of it."""

from collections.abc import Sequence

import pandas as pd

from analysis.text.token_stream import split_by_token
from decoding.engine.forcing import force
from decoding.strategies import chain
from experiments.errors import ExperimentError
from experiments.models.model_set import ModelSet
from experiments.planning.capacity import refuse_oversized, require_context, scoring_peak
from lm.scoring import logits_along

COLUMNS = ["prompt_id", "position", "token", "piece", "logprob", "rank", "entropy"]
UNDER_RULES = ["strategy", "sampler_logprob", "kept_size", "kept_mass"]


def score_tokens(models: ModelSet, prompts: Sequence[list[int]], texts: Sequence[list[int]]) -> pd.DataFrame:
    """One row for each cell of `models` and each token of `texts`."""
    checkpoint, tokenizer = models.checkpoint, models.checkpoint.tokenizer
    for number, (prompt, ids) in enumerate(zip(prompts, texts, strict=True)):
        if not prompt:
            raise ExperimentError(f"an empty prompt needs a start token, and {checkpoint.name} names none")
        require_context(checkpoint, len(prompt) + len(ids), f"text {number}")
    longest = max(len(prompt) + len(ids) for prompt, ids in zip(prompts, texts, strict=True))
    refuse_oversized([scoring_peak(checkpoint.name, models.footprints[checkpoint.name], longest)])
    (model,) = models.loader.load([checkpoint])

    frames, seed = [], models.settings.seed
    chains = {cell.label: chain.bind(cell.rules, models.vocabulary) for cell in models.cells}
    for prompt_id, (prompt, ids) in enumerate(zip(prompts, texts, strict=True)):
        if not ids:
            continue
        pieces = split_by_token(tokenizer.decode(ids, after=prompt), tokenizer.backend, prompt, ids)
        for label, rules in chains.items():
            logits = logits_along(model, prompt, ids)
            draws, rank = force(rules, logits, prompt, ids, seed=seed, prompt_id=prompt_id, eos_ids=checkpoint.eos_ids)
            keys = {"prompt_id": prompt_id, "strategy": label, "position": range(len(ids))}
            frames.append(pd.DataFrame({**keys, **vars(draws), "piece": pieces, "rank": rank}))
    columns = [*COLUMNS, *UNDER_RULES]
    return pd.concat(frames, ignore_index=True)[columns] if frames else pd.DataFrame(columns=columns)
