"""Tells a model, in arrays, where its new tokens go in the pool and which pages each of them attends to."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from numpy.typing import NDArray

from decoding.paging.pool import NOWHERE, pages_for

Ints = NDArray[np.signedinteger]

# A walk has room for so many visits, or for four times as many, and so on. Each size is a compilation.
_FEWEST_VISITS = 256


class Walk(NamedTuple):
    """Visits that are made a tile at a time. A visit takes some rows through pages that they have in common.

    No row is twice in one tile, and each meets its pages in their order.
    """

    readers: Ints
    """[tiles, visits, rows]."""
    firsts: Ints
    """[tiles, visits]: the first page, as a column of the table."""
    strides: Ints
    """[tiles]: how many times it goes on by a `span`."""
    span: Ints
    """The numbers from 0 of the pages that are read together."""
    tiles: Any
    """How many are filled."""


class Spread(NamedTuple):
    """Visits that are all made at once, to one page each."""

    pages: Ints | None
    """[visits, 1]. None is every page of the pool, which is then read where it lies."""
    starts: Ints
    readers: Ints
    entries: Ints
    """[rows, width]: where a row stands among the flattened `readers` for each of its pages, or -1."""


class Table(NamedTuple):
    """The rows' pages in one pool, and the visits that bring each row to each of its pages once."""

    pages: Ints
    """[rows, width]. An entry that holds nothing lies past the pool's end. There may be more rows than tokens."""
    walks: tuple[Walk, ...] = ()
    spreads: tuple[Spread, ...] = ()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class View:
    """Where a model's new tokens belong. Its methods serve a model whose pages are arrays of [pages, slots, ...]."""

    positions: Int[Array, "rows n"]
    places: Int[Array, "rows n"]
    """Where in its row's pages each is stored. That is its position, unless several are tried for one position."""
    tables: tuple[Table, ...]
    windows: tuple[int | None, ...] = dataclasses.field(metadata={"static": True})

    def table(self, window: int | None = None) -> Table:
        return self.tables[self.windows.index(window)]

    def store(self, pages: Array, new: Array, window: int | None = None) -> Array:
        """Put an entry for each new token, as [rows, n, ...], into a layer's pages."""
        number, slot = jnp.divmod(self.places, pages.shape[1])
        page = jnp.take_along_axis(self.table(window).pages[: len(number)], number, axis=1, fill_value=NOWHERE)
        return pages.at[page, slot].set(new, mode="drop")

    def gather(self, pages: Array, window: int | None = None) -> tuple[Array, Bool[Array, "rows n length"]]:
        """Each row's entries as [rows, length, ...], and which of them each new token sees. Store those first."""
        entries = jax.lax.collapse(
            jnp.take(pages, self.table(window).pages[: len(self.places)], axis=0, mode="clip"), 1, 3
        )
        held, positions = jnp.arange(entries.shape[1])[None, None], self.positions[..., None]
        is_earlier = (held < positions) & (held > positions - (window or NOWHERE))
        return entries, is_earlier | (held == self.places[..., None])


@dataclasses.dataclass(frozen=True)
class Reach:
    """On the host, the pages of some rows, and which of them their new tokens see."""

    pages: Ints
    """[rows, width]."""
    seen: NDArray[np.bool_]
    page_size: int

    @classmethod
    def of(cls, pages: Ints, starts: Ints, ends: Ints, page_size: int, window: int | None) -> "Reach":
        """The new tokens of each row lie from its start up to its end."""
        firsts = np.arange(pages.shape[1]) * page_size
        seen = (firsts < ends[:, None]) & (firsts + page_size > starts[:, None] - (window or NOWHERE) + 1)
        return cls(pages, seen, page_size)

    @functools.cached_property
    def readers(self) -> Ints:
        """By page, how many rows see it."""
        return np.bincount(self.pages[self.seen], minlength=1).astype(np.int32)

    def in_turn(self, together: int) -> Table:
        """For a CPU's step. Pages that several rows share are visited by up to `together` of them at once."""
        is_shared = self._with_readers(3)
        return Table(self.pages, (self._runs(is_shared, together), self._runs(self.seen & ~is_shared, 1)))

    def by_text(self, texts: Ints, together: int, in_a_tile: int, span: int) -> Table:
        """Where the rows are the tokens of these `texts`. A visit takes up to `together` tokens of one text."""
        _, readers = _visits(texts[:, None], np.ones((len(texts), 1), bool), together)
        seen = (self.seen.take(readers, axis=0, mode="clip") & (readers != NOWHERE)[..., None]).any(axis=1)
        return Table(self.pages, (_walk(readers, seen.argmax(axis=1), seen.sum(axis=1), in_a_tile, span),))

    def at_once(self, pool_size: int, in_place: int, visits: int, together: int) -> Table:
        """For an accelerator's step. A page with over `in_place` rows is gathered, once for each `together` of them."""
        is_shared = self._with_readers(in_place + 1)
        own = self._spread(self.seen & ~is_shared, in_place, pool_size, is_in_place=True)
        return Table(self.pages, spreads=(own, self._spread(is_shared, together, visits, is_in_place=False)))

    def _spread(self, seen: NDArray[np.bool_], together: int, size: int, is_in_place: bool) -> Spread:
        columns, rows = _visits(self.pages, seen, together)
        pages = self.pages[rows[:, 0], columns]
        visits = pages if is_in_place else np.arange(len(pages))
        starts, readers = np.zeros(size, np.int32), np.zeros((size, together), np.int32)
        starts[visits], readers[visits] = columns * self.page_size, rows
        entries, (number, place) = np.full_like(self.pages, -1), np.nonzero(rows != NOWHERE)
        entries[rows[number, place], columns[number]] = visits[number] * together + place
        return Spread(None if is_in_place else padded(pages[:, None], size), starts, readers, entries)

    def _with_readers(self, least: int) -> NDArray[np.bool_]:
        return self.seen & (self.readers.take(self.pages, mode="clip") >= least)

    def _runs(self, seen: NDArray[np.bool_], together: int) -> Walk:
        """Visits that follow each other with the same rows become one."""
        columns, readers = _visits(self.pages, seen, together)
        order = np.argsort(readers[:, 0], kind="stable")
        columns, readers = columns[order], readers[order]
        goes_on = (np.diff(columns, prepend=-2) == 1) & (np.diff(readers, axis=0, prepend=-1) == 0).all(axis=1)
        starts = np.flatnonzero(~goes_on)
        counts, order = np.diff(starts, append=len(columns)), np.argsort(columns[starts], kind="stable")
        return _walk(readers[starts[order]], columns[starts[order]], counts[order])


def _walk(readers: Ints, firsts: Any, counts: Any, in_a_tile: int = 1, span: int = 1) -> Walk:
    tiles, room = pages_for(len(readers), in_a_tile), _FEWEST_VISITS // in_a_tile
    while room < tiles:
        room *= 4
    readers = padded(readers, room * in_a_tile, NOWHERE).reshape(room, in_a_tile, -1)
    firsts, counts = (padded(part, room * in_a_tile).reshape(room, in_a_tile) for part in (firsts, counts))
    return Walk(readers, firsts, -(-counts.max(axis=1) // span), np.arange(span, dtype=np.int32), np.int32(tiles))


def _visits(keys: Ints, seen: NDArray[np.bool_], together: int) -> tuple[Ints, Ints]:
    """Group the rows that have the same key in a column. Return each group's column, in order, and its rows."""
    rows, columns = np.nonzero(seen)
    joint = columns * NOWHERE + keys[rows, columns]
    order = np.argsort(joint, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(joint[order], joint[order])
    is_first = rank % together == 0
    readers = np.full((is_first.sum(), together), NOWHERE, np.int32)
    readers[np.cumsum(is_first) - 1, rank % together] = rows[order]
    return columns[order][is_first], readers


def padded(values: Any, size: int, filler: int = 0) -> Ints:
    values = np.asarray(values, np.int32)
    whole = np.full((size, *values.shape[1:]), filler, np.int32)
    whole[: len(values)] = values
    return whole
