"""How a text goes wrong on its way: loops anywhere in it, how well it compresses, and how long it thinks."""

import gzip

import numpy as np

from analysis.answers.grader import prompts_of
from analysis.answers.spans import THOUGHT_CLOSES
from analysis.answers.spans import thought_length as thought_in
from analysis.metrics.base.estimators import of_mean, of_sums
from analysis.metrics.base.texts import Texts, once_per_cell
from analysis.metrics.trace import NO_TOKENS
from analysis.statistics.estimate import Estimate
from analysis.text.loops import Spans, loops_in


def loop_rate(texts: Texts) -> Estimate:
    return of_mean(texts, [len(spans) > 0 for spans in _loops(texts)])


def loop_share(texts: Texts) -> Estimate:
    inside = [np.diff(spans).sum() for spans in looping_tokens(texts)]
    return of_sums(texts, [inside, texts.lengths], np.divide, NO_TOKENS, texts.note_on_places())


def compression(texts: Texts) -> Estimate:
    contents = (text.encode(errors="replace") for text in texts.rows["text"])
    ratios = [len(content) / len(gzip.compress(content)) if content else np.nan for content in contents]
    return of_mean(texts, ratios, "every text is empty", texts.note(np.isnan(ratios).sum(), "empty, left out"))


def thought_length(texts: Texts) -> Estimate:
    lengths, endless = [], 0
    for row, (text, prompt) in enumerate(zip(texts.rows["text"], prompts_of(texts.rows), strict=True)):
        if closing := THOUGHT_CLOSES.search(text):
            lengths += texts.tokens_before(row, [closing.start()])
        else:
            endless += (is_open := thought_in(text, prompt) is None)
            lengths.append(int(texts.lengths[row]) if is_open else 0)
    return of_mean(texts, lengths, "", texts.note(endless, "end inside their thought"), texts.note_on_places())


def looping_tokens(texts: Texts) -> list[Spans]:
    """Which of each text's tokens lie in loops."""
    return [
        np.reshape(texts.tokens_before(row, spans.ravel().tolist()), (-1, 2)) if len(spans) else spans
        for row, spans in enumerate(_loops(texts))
    ]


@once_per_cell
def _loops(texts: Texts) -> list[Spans]:
    return loops_in(texts.rows["text"])
