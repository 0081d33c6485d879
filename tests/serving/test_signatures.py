"""What the exported signatures promise, through the C++ session runtime."""

import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, nextclick, run_direct, walks, write_log

from nextclick.components.scoring import Examples
from nextclick.models.batches import scoring_batch
from nextclick.pipeline import api
from nextclick.serving import contract, versions
from nextclick.serving.export import check_serves, unservable_ops
from nextclick.serving.runtime import Runtime, in_batches

ODD = ["sku-é", "B/2", "C", "007", "7", "7.0", "1e3", "NA", "null", "[UNK]", "12345678901234567890", "<b>x</b>", "=1+1"]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A shop whose visitors go round a cycle of awkward ids."""
    out = tmp_path_factory.mktemp("odd")
    log = write_log(out / "log.csv", [[ODD[(start + step) % len(ODD)] for step in range(3)] for start in range(400)])
    assert run_direct(log, "--out", out, *SMALL) == 0
    return out


@pytest.fixture(scope="module")
def ask(odd):
    with Runtime(versions.newest(odd)) as runtime:
        yield lambda *sessions, **options: contract.recommendations(
            runtime.run("recommend", contract.request(sessions, **options))
        )


def test_ids_come_back_exactly_as_they_went_in(ask):
    assert [found.items[0] for found in ask(*([item] for item in ODD))] == ODD[1:] + ODD[:1]


def test_ids_are_text_in_the_report_and_in_a_csv(odd, tmp_path):
    page = (odd / "report" / "index.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>" not in page
    assert (
        nextclick(
            "score", odd, write_log(tmp_path / "in.csv", [["<b>x</b>"]]), "--output", tmp_path / "out.csv", "-k", 1
        )
        == 0
    )
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith('"s0",1,"\'=1+1",')


def test_new_visitors(ask):
    found = ask(["C", "007"], ["C", "NEW"], ["NEW"], [], k=5)
    assert [answer.fallback for answer in found] == [False, False, True, True]
    assert all(len(set(answer.items) & set(ODD)) == 5 for answer in found)
    assert found[1].items == ask(["C"], k=5)[0].items


@pytest.mark.parametrize("session", [["C"], []], ids=["known", "fallback"])
def test_k_and_the_filters(ask, session):
    def items(**options):
        return ask(session, **options)[0].items

    everything = items(k=10**6)
    assert sorted(everything) == sorted(ODD)
    assert items(k=0) == items(k=-3) == items(deny=ODD) == items(allow=[]) == items(allow=["NEW"]) == []
    assert items(k=5, deny=everything[:1]) == everything[1:6]
    assert items(deny=ODD[1:]) == ODD[:1]
    assert items(k=10, allow=[everything[-1], everything[3]]) == [everything[3], everything[-1]]
    assert items(allow=["7", "NA"], deny=["7"]) == ["NA"]
    assert items(exclude_seen=True) == [item for item in everything if item not in session]


def test_each_row_gets_its_own_k_and_filters_and_padding_is_empty(pushed):
    with Runtime(versions.newest(pushed)) as runtime:
        ids = (pushed / "checkpoints" / "1" / "vocabulary.txt").read_text().split()
        rows = [
            contract.request([ids[:1]], 5),
            contract.request([ids[:3]], 50, deny=ids[:9]),
            contract.request([(ids * 30)[:5000]], 500),
            contract.request([ids[:2]], 10, allow=ids[-3:]),
            contract.request([[]], 7, deny=ids[:2]),
        ]
        together = runtime.run("recommend", {name: np.concatenate([row[name] for row in rows]) for name in rows[0]})
        alone = [contract.recommendations(runtime.run("recommend", row))[0] for row in rows]
    assert list(together["count"]) == [5, 50, 100, 3, 7]
    assert [found.items for found in contract.recommendations(together)] == [found.items for found in alone]
    assert (together["items"][0, 5:] == b"").all()
    assert (together["scores"][0, 5:] == 0).all()
    assert (np.diff(together["scores"], axis=1) <= 0).all()


def test_expand_adds_the_best_item_and_asks_again(tmp_path):
    model = api.fit([[*map(str, session)] for session in walks(200, 30)], "dsetrec", width=8, epochs=1)
    model.export(tmp_path / "1")
    with Runtime(tmp_path / "1") as runtime:
        found, unknown = contract.recommendations(runtime.run("expand", contract.request([["3", "4"], ["?"]])))
    grown = ["3", "4"]
    for _ in range(20):
        grown += model.recommend(grown, k=1, exclude_seen=True).items
    assert found.items == grown[2:]
    assert (unknown.fallback, unknown.items) == (True, model.recommend([]).items)


def test_a_moved_export_answers_in_a_new_process_without_nextclick(odd, tmp_path):
    shutil.copytree(versions.newest(odd), tmp_path / "elsewhere")
    program = """
import sys
sys.modules["nextclick"] = None
import tensorflow as tf
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], "elsewhere").signature_def["serving_default"]
    print(session.run(signature.outputs["items"].name, {signature.inputs["session"].name: ["C\\t007"]})[0, 0].decode())
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True).stdout == "7\n"
    assert not any(
        str(odd).encode() in path.read_bytes() for path in (tmp_path / "elsewhere").rglob("*") if path.is_file()
    )


def test_an_export_that_the_stock_server_cannot_run_is_caught(odd, tmp_path):
    def needs_python(x):
        return tf.py_function(lambda y: y, [tf.function(lambda y: y + 1, jit_compile=True)(x)], tf.float32)

    tf.saved_model.save(
        tf.Module(), tmp_path / "bad", tf.function(needs_python).get_concrete_function(tf.TensorSpec([1]))
    )
    assert unservable_ops(tmp_path / "bad") == ["EagerPyFunc", "XLA-compiled functions"]
    shutil.copytree(versions.newest(odd), tmp_path / "cut")
    next((tmp_path / "cut" / "variables").glob("*.data*")).write_bytes(b"")
    assert "does not run" in check_serves(tmp_path / "cut")


def test_evaluation_takes_flat_memory_with_a_large_catalogue():
    largest = []

    def model(rows):
        largest.append(count := len(rows["session"]))
        return {"items": np.full((count, 21), b"a", object), "scores": np.zeros((count, 21), np.float32)}

    def peak(rows):
        examples = Examples([["a"] * 11] * (rows // 10))
        tracemalloc.start()
        examples.rank(lambda _, inputs: in_batches(model, inputs, scoring_batch(300_000)))
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    assert peak(100_000) - peak(10_000) < 90_000 * 20  # a rank for each row, and no more
    assert max(largest) * 300_000 * 4 < 40e6
