"""Trains one RecBole model for a fixed time, and prints its scores as JSON lines. Runs in the peers' environment."""

import gzip
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.utils import get_dataloader
from recbole.utils import get_model, init_seed

# RecBole's defaults are 50 and 2,048. These favour the peers in a short race: less padding, and more steps.
MAX_LENGTH, BATCH_SIZE = 20, 512


def write_examples(sessions: Path, target: Path, min_prefix: int) -> None:
    with gzip.open(sessions, "rt") as lines, target.open("w") as file:
        file.write("session_id:token\titem_id_list:token_seq\titem_id:token\n")
        for number, line in enumerate(lines):
            items = line.strip().split(",")
            for end in range(min_prefix, len(items)):
                file.write(f"{number}\t{' '.join(items[max(0, end - MAX_LENGTH) : end])}\t{items[end]}\n")


def scores(model: Any, test: Any) -> dict[str, float]:
    model.eval()
    ranks = []
    with torch.no_grad():
        for start in range(0, len(test), BATCH_SIZE):
            batch = test[start : start + BATCH_SIZE]
            logits = model.full_sort_predict(batch)
            ranks.append((logits[:, 1:] >= logits.gather(1, batch["item_id"][:, None])).sum(1))
    model.train()
    rank = torch.cat(ranks).double()
    return {"P@20": 100 * (rank <= 20).double().mean().item(), "MRR@20": 100 * ((rank <= 20) / rank).mean().item()}


def endless(loader: Any) -> Iterator[Any]:
    while True:
        yield from loader


def main() -> None:
    name, split, scratch, stops = (
        sys.argv[1],
        Path(sys.argv[2]).absolute(),
        Path(sys.argv[3]),
        [*map(float, sys.argv[4:])],
    )
    del sys.argv[1:]  # RecBole reads the command line too
    (scratch / "split").mkdir(parents=True, exist_ok=True)
    os.chdir(scratch)
    write_examples(split / "train.txt.gz", Path("split/split.train.inter"), 1)
    write_examples(split / "test.txt.gz", Path("split/split.test.inter"), 2 if split.name == "retailrocket" else 1)
    settings = {
        "data_path": ".",
        "USER_ID_FIELD": "session_id",
        "load_col": None,
        "benchmark_filename": ["train", "test"],
        "alias_of_item_id": ["item_id_list"],
        "train_neg_sample_args": None,
        "MAX_ITEM_LIST_LENGTH": MAX_LENGTH,
        "train_batch_size": BATCH_SIZE,
        "embedding_size": 100,
        "use_gpu": False,
    }
    config = Config(name, "split", config_dict=settings)
    init_seed(0, True)
    train, test = create_dataset(config).build()
    model = get_model(name)(config, train)
    optimizer = torch.optim.Adam(model.parameters(), config["learning_rate"])
    batches, seconds, examples = endless(get_dataloader(config, "train")(config, train, None, shuffle=True)), 0.0, 0
    for stop in stops:
        while seconds < stop:
            started, batch = time.perf_counter(), next(batches)
            optimizer.zero_grad()
            model.calculate_loss(batch).backward()
            optimizer.step()
            seconds, examples = seconds + time.perf_counter() - started, examples + len(batch)
        point = {"seconds": seconds, "speed": examples / seconds, "epochs": examples / len(train)}
        print(json.dumps(point | scores(model, test.inter_feat)), flush=True)


if __name__ == "__main__":
    main()
