"""What one would write in place of `nextclick prepare`: sessions, a vocabulary and the incidence matrix."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse


def main() -> None:
    log, out = sys.argv[1], Path(sys.argv[2])
    clicks = pd.read_csv(log, dtype=str, keep_default_na=False)
    clicks["timestamp"] = pd.to_datetime(clicks["timestamp"], format="ISO8601")
    clicks = clicks.sort_values(["session_id", "timestamp"], kind="stable")
    for column in ("session_id", "item_id", "session_id"):
        clicks = clicks[clicks.groupby(column)[column].transform("size") >= 2]
    ends = clicks.groupby("session_id")["timestamp"].transform("max")
    clicks["part"] = np.searchsorted(ends.quantile([0.90, 0.97]).to_numpy(), ends.to_numpy())
    (rows, _), (columns, ids) = pd.factorize(clicks["session_id"]), pd.factorize(clicks["item_id"])
    incidence = scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)))
    clicks.to_parquet(out / "sessions.parquet")
    (out / "vocabulary.txt").write_text("\n".join(ids))
    scipy.sparse.save_npz(out / "incidence.npz", incidence, compressed=False)


if __name__ == "__main__":
    main()
