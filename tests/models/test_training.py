import numpy as np
import pytest
from helpers import walks
from numpy.testing import assert_array_equal

from nextclick.components.monitoring import Monitor
from nextclick.models import fitting
from nextclick.models.network import Network
from nextclick.models.prefixes import Prefixes
from nextclick.models.sessions import Sessions
from nextclick.models.settings import ModelSettings
from nextclick.models.snapshot import Snapshot
from nextclick.models.training import Trainer, Watcher

SNAPSHOT, NONE = Snapshot(Sessions.from_lists(walks(200, 40)), 40), Sessions.from_lists([])


def fitted(watcher=None, **settings):
    return fitting.fit(
        ModelSettings(**{"width": 8, "epochs": 3, "rerank": False} | settings), SNAPSHOT, NONE, watcher or Watcher()
    ).model


def test_a_seed_reproduces_to_the_bit_and_so_does_a_resumed_run(tmp_path):
    class Killed(Monitor):
        def epoch_done(self, progress):
            super().epoch_done(progress)
            raise KeyboardInterrupt

    first = fitted()
    assert (fitted(seed=1).table.numpy() != first.table.numpy()).any()
    with pytest.raises(KeyboardInterrupt):
        fitted(Killed(first.settings, tmp_path, tmp_path / "logs"))
    resumed = Monitor(first.settings, tmp_path, tmp_path / "logs")
    assert len(resumed.start("fit", 1).history) == 1
    for ours, theirs in zip(fitted(resumed).get_weights(), first.get_weights(), strict=True):
        assert_array_equal(ours, theirs)


def test_early_stopping_keeps_the_best_epoch():
    network, scores, tables = Network(ModelSettings(name="dsetrec", width=8, patience=2), 40), iter([1, 5, 4, 3, 9]), []

    def validate():
        tables.append(network.table.numpy())
        return {"P@20": next(scores), "MRR@20": 0}

    history = Trainer(network, SNAPSHOT.sessions, None, Watcher()).fit("fit", [np.arange(200)] * 5, 0.01, validate)
    assert len(history) == 4
    assert_array_equal(network.table.numpy(), tables[1])


def test_sparse_updates_leave_untouched_items_alone():
    network = Network(ModelSettings(name="dsetrec", width=8, negatives=2), 5000)
    before = network.table.numpy()
    Trainer(network, SNAPSHOT.sessions, None, Watcher()).fit("fit", [np.arange(200)], 0.01, dict)
    moved = (network.table.numpy() != before).any(axis=1)
    assert moved[:40].all()
    assert moved[40:].sum() < 100


def test_kept_items_start_from_their_own_old_vectors():
    old, new = fitted(epochs=1), Network(ModelSettings(width=8, rerank=False), 4)
    fresh = new.table.numpy()[1]
    new.adopt(old, np.array([30, -1, 0, 7]))
    assert_array_equal(new.table.numpy(), [old.table.numpy()[30], fresh, old.table.numpy()[0], old.table.numpy()[7]])
    assert_array_equal(new.bias.numpy()[[0, 2, 3]], old.bias.numpy()[[30, 0, 7]])


def test_a_share_of_the_training_data_is_a_subset_of_whole_sessions():
    thinned = SNAPSHOT.thinned(0.5, seed=0)
    assert 70 < len(thinned.sessions) < 130
    assert thinned.incidence.shape == (len(thinned.sessions), 40)
    assert (thinned.clicks <= SNAPSHOT.clicks).all()


def test_the_reranker_takes_up_a_habit_that_only_the_newest_sessions_have():
    onward = Sessions.from_lists([[(start + step) % 40 for step in range(5)] for start in range(400)])
    staying = Sessions.from_lists([[start % 40] * 5 for start in range(300)])
    taught = fitting.fit(ModelSettings(width=8, epochs=1), SNAPSHOT, onward, Watcher())
    assert taught.model(Prefixes.of([[7, 7]]))[0, 7] < 0.2
    fitting.teach_reranker(taught, onward, staying, Watcher())
    assert taught.model(Prefixes.of([[7, 7]]))[0, 7] > 0.8
