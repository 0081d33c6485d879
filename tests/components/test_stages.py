"""The Beam stages against a naive in-memory version, and on a distributed engine."""

import subprocess
from collections import Counter, defaultdict

import numpy as np
import pytest
from helpers import NEXTCLICK, ingested, nextclick, real_data
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nextclick.components.hypergraph import count_hypergraph, read_snapshot
from nextclick.components.records import PARTS, read_part
from nextclick.components.settings import BeamSettings
from nextclick.components.shop import Shop
from nextclick.components.summaries import Counted, Ingested
from nextclick.models.neighbours import TABLES, all_neighbour_rows
from nextclick.serving.errors import UserError

CLICKS = st.lists(
    st.tuples(st.integers(0, 5), st.sampled_from("abcdefghijkl"), st.integers(0, 40)), min_size=25, max_size=70
)


def naive_parts(clicks, least):
    by_visitor, sessions = defaultdict(list), []
    for row, (visitor, item, minute) in enumerate(clicks):
        by_visitor[visitor].append((minute, row, item))
    for own in by_visitor.values():
        for number, click in enumerate(own := sorted(own)):
            if not number or click[0] - own[number - 1][0] > 5:
                sessions.append([])
            sessions[-1].append(click)
    sessions = [[c[2] for c in s] for s in sorted(sessions, key=lambda s: (s[-1][0], s[0][1])) if len(s) > 1]
    counts, held, end = (
        Counter(item for session in sessions for item in session),
        int(len(sessions) * 0.2),
        len(sessions),
    )

    def common(part):
        return [kept for session in part if len(kept := [item for item in session if counts[item] >= least]) > 1]

    return common(sessions[: end - 2 * held]), common(sessions[end - 2 * held : end - held]), sessions[end - held :]


@settings(max_examples=15)
@given(CLICKS, st.integers(1, 3), st.sampled_from([100, 10_000]))
def test_the_stages_equal_a_naive_version(tmp_path_factory, clicks, least, block_bytes):
    folder, beam = tmp_path_factory.mktemp("naive"), BeamSettings(block_bytes=block_bytes)
    (folder / "log.csv").write_text(
        "user,item,time\n" + "".join(f"{v},{i},{1700000000 + 60 * m}\n" for v, i, m in clicks)
    )
    parts, data, out = naive_parts(clicks, least), folder / "ingested-0", folder / "counted"
    known = {
        item for item, count in Counter(item for session in parts[0] for item in session).items() if count >= least
    }
    out.mkdir()
    try:
        shares = {"validation_share": 0.2, "holdout_share": 0.2, "session_gap_minutes": 5}
        summary, _ = ingested(folder, folder / "log.csv", beam=beam, min_item_clicks=least, **shares)
        count_hypergraph(data, True, beam, out)
    except UserError:
        assert not known
        return
    assert [read_part(data, part).lists() for part in PARTS[:3]] == list(parts)
    assert summary.account.read == len(clicks)
    assert summary.account.kept == sum(len(session) for part in parts for session in part)
    for name, sessions in (("train", parts[0]), ("all", [session for part in parts for session in part])):
        snapshot, ids = read_snapshot(data, out, name)
        assert set(ids) == {item for item, count in Counter(i for s in sessions for i in s).items() if count >= least}
        assert_array_equal(snapshot.incidence.toarray(), [[item in session for item in ids] for session in sessions])
        whole, timeless = all_neighbour_rows(snapshot.sessions, len(ids)), np.array(TABLES) != "lately"
        assert_array_equal(snapshot.neighbours.lengths, whole.lengths)
        assert_array_equal(snapshot.neighbours.columns, whole.columns)
        assert_allclose(snapshot.neighbours.values[:, timeless], whole.values[:, timeless], rtol=2e-3)


def prepared(out):
    return next((out / "work" / "ingest").iterdir()), next((out / "work" / "hypergraph").iterdir())


def test_a_distributed_run_equals_the_local_one(tmp_path, shop_log):
    from distributed import LocalCluster

    assert nextclick("prepare", shop_log, "--out", tmp_path / "local", "--engine", "direct") == 0
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        options = [
            "--runner=DaskRunner",
            f"--dask_client_address={cluster.scheduler_address}",
            f"--temp_location={tmp_path}/shared",
        ]
        command = [
            NEXTCLICK,
            "prepare",
            shop_log,
            "--out",
            tmp_path / "dask",
            "--engine",
            "direct",
            "--set",
            "block_bytes=60000",
        ]
        subprocess.run([*command, *(f"--beam={option}" for option in options)], check=True, timeout=300)
        with cluster.get_client() as client:
            tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert len(tasks) == 2
        assert min(tasks.values()) > 3
    local, distributed = prepared(tmp_path / "local"), prepared(tmp_path / "dask")
    assert len(list(distributed[0].glob("train-*"))) > 2
    for part in PARTS:
        assert read_part(local[0], part).lists() == read_part(distributed[0], part).lists()
    (ours, ids), (theirs, their_ids) = read_snapshot(*local, "all"), read_snapshot(*distributed, "all")
    assert ids == their_ids
    assert (ours.incidence != theirs.incidence).nnz == 0
    for a, b in zip(ours.neighbours, theirs.neighbours, strict=True):
        assert_array_equal(a, b)


def test_the_papers_protocol_and_the_window(tmp_path):
    Shop(items=300).write(log := tmp_path / "log.csv", clicks=6000, days=20)
    summary, sessions = ingested(tmp_path, log, protocol="papers")
    assert summary.parts["test"].sessions / len(sessions) == pytest.approx(7 / 20, abs=0.04)
    clicks = Counter(line.rsplit(",")[-1] for line in log.read_text().split())
    assert min(clicks[item] for session in sessions for item in session) >= 5
    recent, _ = ingested(tmp_path, log, window_days=5)
    assert recent.account.kept / summary.account.read == pytest.approx(5 / 20, abs=0.05)


def test_a_stray_date_in_the_future_does_not_empty_the_window(tmp_path, shop_log):
    (log := tmp_path / "log.csv").write_text(shop_log.read_text() + "2099-01-01,x,a\n2099-01-01,x,b\n")
    summary, sessions = ingested(tmp_path, log, window_days=5)
    assert summary.period[1].startswith("2026-03-1")
    assert len(sessions) > 1000


def test_diginetica_has_the_published_counts(tmp_path):
    folder = real_data("benchmarks/diginetica")
    options = ["--format", "sessions", "--test", folder / "test.txt.gz", "--model", "bchrec", "--engine", "direct"]
    assert nextclick("prepare", folder / "train.txt.gz", "--out", tmp_path, *options) == 0
    data, counted = prepared(tmp_path)
    summary = Ingested.read(data)
    assert (summary.training_examples, summary.parts["test"].examples, Counted.read(counted).items["all"]) == (
        719_470,
        60_858,
        43_097,
    )


def test_the_generated_shop_is_seeded_and_believable(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        Shop(seed=seed).write(tmp_path / name, clicks=30_000)
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text() != (tmp_path / "c").read_text()
    _, sessions = ingested(tmp_path, tmp_path / "a")
    counts = sorted(Counter(item for session in sessions for item in session).values(), reverse=True)
    assert sum(counts[: len(counts) // 5]) > 0.6 * sum(counts)
    assert 0.15 < np.mean([s[end] in s[:end] for s in sessions for end in range(1, len(s))]) < 0.5
    assert ((Shop().demand(0) > 1e-9) != (Shop().demand(7) > 1e-9)).sum() > 50
