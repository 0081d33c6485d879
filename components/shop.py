"""A generated shop log, for the demo, the tests and scale benchmarks. The same seed gives the same shop and days."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

GOODS = [
    "boots", "sneakers", "sandals", "jacket", "sweater", "jeans", "backpack", "tent", "lamp", "kettle", "pan", "mug",
    "headphones", "speaker", "keyboard", "camera", "chair", "desk", "rug", "towel", "watch", "wallet", "bike", "helmet",
]  # fmt: skip
STYLES = ["alpine", "classic", "coastal", "compact", "nordic", "retro", "sport", "studio", "trail", "urban"]
SHELF = 25  # items that are alike: the same kind of goods in the same line
CYCLE = 60  # days; a seasonal item is on sale for half of each
FIRST_DAY = np.datetime64("2026-03-01", "ms")
DAY_MS, MEAN_CLICKS, SESSIONS_AT_ONCE = 86_400_000, 5, 200_000
# What a visitor does next: go back to an earlier click, follow a link, stay on the shelf, stay in the aisle, or roam.
MOVES = np.cumsum([0.2, 0.25, 0.35, 0.12])


@dataclass(frozen=True)
class Shop:
    items: int = 1500
    seed: int = 0

    def ids(self) -> pa.Array:
        aisles = np.arange(self.items) * len(GOODS) // self.items
        return pa.array([f"{GOODS[aisle]}-{STYLES[n // SHELF % len(STYLES)]}-{n:04}" for n, aisle in enumerate(aisles)])

    def demand(self, day: int) -> np.ndarray:
        """A long tail that drifts. A third of the items are seasonal: they are launched, and later retired."""
        random = np.random.default_rng([self.seed, 0])
        appeal = (
            random.lognormal(0, 1.2, self.items) * np.repeat(random.lognormal(0, 0.8, self.items), SHELF)[: self.items]
        )
        season = (day / CYCLE + random.random(self.items)) % 1
        on_sale = (random.random(self.items) > 1 / 3) | (season < 0.5)
        return appeal * np.exp(0.7 * np.sin(2 * np.pi * season)) * on_sale + 1e-12

    def _sessions(self, day: int, batch: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each click's session, item and time. All sessions take their steps together."""
        random, demand = np.random.default_rng([self.seed, 1, day, batch]), self.demand(day)
        ends = np.concatenate([[0], np.cumsum(demand)])

        def near(items: np.ndarray, width: int) -> np.ndarray:
            low = items // width * width
            drawn = random.uniform(ends[low], ends[np.minimum(low + width, self.items)])
            return np.clip(np.searchsorted(ends, drawn) - 1, 0, self.items - 1)

        lengths = np.minimum(1 + random.negative_binomial(1.2, 1.2 / (MEAN_CLICKS + 0.2), count), 200)
        starts = np.cumsum(lengths) - lengths
        clicked = np.zeros(lengths.sum(), np.int64)
        clicked[starts] = near(np.zeros(count, np.int64), self.items)
        for step in range(1, lengths.max()):
            first = starts[lengths > step]
            last = clicked[first + step - 1]
            linked = (last + 7 + (last * 2654435761 + random.integers(3, size=len(last)) * 40503) % 97) % self.items
            options = [
                clicked[first + random.integers(step, size=len(first))],
                np.where(demand[linked] > 1e-9, linked, last),
                near(last, SHELF),
                near(clicked[first], 8 * SHELF),
                near(last, self.items),
            ]
            clicked[first + step] = np.choose(np.searchsorted(MOVES, random.random(len(first))), options)
        session = np.repeat(np.arange(count), lengths)
        elapsed = np.cumsum(np.minimum(random.lognormal(10.3, 0.9, len(clicked)), 1.2e6).astype(np.int64) + 1)
        begins = (random.beta(3, 2, count) * 0.95 * DAY_MS).astype(np.int64)
        return session, clicked, day * DAY_MS + (begins - elapsed[starts])[session] + elapsed

    def write(self, path: Path, clicks: int, days: int = 30, first_day: int = 0) -> None:
        """About `clicks` rows of CSV, spread over `days`."""
        ids, per_day = self.ids(), max(1, round(clicks / MEAN_CLICKS / days))
        schema = pa.schema([("timestamp", pa.string()), ("session_id", pa.string()), ("item_id", pa.string())])
        options = pa.csv.WriteOptions(quoting_style="none")
        path.parent.mkdir(parents=True, exist_ok=True)
        with pa.output_stream(path) as file, pa.csv.CSVWriter(file, schema, write_options=options) as writer:
            for day in range(first_day, first_day + days):
                for batch, first in enumerate(range(0, per_day, SESSIONS_AT_ONCE)):
                    session, item, time = self._sessions(day, batch, min(SESSIONS_AT_ONCE, per_day - first))
                    order = np.argsort(time, kind="stable")
                    numbers = pa.array(first + session[order]).cast(pa.string())
                    stamps = pc.replace_substring(pa.array(FIRST_DAY + time[order]).cast(pa.string()), " ", "T")
                    columns = [stamps, pc.binary_join_element_wise(f"d{day}", numbers, "-"), ids.take(item[order])]
                    writer.write_table(pa.table(columns, schema=schema))
