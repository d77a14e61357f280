"""Asks a judge model whether each text is better than its reference. Its replies are kept in `scores/`."""

import contextlib
import functools
import math
from typing import Any

import pandas as pd
from rich.console import Console

from analysis.answers.readers import as_texts
from analysis.answers.spans import reply_in
from analysis.judging.prompts import read_verdict, requests
from analysis.runs.folder import RunFolder
from decoding import parse
from experiments.digest import digest
from experiments.generation.execution import by_file
from experiments.measuring.score_files import ScoreFiles
from experiments.progress import token_progress
from experiments.servers.client import Client
from experiments.servers.protocols import chat_url, message_of
from experiments.servers.samplers import parameters_of
from experiments.settings.server import Server

_REPLIES_IN_A_FILE, _SECONDS_BETWEEN_FILES = 5000, 3


def preferences(rows: pd.DataFrame, judge: Server, folder: RunFolder, console: Console) -> list[list[float] | None]:
    """By row and order: 1 if its text wins, 0.5 for a tie, and NaN if the reply has no verdict."""
    asked = [[(digest(body), body) for body in _bodies(row, judge)] for row in rows.itertuples()]
    files = ScoreFiles(folder, digest(judge.name), "replies")
    if missing := {key: body for pair in asked for key, body in pair if key not in files.entries}:
        _ask(missing, judge, files, console)

    def value(request: tuple[str, Any], own: str) -> float:
        verdict = read_verdict(files.entries[request[0]][0], is_preference=True)
        return math.nan if verdict is None else 0.5 if verdict == "tie" else float(verdict == own)

    return [list(map(value, pair, "ab")) or None for pair in asked]


def _bodies(row: Any, judge: Server) -> list[dict[str, Any]]:
    if not (references := as_texts(row.reference)):
        return []
    shown = {"item": "", "prompt": row.prompt, "text_a": reply_in(row.text, row.prompt).text, "text_b": references[0]}
    return [request["body"] for request in requests(shown, judge.name, None)]


def _ask(bodies: dict[str, dict[str, Any]], judge: Server, files: ScoreFiles, console: Console) -> None:
    sampling = parameters_of(parse("greedy")[0], judge.kind)

    async def ask(key: str, client: Client) -> dict[str, str]:
        reply = await client.post(chat_url(judge), bodies[key] | sampling, lambda said: message_of(said["choices"][0]))
        return {"key": key, "reply": reply}

    jobs = ((f"the judge's request {number}", functools.partial(ask, key)) for number, key in enumerate(bodies, 1))
    with (
        token_progress(console, f"Asking the judge {judge.name}", len(bodies), unit="replies") as advance,
        contextlib.closing(Client(judge).each(jobs)) as arrivals,
    ):
        for replies in by_file(arrivals, _REPLIES_IN_A_FILE, _SECONDS_BETWEEN_FILES):
            files.add({own["key"]: [own["reply"]] for own in replies}, ["reply"])
            advance(len(replies), len(replies))
