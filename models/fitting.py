"""From a snapshot to a model: from scratch, or by bringing an older model up to date."""

import math
from typing import NamedTuple

import keras
import numpy as np

from nextclick.models.baselines import BASELINES
from nextclick.models.hypergraph import Hypergraph
from nextclick.models.network import Network
from nextclick.models.recommender import Recommender
from nextclick.models.reranker import Reranked
from nextclick.models.reranker_training import fit_reranker
from nextclick.models.sessions import Sessions
from nextclick.models.settings import ModelSettings
from nextclick.models.snapshot import Snapshot
from nextclick.models.training import Trainer, Watcher, best_epoch, validator

# Catching up takes a few passes over the new sessions, each mixed with old ones so that nothing is forgotten.
CATCH_UP_PASSES = 3
OLD_PER_NEW = 2.0
# Shares of the learning rate. Catching up every night would overfit at the rate that suits doing it once.
ONCE, NIGHTLY = 0.5, 0.25


class Start(NamedTuple):
    """An older model to go on from."""

    model: Recommender
    old_rows: np.ndarray  # for each item now, its number in `model`, or -1
    new_sessions: int  # how many of the snapshot's newest sessions `model` has not seen
    pace: float = NIGHTLY


def network_of(model: Recommender) -> Network:
    return model.network if isinstance(model, Reranked) else model


def _catch_up_epochs(total: int, new: int, seed: int) -> list[np.ndarray]:
    random, old = np.random.default_rng(seed), total - new
    replayed = min(old, round(OLD_PER_NEW * new))
    return [np.concatenate([random.permutation(old)[:replayed], np.arange(old, total)]) for _ in range(CATCH_UP_PASSES)]


def _peak_rate(settings: ModelSettings, num_items: int) -> float:
    """With few items to tell apart, large steps leave the Transformer giving every session the same vector."""
    if settings.encoder == "transformer" and num_items < settings.negatives:
        return settings.learning_rate * math.sqrt(num_items / settings.negatives)
    return settings.learning_rate


class Fitted(NamedTuple):
    model: Recommender
    epochs: int | None  # from scratch, as early stopping chose them; None after a warm start


def _first_stage(
    settings: ModelSettings,
    snapshot: Snapshot,
    validation: Sessions,
    watcher: Watcher,
    phase: str,
    start: Start | None = None,
    stop_after: int | None = None,
) -> Fitted:
    """Everything but the re-ranker's own weights."""
    keras.utils.set_random_seed(settings.seed)
    snapshot = snapshot.thinned(settings.train_share, settings.seed)
    if not settings.learns:
        return Fitted(BASELINES[settings.name].counted(settings, snapshot), None)

    sessions, items = snapshot.sessions, snapshot.num_items
    model = Reranked(settings, items, len(snapshot.neighbours.columns)) if settings.rerank else Network(settings, items)
    network = network_of(model)
    graph = Hypergraph(snapshot.incidence) if settings.graph_depth else None
    epochs, rate = [np.arange(len(sessions))] * settings.epochs, _peak_rate(settings, items)
    if start:
        network.adopt(network_of(start.model), start.old_rows)
        new = min(round(start.new_sessions * settings.train_share), len(sessions))
        epochs, rate = _catch_up_epochs(len(sessions), new, settings.seed), rate * start.pace
    trainer = Trainer(network, sessions, graph, watcher)
    history = trainer.fit(phase, epochs, rate, validator(network, validation), stop_after)
    if settings.rerank:
        model.count(sessions, snapshot.neighbours, graph or Hypergraph(snapshot.incidence))
    return Fitted(model, None if start else best_epoch(history))


def fit(
    settings: ModelSettings, snapshot: Snapshot, validation: Sessions, watcher: Watcher, start: Start | None = None
) -> Fitted:
    """`validation`, which may be empty, stops the training early and is what the re-ranker learns on."""
    fitted = _first_stage(settings, snapshot, validation, watcher, "fit", start)
    if settings.rerank:
        if start:
            fitted.model.scorer.set_weights(start.model.scorer.get_weights())
        fit_reranker(fitted.model, validation, watcher, "reranker", start.pace if start else 1.0)
    return fitted


def teach_reranker(fitted: Fitted, validation: Sessions, holdout: Sessions, watcher: Watcher) -> None:
    """Once the model is measured, its re-ranker may learn from the newest sessions too: they are most like the next."""
    if fitted.model.settings.rerank and len(holdout):
        newer = validation.take(np.arange(len(validation))[-len(holdout) * 3 // 2 :])
        # The first examples check the lesson, so they must not be ones that it has learned already.
        sessions = Sessions.join([holdout, newer])
        fit_reranker(fitted.model, sessions, watcher, "reranker-update", 1.0 if fitted.epochs else NIGHTLY)


def update(fitted: Fitted, snapshot: Snapshot, new_sessions: int, watcher: Watcher) -> Recommender:
    """Brings a model up to a later snapshot, whose catalogue begins with the model's own.

    Catching up is quick, and leaves a network leaning toward the newest clicks, which by itself does it good. But a
    re-ranker has learned how far to trust a network that was made in one way, so under it the network is made in that
    way again: from scratch, if it was before.
    """
    old, rows = fitted.model, np.arange(snapshot.num_items)
    again = fitted.epochs if old.settings.rerank else None
    pace = ONCE if fitted.epochs else NIGHTLY
    start = None if again else Start(old, np.where(rows < old.num_items, rows, -1), new_sessions, pace)
    model = _first_stage(old.settings, snapshot, Sessions.from_lists([]), watcher, "update", start, again).model
    if old.settings.rerank:
        model.scorer.set_weights(old.scorer.get_weights())
    return model
