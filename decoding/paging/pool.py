"""Counts who holds each page of the pool. What the pages hold lies on the device."""

import dataclasses
import heapq


@dataclasses.dataclass(eq=False)
class Sequence:
    """A text that a model has read. Its token at position n lies in page number n // page_size of its own."""

    pages: list[int] = dataclasses.field(default_factory=list)
    length: int = 0


class Pool:
    """It hands out the lowest free page, so that the part in use stays dense."""

    def __init__(self, page_size: int, capacity: int) -> None:
        self.page_size, self.capacity = page_size, capacity
        self.holders: list[int] = []
        """For each page that was ever in use, how many sequences hold it."""
        self._returned: list[int] = []
        self._copies: dict[int, int] = {}

    @property
    def free(self) -> int:
        return self.capacity - len(self.holders) + len(self._returned)

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_size)

    def fork(self, sequence: Sequence, length: int) -> Sequence:
        """Its first tokens, in the same pages. One that is partly filled is copied when either goes on."""
        pages = sequence.pages[: self.pages_for(length)]
        for page in pages:
            self.holders[page] += 1
        return Sequence(pages, length)

    def lacking(self, sequence: Sequence, tokens: int) -> int:
        """How many pages it takes to make room for so many more."""
        return max(0, self.pages_for(sequence.length + tokens) - len(sequence.pages)) + self._shares_its_end(sequence)

    def reserve(self, sequence: Sequence, tokens: int) -> None:
        """Make room for so many more, in pages that nobody else holds."""
        if self._shares_its_end(sequence):
            number = sequence.length // self.page_size
            source, sequence.pages[number] = sequence.pages[number], self._take()
            self.holders[source] -= 1
            self._copies[sequence.pages[number]] = source
        while len(sequence.pages) * self.page_size < sequence.length + tokens:
            sequence.pages.append(self._take())

    def release(self, sequence: Sequence) -> None:
        for page in sequence.pages:
            self.holders[page] -= 1
            if not self.holders[page]:
                heapq.heappush(self._returned, page)
                self._copies.pop(page, None)
        sequence.pages, sequence.length = [], 0

    def take_copies(self) -> list[tuple[int, int]]:
        """Pairs of a page and its source. They must be copied in this order, before anything else is written."""
        copies, self._copies = list(self._copies.items()), {}
        return copies

    def _shares_its_end(self, sequence: Sequence) -> bool:
        number = sequence.length // self.page_size
        return number < len(sequence.pages) and self.holders[sequence.pages[number]] > 1

    def _take(self) -> int:
        if self._returned:
            page = heapq.heappop(self._returned)
        else:
            assert len(self.holders) < self.capacity, "the scheduler asks only for pages that are free"
            page = len(self.holders)
            self.holders.append(0)
        self.holders[page] = 1
        return page
