"""From a snapshot to a model: from scratch, or by bringing an older model up to date."""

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
from nextclick.models.training import Trainer, Watcher, validator

# Catching up takes a few passes over the new sessions, each mixed with old ones so that nothing is forgotten.
CATCH_UP_PASSES = 3
OLD_PER_NEW = 2.0
CATCH_UP_RATE = 0.5


class Start(NamedTuple):
    """An older model to go on from."""

    model: Recommender
    old_rows: np.ndarray  # for each item now, its number in `model`, or -1
    new_sessions: int  # how many of the snapshot's newest sessions `model` has not seen


def network_of(model: Recommender) -> Network:
    return model.network if isinstance(model, Reranked) else model


def _catch_up_epochs(total: int, new: int, seed: int) -> list[np.ndarray]:
    random, old = np.random.default_rng(seed), total - new
    replayed = min(old, round(OLD_PER_NEW * new))
    return [np.concatenate([random.permutation(old)[:replayed], np.arange(old, total)]) for _ in range(CATCH_UP_PASSES)]


def fit(
    settings: ModelSettings,
    snapshot: Snapshot,
    validation: Sessions,
    watcher: Watcher,
    start: Start | None = None,
    phase: str = "fit",
) -> Recommender:
    """`validation`, which may be empty, stops the training early and is what the re-ranker learns on."""
    keras.utils.set_random_seed(settings.seed)
    snapshot = snapshot.thinned(settings.train_share, settings.seed)
    if not settings.learns:
        return BASELINES[settings.name].counted(settings, snapshot)

    sessions, num_items = snapshot.sessions, snapshot.num_items
    model = (
        Reranked(settings, num_items, len(snapshot.neighbours.columns))
        if settings.rerank
        else Network(settings, num_items)
    )
    network = network_of(model)
    graph = Hypergraph(snapshot.incidence) if settings.graph_depth else None
    epochs, rate = [np.arange(len(sessions))] * settings.epochs, settings.learning_rate
    if start:
        network.adopt(network_of(start.model), start.old_rows)
        new = min(round(start.new_sessions * settings.train_share), len(sessions))
        epochs, rate = _catch_up_epochs(len(sessions), new, settings.seed), rate * CATCH_UP_RATE
    Trainer(network, sessions, graph, watcher).fit(phase, epochs, rate, validator(network, validation))

    if isinstance(model, Reranked):
        model.count(sessions, snapshot.neighbours, graph or Hypergraph(snapshot.incidence))
        if start:
            model.scorer.set_weights(start.model.scorer.get_weights())
        if len(validation):
            fit_reranker(model, validation, watcher)
    return model


def update(model: Recommender, snapshot: Snapshot, new_sessions: int, watcher: Watcher) -> Recommender:
    """Brings a model up to a later snapshot, whose catalogue begins with the model's own."""
    rows = np.arange(snapshot.num_items)
    start = Start(model, np.where(rows < model.num_items, rows, -1), new_sessions)
    return fit(model.settings, snapshot, Sessions.from_lists([]), watcher, start, "update")
