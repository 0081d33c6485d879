"""The few lines that a run prints for each stage."""

from collections.abc import Iterator
from pathlib import Path

from nextclick.components.logs.account import Account
from nextclick.components.summaries import PAGE, Counted, Evaluated, Ingested, Pushed, Scores, Validated
from nextclick.components.workspace import Workspace


def account_lines(label: str, account: Account) -> Iterator[str]:
    dropped = "".join(f"; dropped {count:,} ({reason})" for reason, count in account.dropped.items())
    yield f"{label}: read {account.read:,} rows; kept {account.kept:,}{dropped}."
    yield from (f"  {row}" for row in account.examples)


def _table(name: str, scores: Scores) -> Iterator[str]:
    yield f"{'':14}" + "".join(f"{metric:>9}" for metric in scores.metrics)
    for who, score in [(name, scores), *scores.baselines.items()]:
        yield f"{who:16}"[:16] + "".join(f"{value:9.2f}" for value in score.metrics.values())[2:]


def lines(stage: str, folder: Path, workspace: Workspace) -> Iterator[str]:
    if stage == "ingest":
        data = Ingested.read(folder)
        yield from data.notes
        yield from account_lines("Log", data.account)
        yield from account_lines("Test file", data.test_account) if data.test_account else ()
        parts = ", ".join(f"{size.sessions:,} {part}" for part, size in data.parts.items() if size.sessions)
        tested = f" and {data.parts['test'].examples:,} test" if data.parts["test"].sessions else ""
        yield f"Sessions: {parts}. That is {data.training_examples:,} training{tested} examples."
    elif stage == "validate":
        yield from Validated.read(folder).findings
    elif stage == "hypergraph":
        counted = Counted.read(folder)
        yield f"{counted.items['all']:,} items, with {counted.links['all']:,} links to sessions."
    elif stage == "evaluate":
        result = Evaluated.read(folder)
        for part, scores in (("held-out", result.holdout), ("test", result.test)):
            if scores:
                unknown = f"{scores.unknown_targets:.1f}% unknown"
                yield f"On {scores.examples:,} {part} examples ({unknown}), {scores.describes}:"
                yield from _table(result.model, scores)
        yield from result.gate.reasons if not result.holdout else ()
        yield f"Report: {workspace.report / PAGE}"
    elif stage == "push" and not (pushed := Pushed.read(folder)).refused:
        yield pushed.message
