"""The data behind the page's texts.

Every text has its marks there, so that the filters cover all prompts. The texts themselves are there for as many of the
first prompts as fit, and the first few of those token by token.
"""

import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

from analysis.answers.grader import NO_ANSWER, RIGHT, TIMED_OUT, WRONG
from analysis.answers.readers import as_texts
from analysis.figures.palette import Palette
from analysis.keys import ARM, CELL, HUMAN, KEY, ROW
from analysis.metrics.base.texts import without_eos
from analysis.reporting.featured import featured
from analysis.runs.results import Results, Run
from analysis.runs.tasks import ByTask
from analysis.text.loops import loops_in
from analysis.text.plain_text import printable
from analysis.text.token_stream import split_by_token

# Bytes of the page, which its collections of prompts share.
_FOR_MARKS, _FOR_PROMPTS, _FOR_TOKENS, _FOR_TEXTS = 1_500_000, 3_000_000, 3_000_000, 9_000_000
_PROMPTS_BY_TOKEN = 50
_LEAST_BYTES_OF_A_TOKEN = 2
# A text's marks are one character: this, plus 1 for a loop, 2 if it is cut off, and its verdict. samples.js reads them.
_UNMARKED, _ABSENT = ord("A"), ord(".")
_VERDICTS = {RIGHT: 4, WRONG: 8, NO_ANSWER: 12, TIMED_OUT: 16}
_BESIDE_A_TEXT = ("given_answer", "written_answer", "program", "error", "error_message", "made_up")

Verdicts = Mapping[Path, pd.DataFrame]
"""By the folder of a run, its `Measurements.texts`."""


class Browsed(NamedTuple):
    script: str
    notes: list[str]
    """Which texts the page has."""


def browsed(tasks: ByTask, palette: Palette, verdicts: Verdicts) -> Browsed | None:
    parts = [
        (task, results, runs) for task, results in tasks.items() if has_text(results) for runs in _by_prompts(results)
    ]
    collections, notes = [], []
    for task, results, runs in parts:
        whose = [results.name(run.name) for run in runs] if len(results.runs) > 1 else []
        name = ": ".join(filter(None, [results.name(task), ", ".join(whose)]))
        collection = _Collection(results, runs, verdicts, 1 / len(parts))
        collections.append({"name": printable(name), **collection.data(palette)})
        notes.append(f"{name}: {collection.note()}" if len(parts) > 1 else collection.note())
    return Browsed(_script_json(collections), notes) if collections else None


def has_text(results: Results) -> bool:
    """A task whose metrics force given text through the rules generates none."""
    return bool(results.estimates["reach"].any()) or any(not run.folder.rows([]).empty for run in results.runs)


def _by_prompts(results: Results) -> list[list[Run]]:
    """The runs that have texts to show, together where an id means the same prompt with the same answer."""
    groups: list[tuple[dict[int, str], list[Run]]] = []
    for run in (run for run in results.runs if run.name in set(results.cells["run"])):
        firsts = run.folder.prompts().drop_duplicates("prompt_id")
        own = {row["prompt_id"]: repr((row["prompt"], row["answer"])) for row in firsts.to_dict("records")}
        alike = (
            runs for seen, runs in groups if (both := seen.keys() & own.keys()) and all(seen[n] == own[n] for n in both)
        )
        if (runs := next(alike, None)) is None:
            groups.append((own, runs := []))
        runs.append(run)
    return [runs for _, runs in groups]


class _Collection:
    """The texts of one set of prompts. A *slot* is a cell and a sample, and `share` is its part of the page."""

    def __init__(self, results: Results, runs: Sequence[Run], verdicts: Verdicts, share: float) -> None:
        self._results, self._runs, self._verdicts, self._share = results, runs, verdicts, share
        cells = results.cells[results.cells["run"].isin([run.name for run in runs])]
        self._cells = cells[KEY].assign(cell=range(len(cells)), arm=cells.groupby(["run", *ARM], sort=False).ngroup())
        self._stored_as = self._cells.assign(strategy=list(map(results.setting, cells.to_dict("records"))))
        rows = self._rows(["tokens", "finish_reason", "text"])
        self._total, self._all_prompts = len(rows), rows["prompt_id"].nunique()
        self._samples = max(1, int(share * _FOR_MARKS) // (self._all_prompts * len(cells)))
        self._has_more_samples = bool((rows["sample"] >= self._samples).any())
        rows = rows[rows["sample"] < self._samples]
        self._slots = rows[["cell", "sample"]].drop_duplicates().sort_values(["cell", "sample"], ignore_index=True)
        self._prompts = self._described_prompts(sorted(rows["prompt_id"].unique()))
        rows = rows[rows["prompt_id"].isin(list(self._prompts))]
        self._add_marks(rows)
        self._shown = self._by_token = 0
        self._add_texts(rows.assign(size=rows["tokens"].map(len) + 10).groupby("prompt_id")["size"].sum())

    def data(self, palette: Palette) -> dict[str, Any]:
        ranked = list(featured(self._results)[KEY].merge(self._cells)["cell"])
        chosen = {*ranked[:2], *ranked[-1:]} or {0, 1, 2}
        cells = [
            {
                "label": printable(self._results.brief_label(cell)),
                "colour": None if cell["strategy"] == HUMAN else palette.colour(cell["strategy"]),
                "arm": cell["arm"],
                "chosen": cell["cell"] in chosen,
            }
            for cell in self._cells.to_dict("records")
        ]
        return {"cells": cells, "slots": self._slots.to_numpy().tolist(), "prompts": list(self._prompts.values())}

    def note(self) -> str:
        if self._shown == self._total:
            said = f"All {self._total:,} texts are here."
        else:
            whole = [prompt["id"] for prompt in self._prompts.values() if "texts" in prompt]
            said = f"{self._shown:,} of the {self._total:,} texts are here: those of the first {len(whole):,} prompts"
            said += f", up to prompt {whole[-1]}" if whole else ""
            said += f", and of each its first {self._samples} samples." if self._has_more_samples else "."
            covered = "all" if len(self._prompts) == self._all_prompts else "the first"
            said += f" The others were left out, and are in generations/. The filters cover {covered} "
            said += f"{len(self._prompts):,} prompts, and the search those prompts and the texts that are here."
        if self._by_token < len(self._prompts):
            said += f" The first {self._by_token:,} prompts' texts are shown token by token."
        return said

    def _rows(self, columns: Sequence[str] | None, **among: Sequence[Any]) -> pd.DataFrame:
        parts = []
        for run in self._runs:
            rows = run.folder.rows(columns, None, **among).merge(
                self._stored_as[self._stored_as["run"] == run.name], on=CELL
            )
            graded = self._verdicts[run.folder.path].reindex(columns=[*ROW, "verdict", *_BESIDE_A_TEXT])
            parts.append(rows.merge(graded, how="left", on=ROW))
        return pd.concat(parts, ignore_index=True)

    def _described_prompts(self, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
        """Each with its wordings, and which one each model and variant has. Long ones lose their start."""
        arms = self._cells.drop_duplicates("arm")[["run", *ARM, "arm"]]
        rows = pd.concat(run.folder.prompts().assign(run=run.name, grader=_grader(run)) for run in self._runs).merge(
            arms
        )
        budget = int(self._share * _FOR_PROMPTS)
        longest = max(200, budget // len(rows.drop_duplicates(["prompt_id", "prompt"])) - 100)
        prompts: dict[int, dict[str, Any]] = {}
        for row in rows[rows["prompt_id"].isin(ids)].sort_values("prompt_id", kind="stable").to_dict("records"):
            if row["prompt_id"] not in prompts and budget < 0:
                break
            name = row["given_id"] if isinstance(row["given_id"], str) else str(row["prompt_id"])
            prompt = prompts.setdefault(
                row["prompt_id"], {"id": printable(name), "wordings": [], "of": [0] * len(arms)}
            )
            if (wording := _wording(row, longest)) not in prompt["wordings"]:
                prompt["wordings"].append(wording)
                budget -= _size(wording) + 50 + 2 * len(arms) * (len(prompt["wordings"]) == 1)
            prompt["of"][row["arm"]] = prompt["wordings"].index(wording)
        return prompts

    def _add_marks(self, rows: pd.DataFrame) -> None:
        loops = [len(spans) > 0 for spans in loops_in(rows["text"])]
        codes = (
            _UNMARKED
            + np.array(loops)
            + 2 * (rows["finish_reason"] == "length")
            + rows["verdict"].map(_VERDICTS).fillna(0)
        )
        marks = np.full((len(self._prompts), len(self._slots)), _ABSENT, np.uint8)
        marks[pd.Index(list(self._prompts)).get_indexer(pd.Index(rows["prompt_id"])), self._slot_of(rows)] = codes
        for prompt, of_prompt in zip(self._prompts.values(), marks, strict=True):
            prompt["marks"] = of_prompt.tobytes().decode()

    def _add_texts(self, tokens: "pd.Series[int]") -> None:
        """`tokens` are those of each prompt. Only the prompts that may fit are read."""
        folders = {run.name: run.folder for run in self._runs}
        tokenizer_of = functools.cache(lambda run, model: folders[run].tokenizer(model))
        detailed = functools.partial(_by_token, tokenizer_of=tokenizer_of)
        self._by_token = self._fill(tokens[:_PROMPTS_BY_TOKEN], None, detailed, _FOR_TOKENS)
        self._fill(tokens[self._by_token :], ["text", "finish_reason"], _plain, _FOR_TEXTS)

    def _fill(
        self, tokens: "pd.Series[int]", columns: list[str] | None, describe: Callable[[Any], Any], budget: float
    ) -> int:
        """Give prompts their texts while there is room. Return how many got them."""
        budget, count = budget * self._share, 0
        if not (ids := list(tokens.index[tokens.cumsum() * _LEAST_BYTES_OF_A_TOKEN <= budget])):
            return 0
        rows = self._rows(columns, prompt_id=ids)
        rows = rows[rows["sample"] < self._samples]
        for _, of_prompt in rows.assign(slot=self._slot_of(rows)).groupby("prompt_id"):
            texts = {row.slot: describe(row) for row in of_prompt.itertuples()}
            if (budget := budget - _size(texts)) < 0:
                break
            self._prompts[of_prompt["prompt_id"].iloc[0]]["texts"] = texts
            self._shown, count = self._shown + len(texts), count + 1
        return count

    def _slot_of(self, rows: pd.DataFrame) -> np.ndarray:
        return pd.MultiIndex.from_frame(self._slots).get_indexer(pd.MultiIndex.from_frame(rows[["cell", "sample"]]))


def _grader(run: Run) -> str | None:
    return run.manifest["measuring"].get("grader")


def _wording(row: Mapping[Any, Any], longest: int) -> dict[str, Any]:
    text = row["prompt"] if len(row["prompt"]) <= longest else f"[…] {row['prompt'][-longest:]}"
    wording: dict[str, Any] = {"text": printable(text)}
    if isinstance(answer := row["answer"], str | np.ndarray):
        said = printable(" or ".join(as_texts(answer)) or str(answer))
        is_long = len(said) > longest
        wording |= {"tests": said[:longest].strip() + " […]" * is_long} if row["grader"] == "code" else {"answer": said}
    for name in ("choices", "reference"):
        if isinstance(row[name], np.ndarray):
            wording[name] = list(map(printable, row[name]))
    return wording


def _plain(row: Any) -> dict[str, Any]:
    """A text with loops comes in `parts`, of which every second is one."""
    text: dict[str, Any] = {"text": printable(row.text), "tokens": len(without_eos(row.tokens, row.finish_reason))}
    if len(spans := loops_in([row.text])[0]):
        text["parts"] = [printable(row.text[a:b]) for a, b in itertools.pairwise([0, *spans.ravel(), len(row.text)])]
        del text["text"]
    return text | {name: printable(value) for name in _BESIDE_A_TEXT if isinstance(value := getattr(row, name), str)}


def _by_token(row: Any, tokenizer_of: Callable[[str, str], Tokenizer]) -> dict[str, Any]:
    shown, text = without_eos(row.tokens, row.finish_reason), _plain(row)
    pieces = split_by_token(row.text, tokenizer_of(row.run, row.model), row.prompt_tokens.tolist(), shown.tolist())
    text.pop("text", None)
    spans = loops_in([row.text])[0] if text.pop("parts", None) else np.zeros((0, 2))
    loops = np.searchsorted(np.cumsum(list(map(len, pieces))), spans, "right").tolist()
    text |= {"pieces": list(map(printable, pieces)), "loops": loops}
    for name in ("logprobs", "entropy"):
        if (values := getattr(row, name)) is not None:
            text[name] = [float(f"{value:.3g}") for value in values.tolist()]
    if row.kept_size is not None:
        text["kept"] = row.kept_size.tolist()
    return text


def _size(value: Any) -> int:
    return len(_script_json(value).encode())


def _script_json(value: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
