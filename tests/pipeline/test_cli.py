import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest
from helpers import SMALL, metrics_of, nextclick, pushed_versions, real_data, run_direct, walks, write_log
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from nextclick.pipeline import api
from nextclick.pipeline.config import KEYS
from nextclick.serving import versions


def contents(folder):
    return {
        path: path.read_bytes()
        for name in ("serving", "report", "checkpoints")
        for path in (folder / name).rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize(
    "arguments", [["--help"], ["run", "missing.csv", "--out", "out"], ["run", "x", "--out", "out", "--set", "epochs=0"]]
)
def test_help_and_mistakes_load_no_framework_and_write_nothing(arguments, tmp_path):
    program = f"""
import atexit, sys
from nextclick.pipeline.cli import main
atexit.register(lambda: print("loaded", sorted({{"tensorflow", "apache_beam", "pandas"}} & set(sys.modules))))
main({arguments})
"""
    assert subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    ).stdout.endswith("loaded []\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (None, [], "There is no file"),
        ("", [], "is empty"),
        ("session,item\n1,a\n1,b\n", ["--item-column", "sku"], "has no column 'sku'"),
        ("session,item\n1,a\n1,b\n", [], "Nothing is left"),
        ("x", ["--set", "model.epoch=3"], "did you mean 'model.epochs'"),
        ("x", ["--set", "model.dropout=2"], "model.dropout: Input should be less than 1"),
        ("x", ["--model", "gpt"], "there is no model 'gpt'"),
        ("session,item\n1,a\n1,b\n", ["--beam=--runner=Nope"], "Beam refuses"),
    ],
)
def test_a_mistake_is_one_message_and_harms_nothing(pushed, tmp_path, capfd, log, options, message):
    out = shutil.copytree(pushed, tmp_path / "out")
    if log is not None:
        (tmp_path / "log.csv").write_text(log)
    before = contents(out)
    assert run_direct(tmp_path / "log.csv", "--out", out, *options) == 1
    error = capfd.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert contents(out) == before


def test_a_config_file_rejects_unknown_keys(tmp_path, capfd):
    (tmp_path / "config.yaml").write_text("model: {widht: 8}")
    assert run_direct("log.csv", "--out", tmp_path, "--config", tmp_path / "config.yaml") == 1
    assert "did you mean 'model.width'" in capfd.readouterr().err
    assert nextclick("settings") == 0
    assert len(capfd.readouterr().out.splitlines()) == len(KEYS) == len({key.split(".")[1] for key in KEYS})


def test_a_run_leaves_a_model_a_report_and_tensorboard_logs(pushed):
    result, description = metrics_of(pushed), versions.describe(versions.newest(pushed))
    for baseline in result["baselines"].values():
        assert all(result["metrics"][name] > value for name, value in baseline.items())
    assert (description.metrics, description.settings["width"], description.period[0][:7]) == (
        result["metrics"],
        16,
        "2026-03",
    )
    (logs,) = (pushed / "tensorboard").iterdir()
    events = EventAccumulator(str(logs)).Reload()
    wanted = {"fit/loss/total", "fit/validation/P@20", "fit/examples_per_second", "_hparams_/session_start_info"}
    assert wanted <= set(events.Tags()["tensors"])
    assert (logs / "ids.tsv").read_text() == (pushed / "checkpoints" / "1" / "vocabulary.txt").read_text()


def test_an_unchanged_run_reuses_every_stage_and_evaluate_remembers_the_logs(pushed, shop_log, tmp_path, capfd):
    out = shutil.copytree(pushed, tmp_path / "out")
    assert run_direct(shop_log, "--out", out, *SMALL) == 0
    assert capfd.readouterr().out.count("reused") == 5
    assert pushed_versions(out) == ["1"]
    assert nextclick("evaluate", "--out", out, "--engine", "direct", "--set", "min_prefix=3") == 0
    assert capfd.readouterr().out.count("reused") == 4
    assert 0 < metrics_of(out)["test_examples"] < metrics_of(pushed)["test_examples"]


def test_recommend_and_score_agree(pushed, tmp_path, capfd):
    ids = (pushed / "checkpoints" / "1" / "vocabulary.txt").read_text().split()
    assert nextclick("recommend", pushed, *ids[:2], "-k", 4, "--json", "--exclude-seen") == 0
    found = json.loads(capfd.readouterr().out)
    log = write_log(tmp_path / "in.csv", [["unknown"], ids[:2]])
    assert nextclick("score", pushed, log, "--output", tmp_path / "out.parquet", "-k", 4, "--exclude-seen") == 0
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict()
    assert (table["session"], table["rank"], table["fallback"]) == (
        ["s0"] * 4 + ["s1"] * 4,
        [1, 2, 3, 4] * 2,
        [True] * 4 + [False] * 4,
    )
    assert table["item"][4:] == found["items"]
    assert nextclick("recommend", tmp_path, "x") == 1


@pytest.mark.parametrize("sessions", [2, 70], ids=["nothing held out", "two sessions held out"])
def test_tiny_logs_get_a_model(tmp_path, sessions):
    assert run_direct(write_log(tmp_path / "log.csv", [list("abcde")] * sessions), "--out", tmp_path, *SMALL) == 0
    assert pushed_versions(tmp_path) == ["1"]
    assert (metrics_of(tmp_path)["holdout"] or {"sessions": 0})["sessions"] == sessions // 35


def test_tied_times_plant_no_pattern(tmp_path):
    clicks = enumerate(np.random.default_rng(0).integers(200, size=12_000))
    (log := tmp_path / "log.csv").write_text(
        "session,item,time\n" + "".join(f"{n // 6},{item},{1700000000 + n // 6}\n" for n, item in clicks)
    )
    assert (
        nextclick("evaluate", log, "--out", tmp_path, "--engine", "direct", *SMALL, "--set", "holdout_share=0.2") == 0
    )
    assert metrics_of(tmp_path)["metrics"]["P@20"] == pytest.approx(10, abs=2.5)


@pytest.mark.parametrize("model", ["bchrec", "dsetrec"])
def test_both_papers_beat_both_baselines_on_a_real_log(tmp_path, model):
    log, options = (
        real_data("logs/eshop-clothing-2008.csv.gz"),
        ["--item-column", "page 2 (clothing model)", "--model", model],
    )
    assert run_direct(log, "--out", tmp_path, *options) == 0
    result = metrics_of(tmp_path)
    assert all(
        result["metrics"][name] > value for baseline in result["baselines"].values() for name, value in baseline.items()
    )


def test_a_grid_writes_its_table_and_plots_and_resumes(tmp_path, shop_log, capfd):
    grid = tmp_path / "grid.yaml"
    grid.write_text(
        "groups: {Baselines: {variants: {kNN: {name: item-knn}}},"
        " Sparsity: {base: {name: vsknn}, vary: {train_share: [0.2]}}}"
    )
    command = ["experiment", shop_log, "--grid", grid, "--out", tmp_path]
    assert nextclick(*command) == 0
    grid.write_text(grid.read_text().replace("[0.2]", "[0.2, 1]"))
    capfd.readouterr()
    assert nextclick(*command) == 0
    assert capfd.readouterr().out.count("Train\n") == 1
    rows = [line.split(",") for line in (tmp_path / "results.csv").read_text().splitlines()]
    assert [row[1] for row in rows] == ["variant", "kNN", "train_share=0.2", "train_share=1"]
    assert float(rows[2][3]) < float(rows[3][3])
    assert {path.name for path in tmp_path.glob("*.png")} == {"baselines.png", "sparsity.png"}


def test_the_notebook_api(tmp_path):
    sessions = api.load_sessions(write_log(tmp_path / "log.csv", walks(600, 60)))
    model = api.fit(sessions[:500], width=16, learning_rate=0.02)
    scores = model.evaluate([*sessions[500:], ["3", "never seen"]])
    assert scores.metrics["MRR@20"] > 2 * scores.baselines["recent"].metrics["MRR@20"]
    assert scores.unknown_targets == pytest.approx(100 / scores.examples)
    assert model.recommend(["3", "4"], k=1).items == ["5"]
