"""What a run shows. The frameworks' own logging, much of it written from C++, goes to a file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from nextclick.serving.errors import printable

_terminal: list[TextIO] = []


def say(text: str) -> None:
    print(printable(text), flush=True)


def progress_bar(label: str, total: int) -> tqdm:
    """Drawn on a terminal only."""
    stream = _terminal[-1] if _terminal else sys.stderr
    return tqdm(desc=f"  {label}", total=total, file=stream, leave=False, disable=None, unit="step")


@contextmanager
def frameworks_log_to(path: Path | str) -> Iterator[None]:
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w") as terminal, Path(path).open("a") as log:
        os.dup2(log.fileno(), 2)
        _terminal.append(terminal)
        try:
            yield
        finally:
            _terminal.pop()
            os.dup2(terminal.fileno(), 2)
