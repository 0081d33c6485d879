"""What each stage says of its own output, as JSON beside it. Imports no framework."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from nextclick.components.logs.account import Account
from nextclick.serving.versions import FORMAT, check_format

VOCABULARY, STATISTICS, RANKS, PAGE = "vocabulary.txt", "statistics.pb", "holdout-ranks.npy", "index.html"
MEASURED, FINAL, CHECKPOINT = "measured", "final", "model.keras"  # the exports before and after the update


class Summary(BaseModel):
    file: ClassVar[str]
    format: int = FORMAT

    def write(self, folder: Path) -> None:
        (folder / self.file).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        text = (folder / cls.file).read_bytes()
        check_format(Summary.model_validate_json(text).format, folder)
        return cls.model_validate_json(text)


class PartSize(BaseModel):
    sessions: int = 0
    clicks: int = 0

    @property
    def examples(self) -> int:
        return self.clicks - self.sessions


class Ingested(Summary):
    file = "ingested.json"
    fingerprint: str  # of the log files and the data settings
    files: list[str]
    notes: list[str]
    account: Account
    test_account: Account | None
    parts: dict[str, PartSize]
    time: str  # `clock`, `counter` or `row order`
    period: tuple[str, str] | None
    newest: int  # when the last session ends
    quantiles: list[int]  # of when the sessions end
    new_after: int | None  # the live model's `newest`, if all held-out sessions are newer
    vocabulary_clicks: int

    @property
    def training_examples(self) -> int:
        """All that the pushed model learns from."""
        return sum(size.examples for part, size in self.parts.items() if part != "test")


class Counted(Summary):
    """The training snapshot's items come first in the vocabulary."""

    file = "counted.json"
    items: dict[str, int]
    links: dict[str, int]  # cells of the incidence tensor


class Validated(Summary):
    file = "validated.json"
    findings: list[str]
    compared: bool  # with the live model's data


class Trained(Summary):
    file = "trained.json"
    history: dict[str, list[dict[str, float]]]  # for each phase, a row an epoch
    seconds: float  # of fitting and updating, without the exports
    warm: bool


class Score(BaseModel):
    """Percentages, and their 95% intervals."""

    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]


class Slice(BaseModel):
    examples: int
    metrics: dict[str, dict[str, float]]  # for the model and each baseline


class Sample(BaseModel):
    session: list[str]
    target: str
    recommended: list[str]


class Scores(Score):
    """One model's results on one part of the data."""

    describes: str
    sessions: int
    examples: int
    unknown_targets: float  # percent
    coverage: float  # percent of the catalogue that was recommended at least once
    baselines: dict[str, Score]
    slices: dict[str, Slice]
    samples: list[Sample]


class Verdict(BaseModel):
    passed: bool
    reasons: list[str]


class Evaluated(Summary):
    """`metrics` and `baselines` repeat those of `test` if there is one, and of `holdout` otherwise."""

    file = "metrics.json"
    model: str
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]
    training_examples: int
    test_examples: int
    items: int
    holdout: Scores | None
    test: Scores | None
    gate: Verdict
    settings: dict[str, Any]
    training: Trained


class Pushed(Summary):
    file = "pushed.json"
    refused: bool = False
    message: str


class Lineage(Summary):
    """Fingerprints of what a pushed version was made from."""

    file = "lineage.json"
    data: str  # the log files and the data settings
    model: str  # those, the model's settings, and the model it went on from
    holdout: str  # the examples it was measured on
