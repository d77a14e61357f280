"""How large the check's work is on each kind of machine."""

from typing import NamedTuple

import numpy as np

TEMPERATURES, TOP_PS = [0.7, 0.8, 0.9, 1.0], [0.9, 0.95]
CELLS = len(TEMPERATURES) * len(TOP_PS)
GRID = f"temperature({TEMPERATURES}) | top_p({TOP_PS})"


class Size(NamedTuple):
    model: str
    """The one that is timed, by its name in `benchmarks.shapes`."""
    prompts: int
    prompt_tokens: int
    new_tokens: int
    unequal_prompts: int
    """For the grid whose rows end at unlike lengths."""
    compared_model: str
    """The one whose log-probabilities are compared with the CPU's. Its second layer has a window of 32 tokens."""
    compared_lengths: tuple[int, ...]


SIZES = {
    "large": Size("qwen3-8b", 8, 512, 256, 64, "two-layers", (600, 65, 1)),
    "small": Size("qwen3-0.6b", 4, 512, 256, 32, "two-layers", (600, 65, 1)),
    "tiny": Size("tiny", 2, 16, 16, 3, "tiny", (20, 1)),
}
_LEAST_BYTES_FOR_LARGE = 28e9


def size_for(platform: str, memory: int) -> str:
    if platform == "cpu":
        return "tiny"
    return "large" if memory >= _LEAST_BYTES_FOR_LARGE else "small"


def random_prompts(lengths: tuple[int, ...], vocab_size: int) -> list[list[int]]:
    generator = np.random.default_rng(0)
    return [generator.integers(vocab_size, size=length).tolist() for length in lengths]


def unequal(size: Size, vocab_size: int) -> tuple[list[list[int]], list[list[int]], int]:
    """Prompts, the length of each one's rows, and the cap. Lengths are log-normal, and the cap is high, as in chat."""
    generator, cap = np.random.default_rng(1), 4 * size.new_tokens
    lengths = generator.lognormal(np.log(size.prompt_tokens / 4), 0.5, size.unequal_prompts)
    replies = generator.lognormal(np.log(size.new_tokens / 2), 0.8, (size.unequal_prompts, CELLS))
    prompts = random_prompts(tuple(np.ceil(lengths).astype(int).tolist()), vocab_size)
    return prompts, np.ceil(replies).clip(1, cap).astype(int).tolist(), cap
