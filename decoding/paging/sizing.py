"""How large the pages and the pools are."""

import bisect
import heapq
import math
from collections.abc import Mapping, Sequence

from decoding.paging.pool import Pool, pages_for
from decoding.paging.scheduler import Limits, Stream


def page_size_for(cap: int, prompt: int) -> int:
    """On an accelerator. A row leaves half a page empty, and each page costs a partial softmax."""
    length = max(cap, prompt // 4)
    return 32 if length <= 256 else min(256, max(64, 2 ** round(math.log2(length / 16))))


def page_size_on_cpu(slot_bytes: float) -> int:
    """By the bytes of a slot in one layer. The size decides the rounding, which must not depend on the cap."""
    return 32 if slot_bytes >= 4096 else 64


def coarse(count: int) -> int:
    """The next of two sizes to each doubling. A CPU's lanes then meet the same shapes, and share their compilations."""
    step = 1 << max(0, count.bit_length() - 2)
    return pages_for(count, step) * step


def pools_for(
    streams: Sequence[Stream], limits: Limits, page_size: int, page_bytes: Mapping[int | None, int], budget: int
) -> list[Pool]:
    """One for each window of `page_bytes`. Together they take at most `budget`, or else what the largest row needs.

    None is larger than what its rows would fill if all reached their cap.
    """
    bounds = {window: _bounds(streams, limits, page_size, window) for window in page_bytes}

    def capacities(scale: int) -> dict[int | None, int]:
        """Rows fill a window soon, and seldom reach a high cap, so the shares go by the square root."""
        return {
            window: max(least, min(most, scale * math.isqrt(most) // 256)) for window, (least, most) in bounds.items()
        }

    def is_too_large(scale: int) -> bool:
        return sum(pages * page_bytes[window] for window, pages in capacities(scale).items()) > budget

    scale = bisect.bisect_left(range(2**30), True, key=is_too_large) - 1
    return [Pool(page_size, pages, window, pages == bounds[window][1]) for window, pages in capacities(scale).items()]


def _bounds(streams: Sequence[Stream], limits: Limits, page_size: int, window: int | None) -> tuple[int, int]:
    """The pages of the largest row, which is read whole if it was evicted, and the most that running rows can hold."""
    seen = pages_for(window + limits.ahead + limits.beyond, page_size) + 1 if window else math.inf
    least, of_prompts, of_rows = 0, list[float](), list[float]()
    for stream in streams:
        beams = limits.sequences // len(stream.sequences)
        shared = [own.prompt_length // page_size for own in stream.sequences]
        whole = [pages_for(own.prompt_length + own.cap - 1 + limits.beyond, page_size) for own in stream.sequences]
        own = [pages - common for pages, common in zip(whole, shared, strict=True)]
        least = max(least, sum(shared) + beams * sum(own))
        of_prompts.append(sum(min(seen, pages) for pages in shared))
        of_rows += [beams * sum(min(seen, pages) for pages in own)] * min(limits.rows, len(stream.rows))
    most = sum(heapq.nlargest(limits.rows, of_prompts)) + sum(heapq.nlargest(limits.rows, of_rows))
    most = max(least, int(most) + (least if window else 0))
    return least, coarse(most) if limits.block > 1 else most
