"""Running every night: the gate, warm starts, drift, pruning and faults."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import NEXTCLICK, SMALL, assert_same_model, metrics_of, nextclick, pushed_versions, run_direct, write_log

from nextclick.components import gate, monitoring
from nextclick.components.shop import Shop
from nextclick.components.summaries import Ingested, Validated
from nextclick.components.workspace import Workspace
from nextclick.pipeline.definition import NAMES
from nextclick.serving import versions
from nextclick.serving.export import check_serves


@pytest.fixture
def out(pushed, tmp_path):
    return shutil.copytree(pushed, tmp_path / "out")


def newest_output(out, stage):
    return max((out / "work" / stage).iterdir(), key=lambda path: path.stat().st_mtime_ns)


@pytest.mark.parametrize(
    ("sessions", "lost", "passes"), [(400, 0, True), (400, 2, True), (400, 60, False), (10, 10, True)]
)
def test_the_gate_refuses_only_what_is_worse_beyond_noise(sessions, lost, passes):
    ours = np.where(np.arange(sessions) < lost, np.inf, 1.0)
    assert gate.judge([gate.Match("a rival", ours, np.ones(sessions), np.arange(sessions))], []).passed == passes


def test_a_worse_model_is_refused_with_its_own_code_unless_the_gate_is_off(out, shop_log, capfd):
    assert run_direct(shop_log, "--out", out, "--model", "recent") == 3
    assert "worse than the live model (version 1)" in capfd.readouterr().err
    assert pushed_versions(out) == ["1"]
    assert "does not pass the gate" in (out / "report" / "index.html").read_text()
    assert run_direct(shop_log, "--out", out, "--model", "recent", "--no-gate") == 0
    assert pushed_versions(out) == ["1", "2"]
    assert nextclick("rollback", out) == 0
    assert nextclick("rollback", out) == 1
    assert pushed_versions(out) == ["1"]


def test_a_first_model_that_loses_to_a_baseline_is_refused(shop_log, tmp_path, capfd):
    assert run_direct(shop_log, "--out", tmp_path, "--model", "popularity") == 3
    assert "worse than the `recent` baseline" in capfd.readouterr().err
    assert not (tmp_path / "serving").exists()


def test_the_next_day_goes_on_from_the_live_model(pushed, out, shop_log, tmp_path, capfd):
    Shop(items=300).write(day := tmp_path / "day.csv", clicks=4000, days=1, first_day=10)
    with day.open("a") as file:
        file.writelines(f"2026-03-11T0{n % 9}:00:00,new-{n // 2},launched-today\n" for n in range(8))
    assert run_direct(shop_log, day, "--out", out, *SMALL) == 0
    result, live = metrics_of(out), Ingested.read(out / "checkpoints" / "1")
    assert result["training"]["warm"]
    warm, cold = (run["training"]["history"]["fit"][0]["loss/total"] for run in (result, metrics_of(pushed)))
    assert warm < cold - 0.3
    assert Ingested.read(newest_output(out, "ingest")).new_after == live.newest
    assert "no worse than the live model (version 1)" in result["gate"]["reasons"][-1]
    assert "launched-today" in (out / "checkpoints" / "2" / "vocabulary.txt").read_text().split()
    assert Validated.read(newest_output(out, "validate")) == Validated(findings=[], compared=True)

    assert nextclick("rollback", out) == 0
    assert run_direct(shop_log, day, "--out", out, *SMALL) == 3
    assert "rolled back as version 2" in capfd.readouterr().err


def test_drift_is_told_in_words(out, shop_log, tmp_path, capfd):
    Shop(items=300).write(day := tmp_path / "day.csv", clicks=4000, days=1, first_day=10)
    header, *rows = day.read_text().upper().splitlines(keepends=True)
    day.write_text(header + "".join(row * 2 for row in rows))
    assert nextclick("prepare", shop_log, day, "--out", out, "--engine", "direct") == 0
    said = capfd.readouterr().out
    assert "tracker now fires twice" in said
    assert "100% of the newest clicks are on items that the live model does not know" in said


def test_old_versions_and_artifacts_are_pruned(out, shop_log):
    for seed in range(3):
        settings = ["--model", "recent", "--no-gate", "--set", f"seed={seed}", "--set", "keep_versions=2"]
        assert run_direct(shop_log, "--out", out, *settings) == 0
    assert pushed_versions(out) == sorted(path.name for path in (out / "checkpoints").iterdir()) == ["3", "4"]
    assert len(list((out / "work" / "train").iterdir())) == 3


# Runs the command, and kills it as the named stage is about to make its output appear.
KILLER = """
import os, signal, sys
from nextclick.pipeline.cli import main
from nextclick.serving import versions
publish = versions.publish
def dying(staged, target):
    if target.parent.name == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)
    publish(staged, target)
versions.publish = dying
main(sys.argv[2:])
"""


def test_a_run_killed_in_each_stage_is_finished_by_the_next_and_the_live_model_stays_whole(out, shop_log, capfd):
    arguments = [
        "run",
        str(shop_log),
        "--out",
        str(out),
        "--engine",
        "direct",
        *SMALL,
        "--set",
        "min_item_clicks=3",
        "--set",
        "rerank=false",
    ]
    for place in [*NAMES[:-1], "serving"]:
        killed = subprocess.run([sys.executable, "-c", KILLER, place, *arguments], capture_output=True)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert pushed_versions(out) == ["1"]
        assert check_serves(out / "serving" / "1") is None
    assert nextclick(*arguments) == 0
    assert capfd.readouterr().out.count("reused") == 5
    assert pushed_versions(out) == ["1", "2"]
    assert not list(out.glob("work/*/*.partial"))


def test_a_full_disk_is_one_message_and_the_rerun_resumes_to_the_same_model(
    pushed, shop_log, tmp_path, capfd, monkeypatch
):
    write, calls = monitoring.write_whole, []

    def filling(path, content):
        calls.append(path)
        write(path, content) if len(calls) < 3 else open("/dev/full", "wb", buffering=0).write(content)  # noqa: PTH123, SIM115

    with monkeypatch.context() as patch:
        patch.setattr(monitoring, "write_whole", filling)
        assert run_direct(shop_log, "--out", tmp_path, *SMALL) == 1
    assert "The disk is full" in capfd.readouterr().err
    assert run_direct(shop_log, "--out", tmp_path, *SMALL) == 0
    assert "Resuming `fit` after epoch 2" in capfd.readouterr().out
    assert_same_model(tmp_path, pushed)


def test_a_second_run_on_the_same_folder_is_refused(out, shop_log):
    with Workspace(out).locked():
        second = subprocess.run([NEXTCLICK, "run", shop_log, "--out", out], capture_output=True, text=True)
    assert (second.returncode, second.stderr[:31]) == (1, "nextclick: Another run is using")


def test_what_a_newer_release_stored_is_refused_by_name(out, capfd):
    path = versions.newest(out) / versions.DESCRIPTION
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": versions.FORMAT + 1}))
    assert nextclick("recommend", out, "x") == 1
    assert "Upgrade nextclick" in capfd.readouterr().err


def test_a_damaged_version_is_one_message_and_rollback_touches_only_the_folder_it_is_given(out, capfd):
    (shutil.copytree(out / "serving" / "1", out / "serving" / "2") / "saved_model.pb").write_bytes(b"damaged")
    assert nextclick("recommend", out, "x") == nextclick("rollback", out / "report") == 1
    assert "is damaged" in capfd.readouterr().err
    assert pushed_versions(out) == ["1", "2"]
    assert nextclick("rollback", out / "serving") == nextclick("recommend", out, "x") == 0


def test_a_log_is_not_its_own_test_file(shop_log, tmp_path, capfd):
    assert run_direct(shop_log, "--test", shop_log, "--out", tmp_path) == 1
    assert "is the log itself" in capfd.readouterr().err


def test_a_holdout_of_only_long_sessions_is_still_judged(tmp_path):
    log = write_log(tmp_path / "long.csv", [[(start + step) % 40 for step in range(60)] for start in range(400)])
    settings = ["--set", "max_holdout_examples=300", "--set", "holdout_share=0.2", "--model", "sequential-rules"]
    assert run_direct(log, "--out", tmp_path / "out", *settings) == 0
    assert metrics_of(tmp_path / "out")["holdout"]["sessions"] == 80
    assert metrics_of(tmp_path / "out")["holdout"]["examples"] <= 300
