"""The data of the sample browser: the first prompts' continuations, token by token."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import tokenizers

from analysis.errors import AnalysisError
from analysis.keys import CELL, KEY
from analysis.metrics.repetition import final_loop
from analysis.runs.folder import read_generations, read_parquet, tokenizer_file
from analysis.runs.results import Results, Run
from analysis.text.plain_text import printable

_MOST_PROMPTS = 50
_MOST_SAMPLES = 3
_MOST_BYTES = 5_000_000
_CONTEXT = 4  # tokens that decide how the next one is spelled


def browser_data(results: Results) -> dict[str, Any]:
    """As many whole prompts as fit the page's budget, and at least one."""
    cells = results.cells[KEY].assign(cell=range(len(results.cells)))
    rows = pd.concat(
        _first_rows(run, cells[cells["run"] == run.name]) for run in results.runs if run.name in set(cells["run"])
    )
    folders = {run.name: run for run in results.runs}
    spellers = functools.cache(lambda run, model: _tokenizer(folders[run], model))
    prompts: list[dict[str, Any]] = []
    size = 0
    for prompt_id, own in rows.sort_values(["cell", "sample"]).groupby("prompt_id"):
        wordings = list(own["prompt"].unique())
        texts = [
            _text(row, spellers(row.run, row.model)) | {"prompt": wordings.index(row.prompt)}
            for row in own.itertuples()
        ]
        entry: dict[str, Any] = {"id": str(prompt_id), "wordings": list(map(printable, wordings)), "texts": texts}
        entry["answer"] = next(map(printable, own["answer"].dropna()), None)
        if (size := size + len(script_json(entry).encode())) > _MOST_BYTES and prompts:
            break
        prompts.append(entry)
    return {"cells": [printable(results.label(cell)) for cell in cells.to_dict("records")], "prompts": prompts}


def script_json(value: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")


def _first_rows(run: Run, cells: pd.DataFrame) -> pd.DataFrame:
    prompts = read_parquet(run.folder / "prompts.parquet", [*CELL[:2], "prompt_id", "prompt", "answer"]).to_pandas()
    keys = read_generations(run.folder, [*CELL, "prompt_id"], sample=[0]).merge(cells).merge(prompts)
    ids = sorted(set(keys["prompt_id"]))[:_MOST_PROMPTS]
    samples = range(min(_MOST_SAMPLES, run.manifest["measuring"].get("samples", _MOST_SAMPLES)))
    return read_generations(run.folder, prompt_id=ids, sample=samples).merge(cells).merge(prompts)


def _tokenizer(run: Run, model: str) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_buffer((path := tokenizer_file(run.folder, model)).read_bytes())
    except Exception as error:  # tokenizers raises nothing more specific
        raise AnalysisError(f"{path} is missing or damaged ({error}). Run again, which makes it anew") from None


def _text(row: Any, tokenizer: tokenizers.Tokenizer) -> dict[str, Any]:
    ending = row.finish_reason if isinstance(row.finish_reason, str) else None
    shown = row.tokens[: len(row.tokens) - (ending == "eos")]
    traces = {"logprobs": row.logprobs, "entropy": row.entropy, "kept": row.kept_size}
    return {
        "cell": row.cell,
        "sample": row.sample,
        "ending": ending,
        "pieces": list(map(printable, _pieces(row.text, row.prompt_tokens.tolist(), shown.tolist(), tokenizer))),
        "loop": final_loop(shown),
        **{
            name: [float(f"{x:.3g}") if name != "kept" else x for x in own.tolist()]
            for name, own in traces.items()
            if own is not None
        },
    }


def _pieces(text: str, prompt: list[int], tokens: list[int], tokenizer: tokenizers.Tokenizer) -> Iterator[str]:
    """Cut `text` into a piece for each token. A character that several tokens spell goes to the first of them."""
    context = prompt[-_CONTEXT:]
    ids = context + tokens
    windows = [ids[max(0, end - _CONTEXT) : end + more] for end in range(len(context), len(ids)) for more in (0, 1)]
    lengths = np.reshape([len(own) for own in tokenizer.decode_batch(windows, skip_special_tokens=False)], (-1, 2))
    ends = np.minimum.accumulate(np.cumsum(lengths[:, 1] - lengths[:, 0])[::-1])[::-1].clip(0).tolist()
    # The last piece takes the rest, so the pieces always add up to the stored text.
    return (text[start:end] for start, end, _ in zip([0, *ends], [*ends[:-1], None], tokens, strict=False))
