"""Validate: TFDV's statistics and schema of the newest sessions, and their drift from the live model's, in words."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nextclick.components.hypergraph import read_vocabulary
from nextclick.components.logs.times import SECOND
from nextclick.components.records import SessionBlock, part_files
from nextclick.components.summaries import STATISTICS, Ingested, Validated
from nextclick.components.workspace import Release

SESSIONS = 5000
MIN_SESSIONS = 200  # fewer differ from day to day by chance alone
MAX_DIVERGENCE, MAX_ITEM_SHIFT, MAX_UNKNOWN = 0.1, 0.1, 0.3
ADVICE = {
    "clicks": ("Clicks per session", "Check whether the session cookie or the tracking changed, or bots got in."),
    "repeats": ("The share of repeated clicks", "Check whether the tracker now fires twice; see data.merge_repeats."),
    "minutes": ("Minutes per session", "Check the unit and the zone of the time column."),
}


def _newest_sessions(ingested: Path, summary: Ingested) -> SessionBlock:
    def newest(block: SessionBlock) -> SessionBlock:
        return block.take(np.flatnonzero(block.ends > after)[-SESSIONS:])

    after = np.iinfo(np.int64).min if summary.new_after is None else summary.new_after
    blocks = (newest(SessionBlock.read(path)) for path in part_files(ingested, "train", "validation", "holdout"))
    return newest(SessionBlock.join(blocks).in_time_order())


def _drift(tfdv: Any, statistics: Any, previous: Any, schema: Any) -> Iterator[str]:
    names = [feature.name for feature in schema.feature]
    for name in set(ADVICE) & set(names):
        tfdv.get_feature(schema, name).drift_comparator.jensen_shannon_divergence.threshold = MAX_DIVERGENCE
    tfdv.get_feature(schema, "item").drift_comparator.infinity_norm.threshold = MAX_ITEM_SHIFT
    for drift in tfdv.validate_statistics(statistics, schema, previous_statistics=previous).drift_skew_info:
        name = drift.path.step[0]
        if any(measured.value > measured.threshold for measured in drift.drift_measurements):
            before, now = (
                tfdv.get_feature_stats(s.datasets[0], tfdv.FeaturePath([name])) for s in (previous, statistics)
            )
            if name in ADVICE:
                what, advice = ADVICE[name]
                yield f"{what} went from {before.num_stats.mean:.2f} to {now.num_stats.mean:.2f}. {advice}"
            else:
                was, top = (s.string_stats.top_values[0].value for s in (before, now))
                yield (
                    f"One item's share of all clicks moved by over {MAX_ITEM_SHIFT:.0%}; the most clicked was {was!r} "
                    f"and is {top!r}. Unless that is a campaign, check for a placeholder id or a crawler."
                )


def validate(ingested: Path, live: Release | None, out: Path) -> None:
    """Findings go into the report. They stop nothing: whether the model is good is the gate's question."""
    if find_spec("tensorflow_data_validation") is None:
        Validated(
            findings=["The data were not validated: that needs TFDV, from `nextclick[tfx]`."], compared=False
        ).write(out)
        return
    import tfx  # noqa: F401  # isort: skip  # first, because it mends what older builds of TFDV trip over
    import tensorflow_data_validation as tfdv

    summary = Ingested.read(ingested)
    block = _newest_sessions(ingested, summary)
    sessions = block.lists()
    frame = pd.DataFrame(
        {"item": sessions, "clicks": block.lengths, "repeats": [1 - len(set(s)) / len(s) for s in sessions]}
    )
    if summary.time == "clock":
        frame["minutes"] = (block.ends - block.starts) / (60 * SECOND)
    statistics = tfdv.generate_statistics_from_dataframe(frame)
    schema = tfdv.infer_schema(statistics, max_string_domain_size=0)  # new items are normal, so ids get no fixed list
    (out / STATISTICS).write_bytes(statistics.SerializeToString())

    findings: list[str] = []
    compared = live is not None and (live.checkpoint / STATISTICS).exists() and len(sessions) >= MIN_SESSIONS
    if live and compared:
        previous = type(statistics).FromString((live.checkpoint / STATISTICS).read_bytes())
        findings += _drift(tfdv, statistics, previous, schema)
        known = set(read_vocabulary(live.checkpoint))
        if (unknown := np.mean([item not in known for session in sessions for item in session])) > MAX_UNKNOWN:
            findings.append(
                f"{unknown:.0%} of the newest clicks are on items that the live model does not know. "
                "Unless the range was renewed, check whether the ids are now written another way."
            )
    tfdv.write_schema_text(schema, str(out / "schema.pbtxt"))
    Validated(findings=findings, compared=compared).write(out)
