"""The host's part in `best_of` and `mbr`: which plain samples are the candidates, and which of them wins."""

import dataclasses
from collections.abc import Callable, Sequence

from decoding.batching.rows import Copy, Request
from decoding.engine.generation import Generation
from decoding.strategies.strategy import Strategy


def candidates_of(copy: Copy) -> list[Copy]:
    """Sample s of a selection over n draws takes the samples s * n to s * n + n - 1 of the chain before it."""
    chain, count = Strategy(copy.strategy.rules), copy.strategy.search.candidates
    return [Copy(chain, copy.sample * count + number) for number in range(count)]


def drawn_for(request: Request) -> Request:
    """With the rows that are decoded. Copies that have the same candidates share them."""
    return request._replace(copies=list(dict.fromkeys(one for copy in request.copies for one in candidates_of(copy))))


def select(copy: Copy, candidates: Sequence[Generation], text_of: Callable[[Generation], str]) -> Generation:
    merits = copy.strategy.search.merits([row.logprobs for row in candidates], lambda: list(map(text_of, candidates)))
    cost = sum(row.cost or 0 for row in candidates)
    return dataclasses.replace(candidates[merits.argmax()], strategy=copy.strategy, sample=copy.sample, cost=cost)


class Selections:
    """Holds a prompt's candidates until all have ended."""

    def __init__(self, requests: Sequence[Request], text_of: Callable[[Request, Generation], str]) -> None:
        self._requests, self._text_of = {request.prompt_id: request for request in requests}, text_of
        self._missing = {request.prompt_id: len(drawn_for(request).copies) for request in requests}
        self._ended: dict[int, dict[Copy, Generation]] = {}

    def add(self, row: Generation) -> list[Generation]:
        """The winners that it completes."""
        ended, request = self._ended.setdefault(row.prompt_id, {}), self._requests[row.prompt_id]
        ended[Copy(row.strategy, row.sample)] = row
        if len(ended) < self._missing[row.prompt_id]:
            return []
        del self._ended[row.prompt_id]
        return [
            select(copy, [ended[one] for one in candidates_of(copy)], lambda row: self._text_of(request, row))
            for copy in request.copies
        ]
