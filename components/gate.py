"""Whether a model may replace the live one."""

from typing import NamedTuple

import numpy as np

from nextclick.components.summaries import Verdict
from nextclick.models import metrics

JUDGED = ("P@20", "MRR@20")
MIN_SESSIONS = 30  # fewer cannot be resampled into an honest interval
CONFIDENCE = 99  # percent; up to six comparisons are made every night, and each could refuse by chance


class Match(NamedTuple):
    """The ranks that the candidate and a rival gave the same examples."""

    rival: str
    ours: np.ndarray
    theirs: np.ndarray
    session: np.ndarray


def _judge(match: Match) -> tuple[bool, str]:
    sessions = len(np.unique(match.session))
    if sessions < MIN_SESSIONS:
        return True, f"{sessions} held-out sessions are too few to compare it with {match.rival}."
    ours, theirs = metrics.gains(match.ours), metrics.gains(match.theirs)
    bounds = metrics.intervals({name: ours[name] - theirs[name] for name in JUDGED}, match.session, CONFIDENCE)
    worse = [name for name in JUDGED if bounds[name][1] < 0]
    figures = " and ".join(
        f"{name} {ours[name].mean():.2f} against {theirs[name].mean():.2f}" for name in worse or JUDGED
    )
    if worse:
        return False, f"It is worse than {match.rival}, beyond noise: {figures}, on {sessions:,} sessions."
    return True, f"It is no worse than {match.rival}: {figures}, on {sessions:,} sessions."


def judge(matches: list[Match], notes: list[str]) -> Verdict:
    """Refuses only what is worse beyond noise, so a log too small to tell still gets its model."""
    results = sorted(map(_judge, matches), key=lambda result: result[0])
    return Verdict(passed=all(passed for passed, _ in results), reasons=[reason for _, reason in results] + notes)
