"""What several test files need."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from nextclick.components.ingest import ingest
from nextclick.components.logs.search import find_logs
from nextclick.components.records import PARTS, read_part
from nextclick.components.settings import BeamSettings, DataSettings
from nextclick.components.summaries import Ingested
from nextclick.models.fitting import network_of
from nextclick.pipeline import cli

ROOT = Path(__file__).parents[1]
NEXTCLICK = str(Path(sys.executable).with_name("nextclick"))
SMALL = ["--set", "model.width=16", "--set", "model.epochs=3", "--set", "model.learning_rate=0.02"]


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"real data cannot be redistributed, and ../shared/data/{name} is absent")
    return path


def nextclick(*arguments):
    return cli.main([str(argument) for argument in arguments])


def run_direct(*arguments):
    return nextclick("run", *arguments, "--engine", "direct")


def metrics_of(out):
    return json.loads((out / "report" / "metrics.json").read_text())


def assert_same_model(ours, theirs):
    """Rarely, two fits round a sum differently. That stays tiny in the first stage, and grows in the re-ranker."""
    networks = (network_of(keras.saving.load_model(out / "checkpoints/1/model.keras")) for out in (ours, theirs))
    for a, b in zip(*(network.trainable_weights for network in networks), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-3)
    assert metrics_of(ours)["metrics"] == pytest.approx(metrics_of(theirs)["metrics"], abs=1)


def pushed_versions(out):
    return sorted(path.name for path in (out / "serving").iterdir())


def ingested(folder, *logs, beam=None, **settings):
    """The summary and the sessions, with no item too rare unless the test says so."""
    out = folder / f"ingested-{len(list(folder.glob('ingested-*')))}"
    out.mkdir()
    data = DataSettings(**{"min_item_clicks": 1} | settings)
    ingest(find_logs([str(log) for log in logs]), [], data, beam or BeamSettings(), out)
    return Ingested.read(out), read_part(out, *PARTS).lists()


def write_log(path, sessions):
    rows = [f"s{number},{item}\n" for number, session in enumerate(sessions) for item in session]
    path.write_text("session,item\n" + "".join(rows), encoding="utf-8")
    return path


def walks(count, items, seed=0):
    """Sessions that mostly step to the next item, and sometimes go back to their first or jump."""
    random, sessions = np.random.default_rng(seed), []
    for _ in range(count):
        session = [int(random.integers(items))]
        for move in random.random(random.integers(1, 6)):
            session.append(
                (session[-1] + 1) % items if move < 0.8 else session[0] if move < 0.9 else int(random.integers(items))
            )
        sessions.append(session)
    return sessions
