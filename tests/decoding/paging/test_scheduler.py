"""The scheduler without a model. A page holds token ids here, so a test can read back what each sequence would see."""

import collections
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from decoding import DecodingError
from decoding.paging.pool import Pool
from decoding.paging.scheduler import Scheduler, Stream


def drawn(row, count):
    """A row's token depends on the row and the step alone. Most agree with their neighbours', and 0 ends a text."""
    lot = zlib.crc32(repr((row, count)).encode()) % 16
    return lot if lot < 3 else 5


def expected(row, cap):
    tokens = [drawn(row, count) for count in range(cap)]
    return tokens[: tokens.index(0) + 1] if 0 in tokens else tokens


def drive(pool, streams, most_rows, steps, cap):
    """Each row's text, and the scheduler. Every write and every read is checked on the way."""
    scheduler = Scheduler(pool, streams, most_rows=most_rows, steps=steps, max_new_tokens=cap)
    size, memory, texts = pool.page_size, collections.defaultdict(dict), {}

    def write(sequence, position, token):
        memory[sequence.pages[position // size]][position % size] = token

    for _ in range(10_000):
        if not (call := scheduler.next_call()):
            return texts, scheduler
        held = [sequence for stream in call.streams for sequence in stream.sequences]
        held += [sequence for _, sequence in scheduler._openings]
        counts = collections.Counter(page for sequence in held for page in sequence.pages)
        assert pool.holders == [counts[page] for page in range(len(pool.holders))]
        assert (
            pool.free == pool.capacity - len(counts) and sum(len(stream.rows) for stream in call.streams) <= most_rows
        )
        for target, source in call.copies:
            memory[target] = dict(memory[source])
        for sequence, start, tokens in call.readings:
            for position, token in enumerate(tokens, start):
                write(sequence, position, token)

        outcomes = []
        for stream in call.streams:
            text, rows, parted = list(stream.tokens), stream.rows, []
            for _ in range(scheduler.steps_of(stream)):
                for prompt, sequence in zip(stream.prompts, stream.sequences, strict=True):
                    whole = prompt + text
                    assert counts[sequence.pages[(len(whole) - 1) // size]] == 1
                    write(sequence, len(whole) - 1, whole[-1])
                    assert [memory[sequence.pages[n // size]][n % size] for n in range(len(whole))] == whole
                by_token = collections.defaultdict(list)
                for row in rows:
                    if (token := drawn(row, len(text))) == 0 or len(text) + 1 == cap:
                        assert texts.setdefault(row, ended := [*text, token]) is ended
                    else:
                        by_token[token].append(row)
                if not by_token:
                    rows = []
                    break
                (token, rows), *others = by_token.items()
                parted += [([*text[len(stream.tokens) :], other], of) for other, of in others]
                text.append(token)
            going_on = [(text[len(stream.tokens) :], rows)] if rows else []
            outcomes.append(going_on + parted[::-1])
        scheduler.settle(outcomes)
    raise AssertionError("the rows never end")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    prompts=st.lists(
        st.tuples(st.integers(0, 9), st.lists(st.integers(1, 2), min_size=1, max_size=6)), min_size=1, max_size=5
    ),
    copies=st.integers(1, 5),
    contexts=st.integers(1, 2),
    page_size=st.integers(1, 5),
    spare=st.integers(0, 30),
    most_rows=st.integers(1, 12),
    steps=st.integers(1, 4),
    cap=st.integers(1, 20),
)
def test_every_row_ends_on_its_own_text_and_no_page_is_lost_or_written_while_shared(
    prompts, copies, contexts, page_size, spare, most_rows, steps, cap
):
    texts = [([7] * opening + own, [8, *own])[:contexts] for opening, own in prompts]
    streams = [Stream(of, [(number, copy) for copy in range(copies)]) for number, of in enumerate(texts)]
    rows = [row for stream in streams for row in stream.rows]
    least = max(sum(-(-(len(prompt) + cap) // page_size) for prompt in of) for of in texts)
    pool = Pool(page_size, least + spare)
    found, _ = drive(pool, streams, most_rows, steps, cap)
    assert found == {row: expected(row, cap) for row in rows}
    assert pool.free == pool.capacity and not any(pool.holders)


def test_a_full_pool_evicts_and_a_large_one_does_not():
    def evictions(capacity):
        return drive(Pool(2, capacity), [Stream(([1],), [(n, 0)]) for n in range(12)], 12, 1, 30)[1].evictions

    assert evictions(16) > 0 == evictions(200)


def test_a_common_opening_and_equal_rows_are_read_once():
    streams = [Stream(([7] * 8 + [n, n],), [(n, 0), (n, 1)]) for n in range(3)]
    call = Scheduler(pool := Pool(4, 99), streams, most_rows=6, steps=1, max_new_tokens=5).next_call()
    assert [len(reading.tokens) for reading in call.readings] == [9, 1, 1]
    assert len(call.streams) == 3 and pool.capacity - pool.free == 2 + 3


def test_a_prompt_that_cannot_fit_is_refused_with_what_would():
    with pytest.raises(DecodingError, match="There is room for 6 new ones"):
        Scheduler(Pool(4, 4), [Stream(([1] * 10,), [0])], most_rows=1, steps=1, max_new_tokens=30)
