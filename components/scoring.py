"""Scoring held-out sessions through a model's `recommend` signature, so that evaluation and serving cannot differ."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from nextclick.components.summaries import Sample, Score, Scores, Slice
from nextclick.models import metrics
from nextclick.models.baselines import BASELINES
from nextclick.models.settings import ModelSettings
from nextclick.models.snapshot import Snapshot
from nextclick.serving import contract
from nextclick.serving.contract import Arrays
from nextclick.serving.signatures import Signatures

Ask = Callable[[str, Arrays], Arrays]  # runs a signature
SIMPLE_BASELINES = ("popularity", "recent")
LISTED = max(metrics.CUTOFFS)
SENT_CLICKS = 1000  # no model reads more
HEAD_SHARE, SHORT_PREFIX, SAMPLES = 0.2, 5, 8


class Ranked(NamedTuple):
    ranks: np.ndarray
    recommended: set[bytes]


class Examples:
    """Every prefix of `sessions` with at least `min_prefix` clicks, and the click that followed it."""

    def __init__(self, sessions: list[list[str]], min_prefix: int = 1) -> None:
        self.sessions, self.min_prefix = sessions, min_prefix
        counts = [max(len(session) - min_prefix, 0) for session in sessions]
        self.session = np.repeat(np.arange(len(sessions)), counts)

    def __len__(self) -> int:
        return len(self.session)

    def __iter__(self) -> Iterator[tuple[list[str], str]]:
        for session in self.sessions:
            for end in range(self.min_prefix, len(session)):
                yield session[max(0, end - SENT_CLICKS) : end], session[end]

    def rank(self, ask: Ask) -> Ranked:
        """Asks for one item more than is scored, to see a tie across the last place."""
        ranks, recommended, examples = [], set(), iter(self)
        while batch := list(islice(examples, 2048)):
            answer = ask("recommend", contract.request([prefix for prefix, _ in batch], LISTED + 1))
            targets = np.array([target.encode() for _, target in batch], object)
            ranks.append(metrics.ranks(answer["scores"], answer["items"] == targets[:, None]))
            recommended.update(answer["items"][:, :LISTED].ravel().tolist())
        return Ranked(np.concatenate(ranks), recommended - {b""})

    @cached_property
    def facts(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Each example's target, the length of its prefix, and whether the target is in the prefix."""
        targets, lengths, repeats = zip(
            *((target, len(prefix), target in prefix) for prefix, target in self), strict=True
        )
        return list(targets), np.array(lengths), np.array(repeats)


def baseline_ranks(examples: Examples, snapshot: Snapshot, ids: list[str]) -> dict[str, np.ndarray]:
    models = {name: BASELINES[name].counted(ModelSettings(name=name), snapshot) for name in SIMPLE_BASELINES}
    return {name: examples.rank(Signatures(model, ids, snapshot.trending).run).ranks for name, model in models.items()}


def _score(ranks: np.ndarray, examples: Examples) -> Score:
    return Score(metrics=metrics.means(ranks), intervals=metrics.intervals(metrics.gains(ranks), examples.session))


def score(
    ask: Ask, examples: Examples, snapshot: Snapshot, ids: list[str], describes: str
) -> tuple[Scores, dict[str, np.ndarray]]:
    """The scores of a model that was fitted to `snapshot`, and the ranks behind them: its own and the baselines'."""
    found, baselines = examples.rank(ask), baseline_ranks(examples, snapshot, ids)
    ranks = {"model": found.ranks, **baselines}
    targets, lengths, repeats = examples.facts
    standing = dict(zip(ids, np.argsort(np.argsort(-snapshot.clicks, kind="stable")) / len(ids), strict=True))
    place = np.array([standing.get(target, np.inf) for target in targets])
    slices = {
        f"short session (up to {SHORT_PREFIX} clicks)": lengths <= SHORT_PREFIX,
        "long session": lengths > SHORT_PREFIX,
        "repeat target": repeats,
        "new target": ~repeats,
        "head target (most clicked fifth)": place < HEAD_SHARE,
        "tail target": place >= HEAD_SHARE,
    }
    shown = list(islice(examples, len(examples) // (2 * SAMPLES), None, len(examples) // SAMPLES + 1))
    answers = contract.recommendations(ask("recommend", contract.request([prefix for prefix, _ in shown], 5)))
    scores = Scores(
        **dict(_score(found.ranks, examples)),
        describes=describes,
        sessions=len(np.unique(examples.session)),
        examples=len(examples),
        unknown_targets=100 * np.isinf(place).mean(),
        coverage=100 * len(found.recommended) / len(ids),
        baselines={name: _score(rank, examples) for name, rank in baselines.items()},
        slices={
            name: Slice(examples=mask.sum(), metrics={who: metrics.means(rank[mask]) for who, rank in ranks.items()})
            for name, mask in slices.items()
            if mask.any()
        },
        samples=[
            Sample(session=prefix[-8:], target=target, recommended=answer.items)
            for (prefix, target), answer in zip(shown, answers, strict=True)
        ],
    )
    return scores, ranks
