"""A paragraph for a paper's methods, with BibTeX for the methods that were used."""

import functools
import importlib.resources
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from analysis.comparing.differences import baseline_in_words
from analysis.comparing.ties import rule_in_words, standings
from analysis.keys import HUMAN
from analysis.metrics.base.notation import name_in
from analysis.metrics.definitions import meaning
from analysis.runs.results import Results, Run
from analysis.runs.tasks import ByTask
from analysis.statistics.intervals import LEVEL
from analysis.tables.pivot import parameter
from analysis.text.plain_text import latex

_MOST_LISTED = 12


class Cited(NamedTuple):
    keys: Sequence[str]


Prose = Iterator[str | Cited]


class Methods(NamedTuple):
    latex: str
    text: str
    bibtex: str


def methods(tasks: ByTask, tests: Mapping[str, pd.DataFrame]) -> Methods:
    """`tests` are each task's differences from its baseline."""
    parts: list[str | Cited] = []
    for task, results in tasks.items():
        for run in results.runs:
            where = ", ".join(
                filter(None, [results.name(task), results.name(run.name) if len(results.runs) > 1 else ""])
            )
            parts += [
                f"In {where}, we " if where else "We ",
                *_setup(results, run),
                *(_tuning if "tuning" in run.manifest else _strategies)(results, run),
            ]
    estimates = pd.concat(results.estimates for results in tasks.values())
    for row in estimates.drop_duplicates("measure").to_dict("records"):
        if said := meaning(row):
            first, _, rest = said.partition(". ")
            first = first if first.split()[0].isupper() else first[0].lower() + first[1:]
            parts += [row["heading"], _cited(name_in(row["metric"])), f" is {first}{'. ' + rest if rest else ''} "]
    parts += _statistics(estimates, pd.concat(tests.values()), len(tasks) > 1)
    if len(standing := pd.concat(standings(results, tests[task]) for task, results in tasks.items())):
        parts.append(rule_in_words(standing))

    keys = dict.fromkeys(key for part in parts if isinstance(part, Cited) for key in part.keys)
    marked = "".join(latex(x) if isinstance(x, str) else _listed_in(r"~\cite{", x.keys, ",", "}") for x in parts)
    return Methods(
        marked.strip().replace(r"\textquotesingle{}s ", "'s ").replace(r"\textquotesingle{}s~", "'s~") + "\n",
        "".join(x if isinstance(x, str) else _listed_in(" [", x.keys, ", ", "]") for x in parts).strip(),
        "\n".join(_references()[key][1] for key in keys),
    )


def _setup(results: Results, run: Run) -> Prose:
    manifest, settings = run.manifest, run.manifest["settings"]
    models = _and(_model(results.name(name), model) for name, model in manifest["models"].items())
    version = manifest["environments"][-1]["packages"]["decodelab"]
    prompts = max(results.estimates["prompts"][results.estimates["run"] == run.name], default=0)
    if manifest["kind"] == "score":
        files = _and(_file(file) for file in manifest["files"])
        yield f"measured the texts of {files} for {prompts:,} prompts with decodelab {version}"
        is_scored = any("weights" in model for model in manifest["models"].values())
        yield f", scoring them with {models}. " if is_scored else f", in the tokens of {models}. "
    else:
        data, samples = manifest["data"], manifest["measuring"]["samples"]
        drawn = "in their order" if data.get("shuffle") is None else f"at random with seed {data['shuffle']}"
        source = ", ".join(filter(None, [_file(data["source"]), data["name"], data["split"]]))
        yield f"ran {models} with decodelab {version} on {prompts:,} prompts, taken from {source} {drawn}. "
        if offset := data.get("offset", 0) - (manifest["tuning"]["dev"] if "tuning" in manifest else 0):
            yield f"The first {offset:,} prompts were left out. "
        yield from _wording(data, settings)
        stops = f", or up to {_and(map(repr, settings['stop']), 'or')}" if settings["stop"] else ""
        if results.estimates["reach"].any():
            yield f"Each strategy gave {samples} {'sample' if samples == 1 else 'samples'} of each prompt, with up to "
            yield f"{settings['max_new_tokens']:,} new tokens{stops}, and seed {settings['seed']}. "
    if scorers := manifest["scorers"]:
        others = _and(_model(results.name(name), model) for name, model in scorers.items())
        yield f"Texts were also scored by {others}. "
    if judge := manifest["measuring"].get("judge"):
        yield f"The model {judge} judged each text against its reference, in both orders. "
    if reward := manifest["measuring"].get("reward"):
        yield f"The reward is the metric {results.name(reward)}. "
    if (grader := manifest["measuring"].get("grader")) and "time_limit" in manifest["measuring"]:
        yield f"A program is right if its tests pass within {manifest['measuring']['time_limit']:g} seconds. "
    elif grader and results.estimates["no_answer"].notna().any():
        pattern = manifest["measuring"]["answer_pattern"]
        yield f"Answers were judged by its {grader} grader" + (f", after the pattern {pattern}. " if pattern else ". ")


def _wording(data: Mapping[str, Any], settings: Mapping[str, Any]) -> Prose:
    if (cut := data["prompt_tokens"]) is not None:
        yield f"A prompt is a document's first {'paragraph' if isinstance(cut, str) else f'{cut} tokens'}. "
    if shots := settings.get("few_shot"):
        yield f"Prompts are {shots['n']}-shot, with examples from {_file(shots['source'])}. "
    if settings["chat"]:
        yield "Prompts are in the model's chat template. "


def _strategies(results: Results, run: Run) -> Prose:
    """A large grid is given by the values of its parameters."""
    own = results.cells[results.cells["run"] == run.name]
    cells = own[own["strategy"] != HUMAN].drop_duplicates("strategy")
    opening = "The strategy is " if len(cells) == 1 else "The strategies are "
    for number, (family, members) in enumerate(cells.groupby("family", sort=False)):
        yield "; " if number else opening
        if len(members) <= 2 or members[results.parameters].isna().all(axis=None):
            yield _and(x if results.name(x) == x else f"{results.name(x)}, which is {x}" for x in members["strategy"])
        else:
            values = {name: members[name].dropna().unique() for name in results.parameters}
            ranges = [f"{name} of {_and(map(parameter, seen), 'or')}" for name, seen in values.items() if len(seen)]
            yield f"{family!s} in {len(members)} settings, with {', and '.join(ranges)}"
        yield _cited(*re.findall(r"\w+", str(family)))
    yield ". " if len(cells) else ""
    if own["variant"].nunique() > 1:
        yield f"The prompts come in the variants {_and(map(results.name, own['variant'].unique()))}. "


def _tuning(results: Results, run: Run) -> Prose:
    tuning = run.manifest["tuning"]
    by = results.one(tuning["by"])["heading"].iloc[0] if results.has(tuning["by"]) else tuning["by"]
    yield f"Each method's setting was chosen by {by} on {tuning['dev']:,} other prompts, which are not reported"
    yield f", from at most {tuning['budget']:,} settings drawn at random. " if tuning["budget"] else ". "
    yield "Each model chose for itself. " if len(tuning["chosen"]) > 1 else ""
    for method, count in tuning["tried"].items():
        chosen = {model: own[method] for model, own in tuning["chosen"].items()}
        settings = [f"{label} with {results.name(model)}" for model, label in chosen.items()]
        yield f"{results.name(method)} is {_and(settings if len(set(chosen.values())) > 1 else set(chosen.values()))}"
        yield _cited(*re.findall(r"\w+", " ".join(chosen.values())))
        best = "the first of several equally good ones among" if method in tuning["tied"] else "the best of"
        yield f", {best} {count:,} settings. " if count > 1 else ", its only setting. "


def _statistics(estimates: pd.DataFrame, tests: pd.DataFrame, has_tasks: bool) -> Prose:
    shares, by_subsets = estimates["is_share"], estimates["left_out"].isna() & estimates["ci_low"].notna()
    yield "Intervals are 95% intervals that take the prompt as the unit"
    if (~shares & ~by_subsets).any():
        yield "; they come from a jackknife"
    if by_subsets.any():
        yield f"; those of {_and(estimates['heading'][by_subsets].unique())} come from disjoint subsets of the prompts"
    if shares.any():
        yield from ("; those of shares are Agresti and Coull's", Cited(["agresti1998"]))
    yield ". "
    if count := tests["p"].count():
        pairing = "paired by prompt" if tests["paired"].all() else "paired where the prompts are the same"
        yield f"Differences from {baseline_in_words(tests['baseline'])} are tested with two-sided t-tests, {pairing}"
        yield ", perplexity on a logarithmic scale" if tests["ratio"].notna().any() else ""
        yield from (", and shares with Bonett and Price's adjustment", Cited(["bonett2012"])) if shares.any() else ()
        yield f". The level is {LEVEL}, after Holm's correction"
        yield from (Cited(["holm1979"]), " within each task. " if has_tasks else f" of {count} tests. ")


def use_of(model: Mapping[str, Any]) -> str:
    if "server" in model:
        return f"on a server of the kind {model['server']}"
    return model["dtype"] if "weights" in model else "as a tokenizer"


def _model(name: str, model: Mapping[str, Any]) -> str:
    facts = [f"revision {model['commit'][:12]}"] if model["commit"] else []
    if base := model.get("base"):
        facts.append(f"a LoRA adapter on {base['model'] if base['commit'] else _file(base['model'])}")
    facts.append(use_of(model))
    return f"{name} ({', '.join(facts)})"


def _file(source: str) -> str:
    """A paper has no use for the folders of a local path."""
    return source.rpartition("/")[2] if source.startswith("/") else source


def _and(items: Iterable[str], last: str = "and") -> str:
    *firsts, final = list(items) or [""]
    if len(firsts) >= _MOST_LISTED:
        return f"{firsts[0]}, {firsts[1]} and so on up to {final} ({len(firsts) + 1} in all)"
    return f"{', '.join(firsts)} {last} {final}" if firsts else final


def _listed_in(opening: str, keys: Sequence[str], between: str, closing: str) -> str:
    return opening + between.join(keys) + closing if keys else ""


def _cited(*names: str) -> Cited:
    return Cited(
        [key for key, (pattern, _) in _references().items() if any(re.fullmatch(pattern, name) for name in names)]
    )


@functools.cache
def _references() -> dict[str, tuple[str, str]]:
    """By its key, the pattern of the names that cite an entry, and the entry."""
    text = (importlib.resources.files(__package__) / "templates" / "references.bib").read_text(encoding="utf-8")
    found = re.findall(r"^% ([^\n]*)\n(@\w+\{(\w+),.*?^\}\n)", text, re.M | re.S)
    return {key: (names.replace(" ", "|"), entry) for names, entry, key in found}
