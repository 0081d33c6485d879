"""Ranking metrics, and their confidence intervals."""

import numpy as np

CUTOFFS = (10, 20)
MISS = np.inf
RESAMPLES = 1000


def ranks(scores: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    """Each target's rank among the listed scores, from 1, or MISS if it is not listed. Ties count against the model."""
    own = np.where(is_target, scores, -np.inf).max(axis=1, keepdims=True, initial=-np.inf)
    return np.where(is_target.any(axis=1), (scores >= own).sum(axis=1), MISS)


def gains(rank: np.ndarray) -> dict[str, np.ndarray]:
    """Each example's part in each metric, in percent. P is the hit rate, as in BCHRec Eq. 22; MRR is its Eq. 23."""
    values = {"P": np.ones_like(rank), "MRR": 1 / rank, "NDCG": 1 / np.log2(rank + 1)}
    return {f"{name}@{k}": 100 * np.where(rank <= k, value, 0) for name, value in values.items() for k in CUTOFFS}


def means(rank: np.ndarray) -> dict[str, float]:
    return {name: float(gain.mean()) for name, gain in gains(rank).items()}


def intervals(
    values: dict[str, np.ndarray], session: np.ndarray, percent: float = 95
) -> dict[str, tuple[float, float]]:
    """Bootstrap intervals of means. A session's examples are not independent, so sessions are resampled whole."""
    _, session = np.unique(session, return_inverse=True)
    totals = np.stack([np.bincount(session), *(np.bincount(session, value) for value in values.values())], axis=1)
    random, count = np.random.default_rng(0), len(totals)
    sums = np.array(
        [np.bincount(random.integers(count, size=count), minlength=count) @ totals for _ in range(RESAMPLES)]
    )
    low, high = np.percentile(sums[:, 1:] / sums[:, :1], [50 - percent / 2, 50 + percent / 2], axis=0)
    return {name: (float(a), float(b)) for name, a, b in zip(values, low, high, strict=True)}
