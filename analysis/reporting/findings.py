"""A study's result in at most three sentences, and behind those the same for every other metric."""

import collections
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from analysis.comparing.budgets import at_budget
from analysis.comparing.ties import main_measure, standings
from analysis.keys import HUMAN, KEY
from analysis.metrics.definitions import meaning
from analysis.reporting.sentences import Name, Sentence, listed, named, shown, with_interval
from analysis.runs.results import Results
from analysis.statistics.intervals import LEVEL, prompts_needed
from analysis.tables.entries import aim

MOST_SENTENCES = 3
_TOO_MANY_PROMPTS = 1_000_000
_DECIDING = {"cut_off": "were cut off by max_new_tokens", "no_answer": "gave no answer"}
_MUCH_OF_ALL, _MUCH_OF_A_CELL = 0.25, 0.5


class Finding(NamedTuple):
    heading: str
    aim: str
    definition: str
    sentences: list[Sentence]


class Findings(NamedTuple):
    result: list[Sentence]
    rest: dict[str, list[Finding]]
    """By the title of each group of rivals."""


class _Outcome(NamedTuple):
    """Of one measure among rivals."""

    statement: Sentence
    verdict: Sentence
    """It may be empty. Like the statement it has no full stop, and it starts in lower case."""
    leader: Name | None = None
    is_real: bool = False
    advice: str = ""

    @property
    def as_one(self) -> Sentence:
        return [*self.statement, *(["; ", *self.verdict] if self.verdict else []), "."]

    @property
    def as_two(self) -> list[Sentence]:
        if not self.verdict:
            return [self.as_one]
        first, *others = self.verdict
        return [[*self.statement, "."], [str(first)[0].upper() + str(first)[1:], *others, "."]]


def findings(results: Results, tests: pd.DataFrame) -> Findings:
    """`tests` are the cells' differences from their baseline."""
    standing = standings(results, tests)
    rows = results.estimates.join(standing[standing.columns.difference(results.estimates.columns)])
    rows = rows[rows["strategy"] != HUMAN].dropna(subset="value")
    if rows.empty:
        return Findings([["No metric has a value for any strategy."]], {})
    main, budgets, rest = main_measure(results), at_budget(results), {}
    outcomes: dict[str, _Outcome] = {}
    costs: list[Sentence] = []
    for _, rivals in rows.groupby(results.rivals_share, sort=False):
        title, found = results.label(rivals.iloc[0], results.group_keys), []
        for measure, cells in rivals.groupby("measure", sort=False):
            outcome, first = _outcome(results, cells, tests), cells.iloc[0]
            said = outcome.as_two
            said += [[outcome.advice]] if outcome.advice else []
            found.append(Finding(first["heading"], aim(results, cells), meaning(first), said))
            outcomes |= {title: outcome} if measure == main else {}
        if costs := list(_at_equal_cost(results, budgets.merge(rivals.iloc[:1][results.rivals_share]))):
            found.append(
                Finding("At equal cost", "", "Each method at one budget, between its nearest settings.", costs)
            )
        rest[title] = found
    result = list(_what_decides(results, rows))
    if len(outcomes) == 1:
        (outcome,) = outcomes.values()
        result += [*(outcome.as_two if len(result) + len(costs[:1]) < 2 else [outcome.as_one]), *costs[:1]]
    elif len(result) + len(outcomes) <= MOST_SENTENCES:
        result += [[f"{title}: ", *outcome.as_one] for title, outcome in outcomes.items()]
    else:
        result.append(_tally(list(outcomes.values()), rows["heading"][rows["measure"] == main].iloc[0]))
    return Findings(result, rest)


def _what_decides(results: Results, rows: pd.DataFrame) -> Iterator[Sentence]:
    """Texts that are cut off or give no answer count as failures, whatever their strategy did right."""
    cells = rows.drop_duplicates(KEY)
    for column, what in _DECIDING.items():
        count, texts, shares = cells[column].sum(), cells["texts"].sum(), cells[column] / cells["texts"]
        if count >= _MUCH_OF_ALL * texts:
            yield [f"{count:,.0f} of the {texts:,} texts {what}, which may decide this result."]
            return
        if shares.max() >= _MUCH_OF_A_CELL:
            worst = cells.iloc[shares.argmax()]
            whose = Name(results.label(worst), worst["strategy"])
            yield [
                f"{worst[column]:,.0f} of the {worst['texts']:,} texts of ",
                whose,
                f" {what}, which may decide its place.",
            ]
            return


def _outcome(results: Results, cells: pd.DataFrame, tests: pd.DataFrame) -> _Outcome:
    tests = tests[tests["metric"] == cells["measure"].iloc[0]].merge(cells[KEY]).dropna(subset="p")
    if len(ranked := cells.dropna(subset="distance")) < 2:
        return _without_a_ranking(results, cells, tests)
    ranked = ranked.sort_values(["leads", "distance"], ascending=[False, True], kind="stable")
    (leader, second), rivals = ranked.iloc[:2].to_dict("records"), ranked.iloc[1:]
    value, title = shown(leader["value"], leader), leader["heading"]
    if leader["aims_at_human"]:
        best = f"closest to human text in {title}, at {value} against {shown(results.target(leader), leader)}"
    else:
        best = f"{'highest' if leader['direction'] > 0 else 'lowest'} in {title}, at {value}"
    if len(level := ranked[ranked["distance"] == leader["distance"]]) > 1:
        everyone = [f"All {len(level)} strategies"] if len(level) == len(ranked) > 2 else _names(results, level)
        return _Outcome([*everyone, f" are equally {best}"], ["so none leads"])

    name, runner_up = named(results, leader), named(results, second)
    lead = with_interval(second["behind"], second["behind_low"], second["behind_high"], second)
    statement: Sentence = [name, f" is {best}, ahead of ", runner_up, f" by {lead}"]
    if (tied := rivals[~rivals["trails"].astype(bool)]).empty:
        own = tests.merge(pd.DataFrame([leader])[KEY])
        misses = (
            leader["aims_at_human"]
            and (own["baseline"].str.endswith(results.name(HUMAN)) & (own["p_holm"] < LEVEL)).any()
        )
        return _Outcome(
            statement,
            ["the lead is real, but it too differs from human text" if misses else "the lead is real"],
            name,
            True,
        )
    verdict = "the lead may be chance"
    if second["behind_low"] > second["is_exponential"]:  # its interval alone would say otherwise
        verdict += ", once all comparisons are allowed for"
    whom = [f"all {len(tied)} others"] if len(tied) == len(rivals) > 2 else _names(results, tied)
    return _Outcome(statement, [f"{verdict}: it ties with ", *whom], name, False, _needed(second))


def _without_a_ranking(results: Results, cells: pd.DataFrame, tests: pd.DataFrame) -> _Outcome:
    """A lone strategy may yet have a baseline, as in another run."""
    first = cells.iloc[0]
    if len(cells) > 1:
        least, most = cells.sort_values("value", kind="stable").iloc[[0, -1]].to_dict("records")
        span: Sentence = [f"{first['heading']} runs from {shown(least['value'], first)} for ", named(results, least)]
        span += [f" to {shown(most['value'], first)} for ", named(results, most)]
        return _Outcome(span, ["neither end is best, and no human value says which to aim for"])
    value = with_interval(first["value"], first["ci_low"], first["ci_high"], first, is_a_gap=False)
    statement: Sentence = [named(results, first), f" has {value} in {first['heading']}"]
    if tests.empty:
        return _Outcome(statement, [])
    test = tests.iloc[0]
    columns = ("ratio", "ratio_low", "ratio_high") if first["is_exponential"] else ("difference", "ci_low", "ci_high")
    gap = with_interval(test[columns[0]], test[columns[1]], test[columns[2]], first)
    statement += [", which differs from ", Name(test["baseline"], ""), f" by {gap}"]
    return _Outcome(statement, ["that is real" if test["p_holm"] < LEVEL else "that may be chance"])


def _tally(outcomes: list[_Outcome], title: str) -> Sentence:
    """Where the groups of rivals are too many for a sentence each."""
    leads = collections.Counter(outcome.leader for outcome in outcomes if outcome.leader)
    if not leads:
        return [f"No strategy leads in {title} in any of the {len(outcomes)} groups below."]
    leader, count = leads.most_common(1)[0]
    real = sum(outcome.is_real for outcome in outcomes if outcome.leader == leader)
    return [
        leader,
        f" leads in {title} in {count} of the {len(outcomes)} groups below, and in {real} the lead is real.",
    ]


def _at_equal_cost(results: Results, methods: pd.DataFrame) -> Iterator[Sentence]:
    """Where methods that have several settings differ much in cost, their cells alone would mislead."""
    valued = methods.dropna(subset="value")
    if len(valued) < 2 or (valued["method"] == valued["cells"]).all():
        return
    if valued["cost"].max() < 2 * results.one("cost")["value"].min():
        return
    style, (leader, second) = results.one(valued["metric"].iloc[0]).iloc[0], valued.iloc[:2].to_dict("records")
    names = [
        Name(results.name(method), method if method == cells else "")
        for method, cells in valued[["method", "cells"]].to_numpy()
    ]
    opening = f"At an equal cost of up to {leader['budget']:,.0f} tokens a text, "
    if not second["behind"]:
        yield [opening, f"no method leads in {style['heading']}."]
    else:
        lead = with_interval(
            second["behind"], second["behind_low"], second["behind_high"], {**style, "is_exponential": False}
        )
        verdict = "is real" if valued["trails"].iloc[1:].all() else "may be chance"
        yield [opening, names[0], " leads ", names[1], f" in {style['heading']} by {lead}, which {verdict}."]
    if thrifty := [name for name, cost in zip(names, valued["cost"], strict=True) if cost < 0.9 * leader["budget"]]:
        yield [*listed(thrifty), f" {'has' if len(thrifty) == 1 else 'have'} no setting that spends so much."]


def _needed(second: Any) -> str:
    prompts = int(second["prompts"])
    if second["trails"] or not (needed := prompts_needed(second["p"], prompts, second["pairs"])) <= _TOO_MANY_PROMPTS:
        return ""
    rounded = round(needed, 1 - math.floor(math.log10(needed)))
    said = (
        f"If it is as large as measured, it takes about {rounded:,.0f} prompts to show it, and there are {prompts:,}."
    )
    return said if rounded > prompts else ""


def _names(results: Results, cells: pd.DataFrame) -> Sentence:
    return listed([named(results, cell) for cell in cells.to_dict("records")])
