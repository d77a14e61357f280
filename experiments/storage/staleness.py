"""Finds the cells whose stored rows the present config would not give, and says how to make them anew."""

import collections
import shlex
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.keys import HUMAN, CellKey
from analysis.runs.schema import Manifest
from experiments.errors import ExperimentError
from experiments.generation.rows import Row
from experiments.prompts.arm import Arm
from experiments.storage import revisions
from experiments.storage.recipes import Recipe, changed, differences, stored_recipe
from experiments.storage.writer import RunWriter

_MOST_NAMED = 8
_WORDING = ("chat", "system", "chat_options", "few_shot")


def cell_labels(arms: Sequence[Arm]) -> dict[CellKey, str]:
    """As in a table: the strategy, after the model and the variant where a study has several."""
    cells, tag = [cell for arm in arms for cell in arm.cell_keys], arms[0].tag
    shown = [part for part in (0, 1) if len({cell[part] for cell in cells}) > 1]
    return {cell: tag + ", ".join(cell[part] for part in (*shown, 2)) for cell in cells}


def cells_to_redo(arms: Sequence[Arm], patterns: Sequence[str]) -> set[CellKey]:
    return {cell for cell, label in cell_labels(arms).items() if any(pattern in label for pattern in patterns)}


def refuse_unmatched(patterns: Sequence[str], labels: Sequence[str]) -> None:
    if unmatched := [pattern for pattern in patterns if not any(pattern in label for label in labels)]:
        raise ExperimentError(f"--redo: no cell's label holds {unmatched[0]!r}. They are {_listed(labels)}")


def refuse_stale(
    folder: RunWriter,
    new: Manifest,
    arms: Sequence[Arm],
    recipes: Mapping[CellKey, Recipe],
    redone: Collection[CellKey],
) -> None:
    """Raise if a cell of the study that is not being `redone` has rows that the manifest `new` would not give."""
    if (old := folder.previous_manifest()) is None:
        return
    by_reason: dict[str, list[CellKey]] = collections.defaultdict(list)
    valid = []
    for arm in arms:
        among = {"model": [arm.checkpoint.name], "variant": [arm.variant]}
        rows = folder.generations(["strategy", "prompt_id", "prompt_tokens", "other_tokens", "reward_calls"], **among)
        humans = folder.generations(["prompt_id", "tokens"], **among, strategy=[HUMAN])
        rewarded = rows[rows["reward_calls"] > 0]
        for label, of_cell in rows.drop_duplicates(["strategy", "prompt_id"]).groupby("strategy", sort=False):
            cell = arm.checkpoint.name, arm.variant, str(label)
            if cell not in recipes or cell in redone:
                continue
            judged = rewarded["prompt_id"][rewarded["strategy"] == label]
            reasons = list(differences(cell[0], stored_recipe(old, cell), recipes[cell], len(judged) > 0))
            change = _changed_prompt(arm, of_cell, new["data"]["limit"]) or _changed_other_context(arm, of_cell)
            for revision in sorted(revisions.REVISIONS.keys() & recipes[cell].keys() - stored_recipe(old, cell).keys()):
                strategy = next(strategy for strategy in arm.models.cells if strategy.label == label)
                texts = folder.generations(revisions.COLUMNS, **among, strategy=[cell[2]])
                change = change or revisions.outdated_by(revision, arm, strategy, texts)
            if len(judged) and recipes[cell].get("reward", {}).get("sees_truth"):
                change = change or _changed_truth(folder, arm, set(judged))
            if label == HUMAN:
                change = change or _changed_continuation(arm, humans)
            if change and not reasons:
                reasons = ["; ".join([f"{arm}: {change}", *_likely_causes(old, new)])]
            for reason in reasons:
                by_reason[reason].append(cell)
            if not reasons:
                valid.append(cell)
    if by_reason:
        raise ExperimentError(_refusal(folder, by_reason, valid, cell_labels(arms), arms[0].tag))


def refuse_losses(folder: RunWriter, rows: Sequence[Row]) -> None:
    """A folder of given texts may grow, but no text that it holds is replaced or dropped."""
    columns = ["strategy", "prompt_id", "sample", "text"]
    given = {tuple(row[column] for column in columns) for row in rows}
    if lost := [row for row in folder.generations(columns).itertuples(index=False) if row not in given]:
        raise ExperimentError(
            f"{folder.path} holds a text of {lost[0].strategy!r} for prompt {lost[0].prompt_id} that these files do "
            "not give. Choose another --out"
        )


def _changed_prompt(arm: Arm, rows: pd.DataFrame, limit: int | None) -> str | None:
    """Each stored row's record must give the prompt that it gave, unless `limit` or the offset leaves it unread."""
    prompts = {prompt.prompt_id: prompt.tokens for prompt in arm.prompts}
    for record, tokens in rows.sort_values("prompt_id")[["prompt_id", "prompt_tokens"]].to_numpy():
        if record not in prompts:
            if record in arm.dropped or (len(prompts) != limit and record not in arm.passed_over):
                return f"record {record} no longer gives a prompt"
        elif tokens.tolist() != prompts[record]:
            return f"the prompt of record {record} has changed"
    return None


def _changed_other_context(arm: Arm, rows: pd.DataFrame) -> str | None:
    if (rows := rows.dropna(subset="other_tokens")).empty:
        return None
    (rules,) = (cell.rules for cell in arm.models.cells if cell.label == rows["strategy"].iloc[0])
    others = {prompt.prompt_id: prompt.other_under(rules) for prompt in arm.prompts}
    for record, tokens in rows.sort_values("prompt_id")[["prompt_id", "other_tokens"]].to_numpy():
        if record in others and tokens.tolist() != others[record]:
            return f"the other context of record {record} has changed"
    return None


def _changed_truth(folder: RunWriter, arm: Arm, records: Collection[int]) -> str | None:
    """A reward may have read the right answer or the references."""
    for row in folder.prompts().merge(pd.DataFrame([arm.key])).to_dict("records"):
        if row["prompt_id"] in records and (truth := arm.truths.get(row["prompt_id"])):
            for column in ("answer", "reference"):
                old, new = (np.ravel(side[column]).tolist() for side in (row, truth.for_metrics))
                if pd.notna([*old, *new]).all() and old != new:
                    return f"the {column} of record {row['prompt_id']} has changed, and the reward may have read it"
    return None


def _changed_continuation(arm: Arm, rows: pd.DataFrame) -> str | None:
    """Up to the present cap, a stored human text must be how the document goes on."""
    humans = {prompt.prompt_id: prompt.human or [] for prompt in arm.prompts}
    for record, tokens in rows.sort_values("prompt_id").to_numpy():
        stored = tokens[: arm.models.settings.max_new_tokens]
        if record in humans and not np.array_equal(stored, humans[record][: len(stored)]):
            return f"the human continuation of record {record} has changed"
    return None


def _likely_causes(old: Manifest, new: Manifest) -> list[str]:
    """The keys that shape the prompts, and that differ from the last run's."""
    wording = changed({key: old["settings"].get(key) for key in _WORDING}, new["settings"])
    return wording + changed(
        old["data"], {key: value for key, value in new["data"].items() if key not in ("limit", "offset")}, "data."
    )


def _refusal(
    folder: RunWriter,
    by_reason: Mapping[str, list[CellKey]],
    valid: Sequence[CellKey],
    labels: Mapping[CellKey, str],
    tag: str,
) -> str:
    stale = list(dict.fromkeys(cell for cells in by_reason.values() for cell in cells))
    lines = [f"  {_listed([labels[cell] for cell in cells])}\n    {reason}" for reason, cells in by_reason.items()]
    patterns = _patterns_for(stale, [labels[cell] for cell in valid], labels, tag)
    redo = " ".join(f"--redo {shlex.quote(pattern)}" for pattern in patterns)
    advice = f"Undo that, or choose another --out, or discard their rows and make them anew with {redo}"
    if also := [labels[cell] for cell in valid if any(pattern in labels[cell] for pattern in patterns)]:
        advice += f"\nThat also redoes {_listed(also)}."
    return "\n".join([f"these cells in {folder.path} were made differently:", *lines[:_MOST_NAMED], advice])


def _patterns_for(stale: Sequence[CellKey], valid: Sequence[str], labels: Mapping[CellKey, str], tag: str) -> list[str]:
    """For each stale cell, the broadest pattern that spares the valid ones, or else its whole label.

    It starts with the task's `tag`, so that it spares the other tasks too.
    """
    patterns: list[str] = []
    for cell in stale:
        model, variant, strategy = cell
        if not any(pattern in labels[cell] for pattern in patterns):
            rules = [call.partition("(")[0] for call in strategy.split(" | ")]
            parts = (tag + part for part in ("", f"{model}, ", f"{variant}, ", *rules, strategy))
            options = (part for part in parts if part in labels[cell])
            patterns.append(next((part for part in options if not any(part in label for label in valid)), labels[cell]))
    return patterns


def _listed(labels: Sequence[str]) -> str:
    more = f"; and {len(labels) - _MOST_NAMED:,} more" if len(labels) > _MOST_NAMED else ""
    return "; ".join(labels[:_MOST_NAMED]) + more
