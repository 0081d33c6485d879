"""nextclick in a notebook: sessions are plain lists of ids, oldest first, and nothing is written unless you ask."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nextclick.components.ingest import ingest
from nextclick.components.logs.search import find_logs
from nextclick.components.monitoring import Narrator
from nextclick.components.records import PARTS, read_part
from nextclick.components.scoring import Examples, score
from nextclick.components.settings import BeamSettings, DataSettings
from nextclick.components.summaries import Scores
from nextclick.components.train import export_model
from nextclick.models import fitting
from nextclick.models.recommender import Recommender
from nextclick.models.sessions import Sessions
from nextclick.models.settings import ModelSettings
from nextclick.models.snapshot import Snapshot
from nextclick.pipeline.config import checked
from nextclick.serving import contract
from nextclick.serving.contract import DEFAULT_K, Recommendation
from nextclick.serving.errors import UserError
from nextclick.serving.signatures import Signatures
from nextclick.serving.versions import publish


def load_sessions(*logs: str | Path, **settings: Any) -> list[list[str]]:
    """Sessions of two clicks or more, from anything that `nextclick run` reads. `settings` are those under `data.`."""
    data = checked(DataSettings, {"min_item_clicks": 1} | settings)
    with TemporaryDirectory() as folder:
        ingest(find_logs([str(log) for log in logs]), [], data, BeamSettings(), Path(folder))
        return read_part(Path(folder), *PARTS).lists()


def _as_text(sessions: Iterable[Sequence[str]]) -> list[list[str]]:
    return [contract.as_ids(session) for session in sessions]


class Model:
    """A fitted model. `keras` is the Keras model inside it, whose item i is `ids[i]`."""

    def __init__(self, model: Recommender, snapshot: Snapshot, ids: list[str]) -> None:
        self.keras, self.ids, self._snapshot = model, ids, snapshot
        self._signatures = Signatures(model, ids, snapshot.trending)

    def recommend(
        self,
        session: Iterable[str],
        k: int = DEFAULT_K,
        *,
        deny: Iterable[str] = (),
        allow: Iterable[str] | None = None,
        exclude_seen: bool = False,
    ) -> Recommendation:
        inputs = contract.request([session], k, deny, allow, exclude_seen)
        return contract.recommendations(self._signatures.run("recommend", inputs))[0]

    def evaluate(self, sessions: Iterable[Sequence[str]], min_prefix: int = 1) -> Scores:
        """Scores every prefix of `sessions`, beside the baselines."""
        examples = Examples(_as_text(sessions), min_prefix)
        if not examples:
            raise UserError(f"There is nothing to score: no session has more than {min_prefix} click(s).")
        return score(self._signatures.run, examples, self._snapshot, self.ids, "the fitted model")[0]

    def export(self, folder: str | Path) -> None:
        """A SavedModel. Name the folder like `serving/1` to serve it."""
        if Path(folder).exists():
            raise UserError(f"{folder} exists already. Choose another name.")
        Path(folder).parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=Path(folder).parent, prefix=".") as scratch:
            export_model(self.keras, self._snapshot, self.ids, None, Path(scratch) / "export")
            publish(Path(scratch) / "export", Path(folder))


def fit(
    sessions: Iterable[Sequence[str]], model: str = "hybrid", validation_share: float = 0.1, **settings: Any
) -> Model:
    """Validates on the newest sessions, and then learns from them too. `settings` are those under `model.`."""
    chosen, listed = checked(ModelSettings, {"name": model} | settings), _as_text(sessions)
    checked(DataSettings, {"validation_share": validation_share})
    numbers: dict[str, int] = {}
    whole = Sessions.from_lists([[numbers.setdefault(item, len(numbers)) for item in session] for session in listed])
    held = int(len(whole) * validation_share)
    older, newer = (whole.take(part) for part in np.split(np.arange(len(whole)), [len(whole) - held]))
    if not len(older.targets()):
        raise UserError("There is nothing to learn from: a session needs at least two clicks.")
    known, everything = int(older.items.max()) + 1, Snapshot(whole, len(numbers))
    fitted = fitting.fit(chosen, Snapshot(older, known), newer.within(known), Narrator())
    return Model(
        fitting.update(fitted, everything, held, Narrator()) if held else fitted.model, everything, list(numbers)
    )
