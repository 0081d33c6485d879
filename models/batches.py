"""Scoring many sessions in bounded memory. Imports no framework."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
THREADS = min(os.cpu_count() or 1, 8)


def scoring_batch(num_items: int, copied: int = 1) -> int:
    """How many sessions to score at once, so that memory depends on neither their number nor the catalogue.

    `copied` is how many floats a session gathers. Past 32 MB, malloc maps new pages for each batch, at twice the time.
    """
    return max(1, min(64, 2**22 // num_items, 7_000_000 // copied))


def in_parts(function: Callable[[slice], T], count: int, size: int, threads: int = THREADS) -> Iterator[T]:
    """`function` of each run of `size` rows, in order. Whole calls share the cores better than a model's small ops."""
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, (slice(start, start + size) for start in range(0, count, size)))
