"""How much of its references a translation or a summary has: sacreBLEU's BLEU and chrF, and ROUGE."""

import dataclasses
import functools
import itertools
import types
from typing import Any

import numpy as np

from analysis.errors import AnalysisError
from analysis.metrics.base.estimators import of_mean, of_sums
from analysis.metrics.base.texts import Texts
from analysis.statistics.estimate import Estimate, join_notes
from analysis.statistics.intervals import unseen_share
from analysis.statistics.resampling import Values
from analysis.text import scripts

_TEXTS_AT_ONCE = 256  # the n-grams of a reference take a hundred times its size


def bleu(texts: Texts) -> Estimate:
    """sacreBLEU's corpus BLEU against the references, from 0 to 100 (Papineni et al., 2002; Post, 2018)."""
    tokenizer, references = texts.bleu_tokenizer, _references(texts)
    if tokenizer in ("13a", "intl", "none") and scripts.lacks_spaces(references):
        if tokenizer != "13a":
            return Estimate.missing(len(texts), f"the tokenizer {tokenizer} needs spaces, which the references lack")
        tokenizer = "zh" if scripts.is_chinese(references) else "char"
    scorer = bleu_scorer(tokenizer)
    estimate, sums = _corpus_score(texts, scorer)
    lengths, matches, ngrams = np.split(sums, [2, 2 + scorer.max_ngram_order])
    if matches.all() or not estimate.value > 0:
        return estimate
    possible = matches + unseen_share(estimate.prompts) * (ngrams - matches)
    note = join_notes(estimate.note, f"no {matches.argmin() + 1}-gram matches, so the value rests on smoothing")
    highest = scorer._compute_score_from_stats([*lengths, *possible, *ngrams]).score
    return dataclasses.replace(estimate, note=note, not_ruled_out=(0, highest))


def chrf(texts: Texts) -> Estimate:
    """sacreBLEU's corpus chrF against the references, from 0 to 100 (Popović, 2015)."""
    import sacrebleu

    return _corpus_score(texts, sacrebleu.CHRF())[0]


def rouge(texts: Texts, kind: str) -> Estimate:
    """The mean ROUGE F-measure with stemming, from 0 to 100, against the closest reference (Lin, 2004)."""
    scorer = rouge_scorer(kind, scripts.has_only_loanwords(_references(texts)))
    scores = [100 * scorer.score_multi(references, text)[kind].fmeasure for text, references in _pairs(texts)]
    return of_mean(texts, scores, "", texts.note_cut_off())


def bleu_scorer(tokenizer: str, **options: Any) -> Any:
    import sacrebleu

    if tokenizer not in sacrebleu.BLEU.TOKENIZERS:
        raise AnalysisError(f"bleu_tokenizer must be one of {', '.join(sacrebleu.BLEU.TOKENIZERS)}, not {tokenizer!r}")
    try:
        return sacrebleu.BLEU(tokenize=tokenizer, **options)
    except (ImportError, RuntimeError, OSError) as error:
        raise AnalysisError(f"sacreBLEU cannot load its tokenizer {tokenizer}: {str(error).strip()}") from None


def rouge_scorer(kind: str, is_english: bool) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer([kind], tokenizer=_stemming_tokenizer(is_english))


@functools.cache
def _stemming_tokenizer(is_english: bool) -> Any:
    """The package's own drops all letters but a to z. In other languages it only stems the words that have no other."""
    from rouge_score.tokenizers import DefaultTokenizer

    stemmed = functools.lru_cache(maxsize=100_000)(DefaultTokenizer(use_stemmer=True).tokenize)

    @functools.lru_cache(maxsize=50_000)
    def tokenize(text: str) -> list[str]:
        if is_english:
            return list(stemmed(text))
        return [stemmed(word)[0] if word.isascii() else word for word in scripts.words(text.lower())]

    return types.SimpleNamespace(tokenize=tokenize)


def _corpus_score(texts: Texts, scorer: Any) -> tuple[Estimate, Values]:
    """A corpus score, and the sums over texts that it is a formula of. sacreBLEU's own tests use these two methods."""
    pairs, statistics = _pairs(texts), []
    scorer._force = True  # otherwise it warns of tokenized text once for each of these pieces
    for start in range(0, len(pairs), _TEXTS_AT_ONCE):
        given, references = zip(*pairs[start : start + _TEXTS_AT_ONCE], strict=True)
        statistics += scorer._extract_corpus_statistics(given, list(itertools.zip_longest(*references)))
    counts = {len(references) for _, references in pairs}
    scorer.num_refs = counts.pop() if len(counts) == 1 else -1

    def formula(*sums: Values) -> Values:
        return np.array([scorer._compute_score_from_stats(column).score for column in np.array(sums).T.tolist()])

    signature, by_text = scorer.get_signature().format(), np.array(statistics).T
    return of_sums(texts, list(by_text), formula, "", signature, texts.note_cut_off()), by_text.sum(axis=1)


def _pairs(texts: Texts) -> list[tuple[str, tuple[str, ...]]]:
    return list(zip(texts.replies, texts.references, strict=True))


def _references(texts: Texts) -> list[str]:
    return [reference for of_text in texts.references for reference in of_text]
