"""What a search may ask for. Each `await` leaves its requests in a ledger for the engine, and pauses."""

import bisect
import dataclasses
import functools
import operator
import types
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from decoding.batching.rows import Copy, Row
from decoding.methods.extending import Extension
from decoding.search.continuation import Continuation, Frame
from decoding.search.judge import Answer, Judge
from decoding.strategies.chain import States
from decoding.strategies.strategy import Grid, Strategy

T = TypeVar("T")
Rules = str | Grid | Strategy
_PAUSE, _IDS = object(), 2**31

NO_REWARD = "a reward: name a metric of one text as `reward`"
NO_GRADER = "a grader to read answers: give data.answer, or name a `grader`"


@dataclasses.dataclass(eq=False, slots=True)
class Ask:
    """For one row, which runs from `start`."""

    text: Continuation
    rules: Strategy
    start: int
    states: States | None
    job: Extension
    until: tuple[str, ...]
    row: Row = dataclasses.field(init=False)

    @property
    def key(self) -> Hashable:
        """Those of a prompt that share it get the same."""
        job = self.job
        ending = job.end, self.until, job.top, job.looks, job.is_shaped, job.keeps_ended
        return self.rules, job.given.tobytes(), job.samples.tobytes(), job.sample, ending


@dataclasses.dataclass
class Ledger:
    """One sample's open requests, and what it has spent."""

    asks: list[Ask] = dataclasses.field(default_factory=list)
    ratings: list[tuple[list[Continuation], NDArray[np.float64]]] = dataclasses.field(default_factory=list)
    """Texts, and the array for their rewards."""
    tokens: int = 0
    reward_calls: int = 0


class Lm:
    """The model, as one sample of one prompt sees it."""

    def __init__(
        self,
        frame: Frame,
        ledger: Ledger,
        rules: Strategy,
        resolve: Callable[[Rules], tuple[Strategy, bool]],
        judge: Judge,
        seed: int,
        forks: bool,
    ) -> None:
        """`resolve` reads a chain, and tells whether it has a state."""
        self._frame, self._ledger, self._resolve, self._judge = frame, ledger, resolve, judge
        self._seed, self._forks, self._mentions = seed, forks, 0
        self.rules = Grid([rules])
        """Those before the search. `lm.rules | temperature(0.5)` is another chain."""
        self.sample, self.max_new_tokens, self.eos_ids = frame.sample, frame.cap, tuple(sorted(frame.endings.eos_ids))

    @property
    def prompt(self) -> str:
        request, tell = self._frame.request, self._judge.prompt
        return tell(request.prompt_id) if tell else self._frame.vocabulary.tokenizer.decode(request.tokens)

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """It is seeded by the seed, the prompt and the sample."""
        return np.random.default_rng([self._seed, self._frame.request.prompt_id, self.sample])

    async def extend(
        self,
        texts: Iterable[Continuation],
        tokens: int | None = None,
        until: str | Sequence[str] | None = None,
        rules: Rules | None = None,
        paired: bool = False,
    ) -> list[Continuation]:
        """Continue each text for at most `tokens`, through the token that completes `until`, or to its end.

        Each mention of a text has random numbers of its own. If `paired`, all have those of the plain sample.
        """
        texts, cap = self._own(texts), self._frame.cap
        stops = () if until is None else (until,) if isinstance(until, str) else tuple(until)
        if (tokens := cap if tokens is None else operator.index(tokens)) < 0:
            raise ValueError(f"tokens must be 0 or more, not {tokens}")
        if not all(stop and isinstance(stop, str) for stop in stops):
            raise ValueError(f"until must be a string that is not empty, or several, not {until!r}")
        samples = self._samples(len(texts)) if tokens and not paired else [self.sample] * len(texts)
        chain, asks = self._resolve(rules or self.rules), {}
        for number, (text, sample) in enumerate(zip(texts, samples, strict=True)):
            end = len(text) if text.done else min(cap, len(text) + tokens)
            if end > len(text) or text._unread:
                asks[number] = self._ask(text, chain, end, sample, stops, top=self._frame.top)
        done = dict(zip(asks, await self._run(list(asks.values())), strict=True))
        return [done.get(number, text) for number, text in enumerate(texts)]

    async def top(
        self, texts: Iterable[Continuation], k: int, rules: Rules | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The ids and log-probabilities of the `k` likeliest next tokens: the model's own, or after `rules`."""
        texts, k = self._own(texts), min(operator.index(k), self._frame.vocabulary.size)
        if k < 1 or any(text.done for text in texts):
            raise ValueError("top needs a k of 1 or more, and texts that are not done")
        chain = self._resolve(rules or self.rules)
        looking = {"top": max(k, self._frame.top), "looks": True, "is_shaped": rules is not None}
        await self._run(asks := [self._ask(text, chain, len(text) + 1, self.sample, (), **looking) for text in texts])
        ids, logprobs = ([ask.row.search.tops[-1][part][-1, :k] for ask in asks] for part in (0, 1))
        return np.array(ids, np.int32).reshape(-1, k), np.array(logprobs, np.float32).reshape(-1, k)

    async def reward(self, texts: Iterable[Continuation]) -> NDArray[np.float64]:
        """More is better. A text for which the metric has no value gets -inf."""
        if not self._judge.reward:
            raise LookupError(f"it needs {NO_REWARD}")
        own = self._own(texts)
        if any(text._unread for text in own):
            await self.extend(own, tokens=0)
        self._ledger.ratings.append((own, values := np.zeros(len(own))))
        self._ledger.reward_calls += len(own)
        await _pause()
        return np.where(np.isnan(values), -np.inf, values)

    async def gather(self, coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Run them side by side. They take turns, one `await` each, so that no result depends on timing."""
        running, results = dict(enumerate(coroutines)), dict[int, T]()
        while running:
            for number, coroutine in list(running.items()):
                try:
                    resume(coroutine)
                except StopIteration as end:
                    results[number] = end.value
                    del running[number]
            if running:
                await _pause()
        return [results[number] for number in range(len(results))]

    def answer(self, text: Continuation) -> Hashable:
        """The answer that the grader reads in a text, or None. Equivalent ones are equal."""
        return found[0] if (found := self._answer(text)) else None

    def answer_span(self, text: Continuation) -> slice | None:
        """Which of a text's tokens spell its answer."""
        if not (found := self._answer(text)):
            return None
        if found[1] == (0, 0):
            return slice(0, len(text))

        def length(count: int) -> int:
            return len(text[:count].text)

        counts, (start, end) = range(len(text)), found[1]
        return slice(bisect.bisect_right(counts, start, key=length) - 1, bisect.bisect_left(counts, end, key=length))

    def _utilities(self, metric: str, texts: Sequence[Continuation]) -> ArrayLike:
        return self._judge.utilities[metric](self._frame.request.prompt_id, Copy(self.rules[0], self.sample), texts)

    def _answer(self, text: Continuation) -> Answer | None:
        if not self._judge.answer:
            raise LookupError(f"it needs {NO_GRADER}")
        return self._judge.answer(self._frame.request.prompt_id, *self._own([text]))

    def _own(self, texts: Iterable[Continuation]) -> list[Continuation]:
        given = [None] if isinstance(texts, Continuation) else list(texts)
        if not all(isinstance(text, Continuation) and text._frame is self._frame for text in given):
            raise TypeError("lm takes a list of texts that came from this sample's root")
        return given  # type: ignore[return-value]

    def _samples(self, count: int) -> Sequence[int]:
        """The first n mentions of sample s are the plain samples from s * n, unless n may differ between samples."""
        before, self._mentions = self._mentions, self._mentions + count
        if not before and "rng" not in vars(self):
            return [(self.sample * count + number) % _IDS for number in range(count)]
        first = int(np.random.SeedSequence(self.sample).generate_state(1)[0]) + before
        return [-1 - (first + number) % _IDS for number in range(count)]

    def _ask(
        self,
        text: Continuation,
        chain: tuple[Strategy, bool],
        end: int,
        sample: int,
        stops: tuple[str, ...],
        **more: Any,
    ) -> Ask:
        until = functools.partial(_through, stops, self._frame, len(text)) if stops else None
        job = Extension(text.tokens, text._column("sample"), end, sample, until, keeps_ended=self._forks, **more)
        return Ask(text, chain[0], *text._start(*chain), job, stops)

    async def _run(self, asks: list[Ask]) -> list[Continuation]:
        self._ledger.tokens += sum({id(ask.text): ask.text._unread for ask in asks}.values())
        self._ledger.asks += asks
        await _pause()
        results = [ask.text._followed_by(ask.row, ask.rules) for ask in asks]
        self._ledger.tokens += sum(len(result) - len(ask.text) for result, ask in zip(results, asks, strict=True))
        return results


def resume(coroutine: Coroutine[Any, Any, Any]) -> None:
    """Run it up to its next request. At its end, this raises `StopIteration` with its result."""
    if coroutine.send(None) is not _PAUSE:
        raise TypeError(
            "a search can await only lm's methods and its own coroutines. In place of asyncio, use lm.gather"
        )


@types.coroutine
def _pause() -> Generator[object, None, None]:
    yield _PAUSE


def _through(stops: tuple[str, ...], frame: Frame, given: int, ids: Sequence[int], new: int) -> int | None:
    """How many of the `new` last ids it takes until what was drawn after the `given` ones holds one of the strings."""
    seen = len(ids) - new
    start = max(len(frame.request.tokens) + given, seen - max(len(stop.encode()) for stop in stops))

    def holds_one(count: int) -> bool:
        text = frame.vocabulary.tokenizer.decode(ids[start : seen + count], ids[:start])
        return any(stop in text for stop in stops)

    return bisect.bisect_left(range(new), True, lo=1, key=holds_one) if holds_one(new) else None
