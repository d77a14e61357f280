"""What is timed, and what comes of it."""

import itertools
import json
import resource
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.shapes import word_tokenizer

Law = tuple[float, float] | None
"""A temperature and a top-p, or None for greedy."""

_GRID: list[Law] = list(itertools.product([0.7, 0.9, 1.0], [0.8, 0.9, 0.95]))
_REQUESTS = (
    "Answer yes or no: is {} a kind of food?",
    "Describe {} in one sentence.",
    "List three facts about {}.",
    "Write a long essay about {}.",
)
_TOPICS = ("bread", "the moon", "a violin", "chess")


class Workload(NamedTuple):
    prompts: int
    prompt_tokens: int | None
    """None for requests to a chat model."""
    new_tokens: int
    laws: list[Law]

    def config(self, model: str, source: str, dtype: str) -> dict[str, Any]:
        return {
            "model": model,
            "dtype": dtype,
            "data": {"source": source, "prompt_tokens": self.prompt_tokens, "limit": self.prompts},
            "chat": self.prompt_tokens is None,
            "max_new_tokens": self.new_tokens,
            "strategies": ["temperature({}) | top_p({})".format(*law) if law else "greedy" for law in self.laws],
        }


WORKLOADS = {
    "grid": Workload(32, 40, 128, _GRID),
    "long": Workload(8, 512, 64, _GRID),
    "greedy": Workload(64, 40, 128, [None]),
    "chat": Workload(16, None, 192, _GRID),
    "study": Workload(200, 40, 128, [None, (1.0, 0.95), (0.7, 0.9)]),
}


class Timing(NamedTuple):
    engine: str
    batch_size: int
    tokens: int
    seconds: float
    compile_seconds: float = 0.0  # NaN where it cannot be told from the rest
    peak_bytes: int = 0


def peak_memory(who: int = resource.RUSAGE_SELF) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def write_documents(workload: Workload, texts: list[str], path: Path) -> str:
    """Long prompts are several documents in a row."""
    if workload.prompt_tokens is None:
        texts = [request.format(topic) for topic in _TOPICS for request in _REQUESTS]
    elif workload.prompt_tokens > 100:
        texts = ["\n\n".join(texts[start : start + 4]) for start in range(0, len(texts), 4)]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
    return str(path)


def write_random_model(folder: Path, layers: int, heads: int) -> list[str]:
    """Write a GPT-2 with random weights and a word for each token, and return documents of those words."""
    import transformers

    config = transformers.GPT2Config(n_layer=layers, n_head=heads, n_embd=64 * heads)
    transformers.set_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    words = [f"w{token}" for token in range(config.vocab_size)]
    backend = word_tokenizer(config.vocab_size)
    special = dict.fromkeys(("bos_token", "eos_token", "unk_token"), words[-1])
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(folder)
    return [" ".join(document) for document in np.random.default_rng(0).choice(words[:-1], (400, 240))]
