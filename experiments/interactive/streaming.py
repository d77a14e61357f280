"""Turns one row in progress into pieces of text that never need to be taken back."""

from collections.abc import Iterator

from decoding import Strategy
from decoding.engine.generation import Copy
from decoding.engine.prompts import Prompts
from experiments.generation.rows import RowMaker
from experiments.prompts.prompt import Prompt


class Fragment(str):
    """The text that a token made certain. It is empty for part of a character, or of a possible stop string."""

    token: int
    logprob: float
    """The model's own."""


def stream_row(maker: RowMaker, prompt: Prompt, strategy: Strategy) -> Iterator[Fragment]:
    """Under beam search no token is certain before the last, so the fragments all come at the end."""
    tokenizer, stops = maker.lineup.checkpoint.tokenizer, maker.lineup.stops
    tokens = characters = 0
    for view in maker.decoder.segments(Prompts({prompt.prompt_id: prompt.tokens}), [Copy(strategy, 0)], steps=1):
        (row,) = view.generations()
        while tokens < len(row.tokens):
            tokens += 1
            if row.finish_reason and tokens == len(row.tokens):
                text = maker.row(prompt, row)["text"]
            else:
                text = stops.certain(tokenizer.decode_certain(row.tokens[:tokens].tolist(), after=prompt.tokens))
            fragment = Fragment(text[characters:])
            fragment.token, fragment.logprob = int(row.tokens[tokens - 1]), float(row.logprobs[tokens - 1])
            characters += len(fragment)
            yield fragment
