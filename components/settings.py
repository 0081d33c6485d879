"""The settings of the stages, and the limits on their input. Imports no framework."""

from typing import Literal

from pydantic import Field

from nextclick.models.settings import Settings

MAX_LINE_BYTES = 16 * 2**20
MAX_ID_BYTES = 1024
MAX_SESSION_CLICKS = 1_000_000
MAX_ITEMS = 5_000_000


class DataSettings(Settings):
    """How logs become sessions. A column is a name, in any letter case, or a number counted from 1."""

    format: Literal["log", "sessions"] = Field("log", description="`sessions`: one a line, or the papers' pickles")
    session_column: str | None = Field(None, description="The session id")
    item_column: str | None = Field(None, description="The clicked item")
    time_column: str | None = Field(None, description="When; `none` to go by row order")
    user_column: str | None = Field(None, description="The visitor id, whose clicks are cut into sessions at gaps")
    order_column: str | None = Field(None, description="A number that orders the clicks within a session")
    event_column: str | None = Field(None, description="The kind of event")
    event_types: list[str] = Field([], description="The kinds of event to keep; all if empty")
    time_format: str | None = Field(
        None, description="`day-first`, `month-first`, `s`, `ms`, `us`, or a strptime pattern"
    )
    session_gap_minutes: float = Field(30, gt=0, description="A longer pause starts a visitor's next session")
    merge_repeats: bool = Field(False, description="Count consecutive clicks on the same item as one")
    bot_clicks: int | None = Field(None, ge=2, description="Drop sessions with more clicks than this")
    window_days: float | None = Field(None, gt=0, description="Use only this much of the newest history")
    min_item_clicks: int = Field(2, ge=1, description="Items with fewer clicks stay out of the catalogue")
    validation_share: float = Field(
        0.07, ge=0, le=0.4, description="Sessions that stop training and teach the re-ranker"
    )
    holdout_share: float = Field(0.03, ge=0, le=0.4, description="The newest sessions, on which the model is measured")
    protocol: Literal["shop", "papers"] = Field(
        "shop", description="`papers`: items seen 5 times; the last week as test"
    )

    @property
    def vocabulary_clicks(self) -> int:
        """Session files and the papers' protocol are filtered as a whole beforehand, and no further."""
        return self.min_item_clicks if (self.format, self.protocol) == ("log", "shop") else 1


class EvaluationSettings(Settings):
    min_prefix: int = Field(1, ge=1, description="Score only examples with at least this many clicks before them")
    max_holdout_examples: int = Field(
        30_000, ge=100, description="A larger held-out part is sampled; a test file never is"
    )


class PushSettings(Settings):
    gate: bool = Field(True, description="Refuse a model that is worse than a baseline or the live model")
    warm_start: bool = Field(True, description="Go on from the live model when the logs hold newer sessions")
    keep_versions: int = Field(5, ge=2, description="Pushed versions to keep")


class BeamSettings(Settings):
    options: list[str] = Field([], description="Beam's own options, such as `--runner=FlinkRunner`")
    block_bytes: int = Field(16 * 2**20, ge=64, description="How much of a log one worker takes at a time")
