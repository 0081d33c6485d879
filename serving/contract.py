"""What every export, both servers and the client agree on. Imports no framework."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

MODEL_NAME = "nextclick"
SEPARATOR = "\t"
DEFAULT_K = 20
DEFAULT_SIGNATURE = "serving_default"
MAX_REQUEST_ROWS, MAX_REQUEST_BYTES = 1024, 16 * 2**20
METRICS_PATH = "/monitoring/prometheus/metrics"

Arrays = dict[str, np.ndarray]


class Recommendation(NamedTuple):
    items: list[str]
    scores: list[float]
    fallback: bool  # no click was known, so these are the recently popular items


def as_ids(ids: Iterable[str]) -> list[str]:
    listed = list(ids)
    if isinstance(ids, str) or not all(isinstance(item, str) for item in listed):
        raise TypeError(f"Item ids must be a list of strings, such as ['007', 'B/2']; received {ids!r:.200}")
    if any(SEPARATOR in item for item in listed):
        raise ValueError(f"An item id cannot hold a tab; received {ids!r:.200}")
    return listed


def _join(ids: Iterable[str]) -> bytes:
    return SEPARATOR.join(as_ids(ids)).encode()


def request(
    sessions: Sequence[Iterable[str]],
    k: int = DEFAULT_K,
    deny: Iterable[str] = (),
    allow: Iterable[str] | None = None,
    exclude_seen: bool = False,
) -> Arrays:
    """The inputs of the `recommend` signature. `allow=None` allows every item, and `allow=[]` none."""
    # To the signature an empty string allows all, so an empty list goes as a lone separator, which names no item.
    allowed = b"" if allow is None else _join(allow) or SEPARATOR.encode()
    count = len(sessions)
    return {
        "session": np.array([_join(session) for session in sessions], object),
        "k": np.full(count, max(0, min(k, 2**31 - 1)), np.int32),
        "deny": np.array([_join(deny)] * count, object),
        "allow": np.array([allowed] * count, object),
        "exclude_seen": np.full(count, exclude_seen),
    }


def recommendations(outputs: Mapping[str, np.ndarray]) -> list[Recommendation]:
    """Any signature's outputs, without their padding."""
    rows = zip(outputs["items"], outputs["scores"], outputs["count"], outputs["fallback"], strict=True)
    return [
        Recommendation([item.decode() for item in items[:count]], scores[:count].tolist(), bool(fallback))
        for items, scores, count, fallback in rows
    ]
