"""Evaluate: score the exports, and judge the model against the baselines and the live one."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from nextclick.components import gate
from nextclick.components.hypergraph import read_snapshot
from nextclick.components.records import SessionBlock, read_part
from nextclick.components.scoring import SIMPLE_BASELINES, Examples, score
from nextclick.components.settings import EvaluationSettings
from nextclick.components.summaries import (
    FINAL,
    MEASURED,
    RANKS,
    Counted,
    Evaluated,
    Ingested,
    Lineage,
    Scores,
    Trained,
)
from nextclick.components.workspace import Release
from nextclick.serving.errors import UserError
from nextclick.serving.runtime import Runtime
from nextclick.serving.versions import describe


def _sample(block: SessionBlock, limit: int) -> SessionBlock:
    """Sessions with at most `limit` examples in all, so that the cost does not grow with the log.

    A very long one gives only its first clicks, or a few bots would fill the sample.
    """
    if (block.lengths - 1).sum() <= limit:
        return block
    place = np.arange(len(block.clicks)) - np.repeat(block.sessions.starts, block.lengths)
    block = block.keep_clicks(place <= max(1, limit // 100))
    order = np.random.default_rng(0).permutation(len(block.lengths))
    return block.take(np.sort(order[np.cumsum(block.lengths[order] - 1) <= limit]))


def _against_live(
    live: Release, lineage: Lineage, summary: Ingested, block: SessionBlock, examples: Examples, ours: np.ndarray
) -> gate.Match | None:
    """Only on sessions that neither model has trained on. None if there are none."""
    rival = f"the live model (version {live.export.name})"
    if live.lineage.holdout == lineage.holdout:  # it was measured on these very sessions, before it learned from them
        return gate.Match(rival, ours, np.load(live.checkpoint / RANKS), examples.session)
    if summary.new_after is None or Ingested.read(live.checkpoint).newest > summary.new_after:
        return None
    unseen = (block.starts > summary.new_after)[examples.session]
    with suppress(UserError), Runtime(live.export) as runtime:  # a damaged live model must not block its successor
        return gate.Match(rival, ours[unseen], examples.rank(runtime.run).ranks[unseen], examples.session[unseen])
    return None


def evaluate(
    ingested: Path,
    counted: Path,
    trained: Path,
    settings: EvaluationSettings,
    lineage: Lineage,
    live: Release | None,
    out: Path,
) -> None:
    """The gate reads the holdout part alone. A test part is scored once, by the final model, and steers nothing."""
    summary, model = Ingested.read(ingested), describe(trained / FINAL).settings

    def scored(export: str, snapshot: str, examples: Examples, describes: str) -> tuple[Scores, dict[str, np.ndarray]]:
        with Runtime(trained / export) as runtime:
            return score(runtime.run, examples, *read_snapshot(ingested, counted, snapshot), describes)

    block = _sample(read_part(ingested, "holdout"), settings.max_holdout_examples)
    holdout, test, matches, notes = None, None, [], []
    if examples := Examples(block.lists(), settings.min_prefix):
        holdout, ranks = scored(MEASURED, "train", examples, "the model before it learned from the held-out sessions")
        np.save(out / RANKS, ranks["model"])
        for name in SIMPLE_BASELINES:
            matches.append(gate.Match(f"the `{name}` baseline", ranks["model"], ranks[name], examples.session))
        if live and (match := _against_live(live, lineage, summary, block, examples, ranks["model"])):
            matches.append(match)
        elif live:
            notes.append("It was not compared with the live model: too few sessions are new to both, or it is damaged.")
    else:
        notes.append("No session was held out, so it was compared with nothing. A longer log would allow that.")
    if examples := Examples(read_part(ingested, "test").lists(), settings.min_prefix):
        test, _ = scored(FINAL, "all", examples, "the final model, which is the one that is pushed")

    headline = test or holdout
    lineage.write(out)
    Evaluated(
        model=model["name"],
        metrics=headline.metrics if headline else {},
        baselines={name: baseline.metrics for name, baseline in headline.baselines.items()} if headline else {},
        training_examples=summary.training_examples,
        test_examples=headline.examples if headline else 0,
        items=Counted.read(counted).items["all"],
        holdout=holdout,
        test=test,
        gate=gate.judge(matches, notes),
        settings=model,
        training=Trained.read(trained),
    ).write(out)
