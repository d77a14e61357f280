"""The host's side of decoding: drive the compiled loop, apply stops, and collect each row."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from decoding.batching.batch import Batch, Group, columns_of, map_rows, seed_key
from decoding.batching.protocol import LanguageModel, LookaheadModel, PooledModel
from decoding.batching.sharding import RowSharding
from decoding.engine import cache, compaction, scan, selecting
from decoding.engine.generation import Copy, Generation
from decoding.engine.host_state import HostState, Stop
from decoding.engine.pooled import PooledModels
from decoding.engine.prompts import Prompts, for_lengths, with_exits
from decoding.engine.sampling import Row, Sampler
from decoding.errors import DecodingError
from decoding.notation import Strategies, parse
from decoding.paging.pool import Pool
from decoding.paging.scheduler import Scheduler, Stream
from decoding.rules.history import fewest_tokens
from decoding.search.method import Consulting, Sampling, method_of, sampling_for
from decoding.strategies import chain
from decoding.strategies.component import is_shared
from decoding.strategies.rule import Context, Logits
from decoding.strategies.strategy import Strategy
from decoding.strategies.vocabulary import Tokenizer, Vocabulary

# Steps in one compiled call. Between calls the host applies stops, grows the cache, and can be interrupted.
SEGMENT = 8
# Under a higher cap, rows are sampled over a pool of pages. Under this one, a rectangle wastes little and is faster.
LONGEST_RECTANGLE = 512
PAGE_SIZE = 32


def batch_kind(strategy: Strategy) -> Hashable:
    """Strategies can share a batch if this is equal: all that sample from the same logits, or else one structure."""
    if (method := method_of(strategy)).candidates or not strategy.search:
        return method.candidates, sampling_for(strategy.rules)
    return jax.tree.structure(strategy)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoder:
    """A model with the settings that all its batches share."""

    model: LanguageModel
    vocabulary: Vocabulary
    helpers: Mapping[str, LanguageModel]
    max_new_tokens: int
    seed: int
    eos_ids: Sequence[int]
    stop: Stop | None = None
    cut: Callable[[Sequence[int], str, Sequence[int]], str] = lambda prompt, text, passed: text
    """Takes a stop string, and what follows it, off the text after a prompt. None counts in the passed tokens."""
    sharding: RowSharding = dataclasses.field(default_factory=RowSharding)
    pool_bytes: int = 2**31
    """The most that a pool may take. It is larger if one row needs that."""

    def decode(
        self,
        prompts: Prompts,
        copies: Sequence[Copy],
        progress: Callable[[int, int], None] = lambda drawn, settled: None,
    ) -> list[Generation]:
        """Continue each prompt once for each of `copies`, which must be of one `batch_kind`.

        Every few steps `progress` is told how many tokens became final, and how much of the batch's rows times
        `max_new_tokens` is thereby behind us.
        """
        if method_of(copies[0].strategy).candidates:
            return self._select(prompts, copies, progress)
        if self.is_pooled(copies):
            rows, sampler = self._sampler(prompts, copies)
            for stepped in sampler.steps():
                left = sum(self.max_new_tokens - len(row.trace) for row in stepped if row.finish_reason)
                progress(len(stepped), len(stepped) + left)
            return [row.generation() for row in rows]
        if not isinstance(method_of(copies[0].strategy), Sampling) and len(groups := self._groups(copies)) > 1:
            # A search reads one group's rules, and binding may have given the copies arrays of unlike shapes.
            parts = [self.decode(prompts, copies[columns], progress) for columns in columns_of(groups)]
            by_key = {(row.prompt_id, row.strategy, row.sample): row for part in parts for row in part}
            return [by_key[prompt_id, *copy] for prompt_id in prompts.given for copy in copies]
        drawn = settled = 0
        for host in self.segments(prompts, copies, SEGMENT):
            progress(host.drawn - drawn, host.settled - settled)
            drawn, settled = host.drawn, host.settled
        return host.generations()

    def is_pooled(self, copies: Sequence[Copy]) -> bool:
        """Whether they are decoded over a pool of pages, and not as a rectangle."""
        is_sampled = isinstance(method_of(copies[0].strategy), Sampling)
        is_offered = all(isinstance(model, PooledModel) and model.has_pool for model in self._models(copies))
        return is_sampled and is_offered and self.sharding.is_serial and self.max_new_tokens > LONGEST_RECTANGLE

    def _sampler(self, prompts: Prompts, copies: Sequence[Copy]) -> tuple[list[Row], Sampler]:
        """The rows by prompt and copy, and what decodes them."""
        groups = self._groups(copies)
        method = method_of(groups[0].strategy)
        templates, exits = (method.contexts, method.exits) if isinstance(method, Consulting) else ((), ())
        contexts = [prompts, *map(prompts.in_other_context, templates)]
        places = [(number, copy) for number, group in enumerate(groups) for copy in range(group.samples.size)]
        streams = [
            Stream(
                tuple(list(map(int, context.given[prompt_id])) for context in contexts),
                [Row(prompt_id, copy, *place) for copy, place in zip(copies, places, strict=True)],
            )
            for prompt_id in prompts.given
        ]
        rows = [row for stream in streams for row in stream.rows]
        lengths = [len(prompt) for stream in streams for prompt in stream.prompts]
        longest = max(lengths) + self.max_new_tokens
        models = [with_exits(for_lengths(model, min(lengths), longest - 1), exits) for model in self._models(copies)]

        page_bytes = sum(cache.size_of(jax.eval_shape(lambda m: m.new_pool(1, PAGE_SIZE), model)) for model in models)
        pool = Pool(PAGE_SIZE, max(self.pool_bytes // page_bytes, len(contexts) * (longest // PAGE_SIZE + 1)))
        most = len(prompts.ids) * len(copies) * len(contexts)
        first_pages = len(prompts.ids) * len(contexts) * (prompts.tokens.shape[1] // PAGE_SIZE) + 2 * most
        scheduler = Scheduler(pool, streams, most_rows=len(rows), steps=1, max_new_tokens=self.max_new_tokens)
        on_device = PooledModels(models, pool, most, first_pages)
        settings = seed_key(self.seed), self.eos_ids, self.max_new_tokens, self.stop
        return rows, Sampler(scheduler, on_device, groups, len(prompts.ids), *settings)

    def _groups(self, copies: Sequence[Copy]) -> tuple[Group, ...]:
        if not 0 <= self.seed < 2**32:
            raise DecodingError(f"the seed must be from 0 to {2**32 - 1}, not {self.seed}")
        if isinstance(method := method_of(copies[0].strategy), Consulting):
            copies = [Copy(Strategy(strategy.rules, method.on(self.model)), sample) for strategy, sample in copies]
        return group_copies(copies, self.vocabulary)

    def _select(
        self, prompts: Prompts, copies: Sequence[Copy], progress: Callable[[int, int], None]
    ) -> list[Generation]:
        rounds, drawn = selecting.rounds_of(copies), {}
        share = len(copies) / sum(map(len, rounds))
        for batch in rounds:
            for row in self.decode(prompts, batch, lambda tokens, settled: progress(tokens, round(settled * share))):
                drawn[row.prompt_id, row.strategy, row.sample] = row

        def text_of(row: Generation) -> str:
            shown = row.tokens[:-1] if row.finish_reason == "eos" else row.tokens
            prompt = prompts.given[row.prompt_id]
            passed = shown[: fewest_tokens(row.strategy.rules)].tolist()
            return self.cut(prompt, self.vocabulary.tokenizer.decode(shown.tolist(), prompt), passed)

        return [
            selecting.select(copy, [drawn[prompt_id, *each] for each in selecting.candidates_of(copy)], text_of)
            for prompt_id in prompts.given
            for copy in copies
        ]

    def segments(self, prompts: Prompts, copies: Sequence[Copy], steps: int) -> Iterator[HostState]:
        """Decode a batch, and show it after every `steps` steps.

        An accelerator is kept one segment ahead of the host, so that it does not wait while stops are looked for. On
        CPU the two share their cores, and a row that has stopped would only run for longer.
        """
        batch, reach = self.batch(prompts, copies), method_of(copies[0].strategy).reach
        stages = self.stage_sizes(len(prompts.ids), copies)  # the caches' slots now, and in each stage to come
        slots = stages[0]
        state = scan.start(batch, self.max_new_tokens, slots)
        host = HostState(prompts, copies, self.max_new_tokens, self.eos_ids, self.stop)
        unread: collections.deque[scan.SegmentResult] = collections.deque()
        most_unread = 1 if batch.sharding.is_serial else 2
        # Nothing is fetched before the first steps, so that they are compiled while the prompts are being read.
        while host.active.any():
            while len(unread) < most_unread and (step := host.step + len(unread) * steps) < self.max_new_tokens:
                # Take out the rows that have ended. The smaller batch is not worth further stages.
                if smaller := compaction.compact(batch, state, host.active, self.max_new_tokens - step, stages[-1]):
                    prompts.forget()
                    batch, state = smaller
                    stages = stages[-1:]

                # Grow the caches if the next segment could overrun them.
                needed = max(host.step, host.count.max()) + (len(unread) + 1) * steps * reach
                stages = [size for size in stages if size >= needed] or stages[-1:]
                if stages[0] != slots:
                    slots = stages[0]
                    state = state._replace(caches=cache.grow(batch, state.caches, slots))

                state, result = scan.advance(batch, state, steps, host.stopped)
                unread.append(result)
            host.update(unread.popleft(), state.trace)
            yield host

    def stage_sizes(self, prompts: int, copies: Sequence[Copy]) -> list[int]:
        """The slots of a batch's caches, as they grow."""
        method, rows = method_of(copies[0].strategy), prompts * len(copies)
        sizes = cache.stage_sizes(rows * method.beams, self.max_new_tokens, SEGMENT, method.reach)
        is_lean = method.is_lean(self._models(copies), self.sharding.over(prompts), rows * self.max_new_tokens)
        return sizes[-1:] if is_lean else sizes

    def first_stages(self, prompt: Prompts, strategy: Strategy) -> list[np.ndarray]:
        """The logits after the one `prompt`, and after each rule in turn."""

        def stages(bound: Strategy, context: Context, *given: Logits) -> list[Logits]:
            consulted, logits = method_of(bound).consult(context, *given)
            return chain.stages(bound.rules, logits, consulted, chain.start(bound.rules, context))

        batch = self.batch(prompt, [Copy(strategy, 0)])
        nothing = jnp.full((1, 1, 1), -1, jnp.int32)
        rows = map_rows(
            batch, batch.groups[0], stages, nothing, jnp.int32(0), *(model.first_logits(1) for model in batch.models)
        )
        return [np.asarray(row[0, 0]) for row in rows]

    def batch(self, prompts: Prompts, copies: Sequence[Copy]) -> Batch:
        """Prefill, and gather what the compiled loop needs."""
        method, models = method_of(copies[0].strategy), self._models(copies)
        if method.looks_ahead and not all(isinstance(model, LookaheadModel) for model in models):
            raise DecodingError(f"{method.name} needs models that offer the protocol decoding.LookaheadModel")
        sharding = self.sharding.over(len(prompts.ids))
        if isinstance(method, Consulting):
            method = method.on(self.model)
            readings = [(prompts, self.model, method.exits)]
            readings += [(prompts.in_other_context(template), self.model, ()) for template in method.contexts]
        else:
            readings = [(prompts, model, ()) for model in models]
        return Batch(
            tuple(read.read_by(model, self.max_new_tokens, sharding, exits) for read, model, exits in readings),
            prompts=jnp.asarray(prompts.tokens),
            lengths=jnp.asarray(prompts.lengths),
            prompt_ids=jnp.asarray(prompts.ids),
            groups=self._groups(copies),
            key=seed_key(self.seed),
            eos_ids=jnp.asarray(np.array(self.eos_ids, np.int32)),
            max_new_tokens=jnp.int32(self.max_new_tokens),
            sharding=sharding,
        )

    def _models(self, copies: Sequence[Copy]) -> list[LanguageModel]:
        helper = method_of(copies[0].strategy).helper
        if helper is not None and helper not in self.helpers:
            raise DecodingError(f"{copies[0].strategy} needs the model {helper!r} among the helpers")
        return [self.model] if helper is None else [self.model, self.helpers[helper]]


def generate(
    model: LanguageModel,
    prompts: Sequence[Sequence[int]],
    strategies: Strategies,
    *,
    max_new_tokens: int,
    samples: int = 1,
    seed: int = 0,
    eos_ids: Sequence[int] = (),
    tokenizer: Tokenizer | None = None,
    helpers: Mapping[str, LanguageModel] | None = None,
) -> list[Generation]:
    """Continue every prompt `samples` times under every strategy, with all prompts in one batch.

    The result is ordered by prompt, then strategy, then sample. A prompt's id is its position. `tokenizer` serves
    rules that name tokens by their text, and `helpers` holds the amateur and draft models that strategies name.
    """
    copies = [Copy(strategy, sample) for strategy in parse(strategies) for sample in range(samples)]
    if not (len(prompts) and copies and max_new_tokens > 0):
        raise DecodingError("generate needs at least one prompt, strategy, sample and new token")
    padded = Prompts(dict(enumerate(prompts)))
    vocabulary = Vocabulary(padded.read_by(model, max_new_tokens).logits.shape[1], tokenizer)
    decoder = Decoder(
        model=model,
        vocabulary=vocabulary,
        helpers=helpers or {},
        max_new_tokens=max_new_tokens,
        seed=seed,
        eos_ids=eos_ids,
    )
    batches = collections.defaultdict(list)
    for copy in copies:
        batches[batch_kind(copy.strategy)].append(copy)
    rows = {(g.prompt_id, g.strategy, g.sample): g for batch in batches.values() for g in decoder.decode(padded, batch)}
    return [rows[prompt_id, *copy] for prompt_id in range(len(prompts)) for copy in copies]


def group_copies(copies: Sequence[Copy], vocabulary: Vocabulary) -> tuple[Group, ...]:
    """Bind the rules, and stack the parameters of neighbouring copies that share a structure."""
    strategies = dict.fromkeys(copy.strategy for copy in copies)
    bound = {s: dataclasses.replace(s, rules=chain.bind(s.rules, vocabulary)) for s in strategies}
    runs = itertools.groupby(
        (Copy(bound[strategy], sample) for strategy, sample in copies),
        key=lambda copy: (
            jax.tree.structure(copy),
            [leaf if is_shared(leaf) else np.shape(leaf) for leaf in jax.tree.leaves(copy, is_shared)],
        ),
    )

    def stacked(*values: Any) -> Any:
        return values[0] if is_shared(values[0]) else jnp.asarray(np.array(values))

    return tuple(Group(*jax.tree.map(stacked, *run, is_leaf=is_shared)) for _, run in runs)
