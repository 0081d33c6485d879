"""What format 1 stored still opens. Never remake the archive: a new format gets one of its own, and a migration.

It is from `nextclick generate clicks.csv --clicks 4000 --items 80 --days 5` and a run with the config inside it.
"""

import json
import shutil
from pathlib import Path

import keras
import pytest
from helpers import nextclick

from nextclick.components.hypergraph import read_snapshot, read_vocabulary
from nextclick.components.summaries import CHECKPOINT, Ingested
from nextclick.components.workspace import Workspace
from nextclick.models.prefixes import Prefixes
from nextclick.pipeline import api, config

SESSION = ["keyboard-classic-0047", "towel-coastal-0066"]
ANSWER = {"towel-coastal-0066": 0.267005, "keyboard-classic-0047": 0.168070, "keyboard-classic-0048": 0.045499}


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path, filter="data")
    return Workspace(tmp_path)


def test_the_export_answers_as_it_did(stored, capfd):
    assert nextclick("recommend", stored.root, *SESSION, "-k", 3, "--json") == 0
    found = json.loads(capfd.readouterr().out)
    assert dict(zip(found["items"], found["scores"], strict=True)) == pytest.approx(ANSWER, abs=1e-4)


def test_the_checkpoint_gives_the_same_answer(stored):
    (release,) = stored.releases()
    ids, model = read_vocabulary(release.checkpoint), keras.saving.load_model(release.checkpoint / CHECKPOINT)
    assert isinstance(model, api.Recommender)
    scores = model(Prefixes.of([[ids.index(item) for item in SESSION]]))[0].numpy()
    assert {item: scores[ids.index(item)] for item in ANSWER} == pytest.approx(ANSWER, abs=1e-4)
    assert Ingested.read(release.checkpoint).parts["train"].clicks == 3550


def test_the_prepared_data_and_the_config_open_whole(stored):
    snapshot, ids = read_snapshot(*(next(stored.work.glob(f"{stage}/*")) for stage in ("ingest", "hypergraph")), "all")
    assert (len(snapshot.sessions), len(ids), snapshot.incidence.nnz) == (664, 69, 2751)
    assert (snapshot.incidence != snapshot.sessions.incidence(69)).nnz == 0
    assert len(snapshot.neighbours.lengths) == 69
    assert config.checked(config.Config, config.read_yaml(stored.config)).model.shortlist == 16
