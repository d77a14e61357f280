"""Gives searches their rewards and answers, by the same metric and grader that measure the stored texts."""

import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.answers.programs import STARTER
from analysis.answers.readers import as_texts
from analysis.measuring.measurement import rewards_of
from analysis.metrics.base.metric import Metric
from analysis.metrics.base.texts import QUESTION, RECORD, Texts
from analysis.runs.schema import generations_table
from decoding import Continuation
from decoding.batching.rows import Copy
from decoding.engine.searching import generation_of
from decoding.search.interface import searches_among
from decoding.search.judge import Answer, Judge
from experiments.generation.rows import row_of
from experiments.measuring.answer_probability import answer_probability
from experiments.prompts.arm import Arm

_ONE_AT_A_TIME = threading.Lock()
"""Lanes run side by side, and a user's metric need not allow for that."""


def prompts_for_metrics(arm: Arm, names_answers: bool) -> pd.DataFrame:
    """Metrics see a prompt without the start token that the stored one shows."""
    prompts = pd.DataFrame(
        {"prompt_id": prompt_id, "prompt": arm.checkpoint.prompt_text(tokens), **arm.truths[prompt_id].for_metrics}
        for prompt_id, tokens, *_ in arm.prompts
    )
    if any(prompt.question for prompt in arm.prompts):
        prompts[QUESTION] = [prompt.question or "" for prompt in arm.prompts]
    if arm.starters:
        prompts[STARTER] = prompts["prompt_id"].map(arm.starters)
    if arm.records:  # for a user's metric
        records = [arm.records[prompt.prompt_id] for prompt in arm.prompts]
        prompts[RECORD] = pd.Series([entry.fields for entry in records])
        if not names_answers:
            prompts["answer"] = [entry.given("answer") for entry in records]
    return prompts


def judge_of(
    arm: Arm, names_answers: bool, reward: Metric | None, utilities: Mapping[str, Metric], blank: Texts
) -> Judge:
    """It raises if one of the arm's searches needs what is not there. `blank` is what a metric gets beside rows."""
    if not (searches := searches_among(arm.models.cells)):
        return Judge()
    by_id = {prompt.prompt_id: prompt for prompt in arm.prompts}
    prompts = prompts_for_metrics(arm, names_answers).set_index("prompt_id")
    wordings, choices = prompts["prompt"].to_dict(), prompts["choices"].to_dict()
    grading, tokenizer = blank.grading, arm.checkpoint.tokenizer
    blank = dataclasses.replace(blank, tokenizer=tokenizer.backend, has_references=any(prompts["reference"].notna()))

    def rows_of(prompt_id: int, copy: Copy, texts: Sequence[Continuation]) -> pd.DataFrame:
        given = [row_of(arm, by_id[prompt_id], generation_of(prompt_id, copy, text)) for text in texts]
        rows = generations_table(given).to_pandas().join(prompts, on="prompt_id")
        rows["finish_reason"] = pd.Series([text.finish_reason for text in texts], dtype=object)
        return rows

    def rewards(prompt_id: int, copy: Copy, texts: Sequence[Continuation]) -> np.ndarray:
        assert reward
        rows = rows_of(prompt_id, copy, texts)
        if "answer_prob" in reward.reads:
            rows["answer_prob"] = [answer_probability(row, grading, tokenizer) for row in rows.itertuples()]
        with _ONE_AT_A_TIME:
            return rewards_of(dataclasses.replace(blank, rows=rows, memo={}), reward)

    def against_each_other(metric: Metric, prompt_id: int, copy: Copy, texts: Sequence[Continuation]) -> np.ndarray:
        pairs = _as_each_others_references(rows_of(prompt_id, copy, texts))
        with _ONE_AT_A_TIME:
            values = rewards_of(dataclasses.replace(blank, rows=pairs, has_references=True, memo={}), metric)
        return values.reshape(len(texts), len(texts))

    @functools.lru_cache(maxsize=4096)
    def read(prompt_id: int, text: str, is_cut_off: bool) -> Answer | None:
        """An answer that cannot be worked out in time equals only its own spelling."""
        found = None
        try:
            found = grading.reader.find(text, wordings[prompt_id], as_texts(choices[prompt_id]), is_cut_off)
            return found and (grading.reader.ballot(found.value), found.span)
        except TimeoutError:
            return found

    def answer(prompt_id: int, text: Continuation) -> Answer | None:
        with _ONE_AT_A_TIME:
            return read(prompt_id, text.text, text.finish_reason == "length")

    judge = Judge(
        rewards if reward else None,
        answer if grading.grader and grading.reads_answers else None,
        wordings.__getitem__,
        {name: functools.partial(against_each_other, metric) for name, metric in utilities.items()},
    )
    for search in searches:
        search.check(judge, arm.models.settings.samples)
    return judge


def _as_each_others_references(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each text and each of them as its reference. It lacks the true reference and answer."""
    pairs = rows.iloc[np.repeat(np.arange(len(rows)), len(rows))].reset_index(drop=True).assign(answer=None)
    replies = Texts(rows).replies * len(rows)
    pairs["reference"] = [[reply] for reply in replies]
    if RECORD in rows and "reference" in (fields := rows[RECORD].iloc[0]):  # a user's metric gets the record's own form
        is_listed = isinstance(fields["reference"], list)
        pairs[RECORD] = pd.Series([{**fields, "reference": [reply] if is_listed else reply} for reply in replies])
    return pairs
