"""From what the user typed to a list of files. Quick, so that a mistyped name is answered at once."""

import glob
import re
from pathlib import Path
from typing import NamedTuple

from nextclick.serving.errors import UserError

OWN_FOLDERS = ("serving", "report", "tensorboard", "work", "checkpoints", "rolled-back", "deploy")
LOG_NAME = re.compile(r"[^._].*\.(csv|tsv|txt|dat|inter|jsonl?|ndjson|parquet|pq|pkl|pickle)(\.gz)?", re.IGNORECASE)


class LogFile(NamedTuple):
    path: str
    size: int
    modified: float


def _natural(file: LogFile) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", file.path))]


def _matches(name: str, skip: Path | None) -> list[LogFile]:
    if "://" in name:
        from apache_beam.io.filesystems import FileSystems

        found = FileSystems.match([name + "**" if name.endswith("/") else name])[0].metadata_list
        return [LogFile(f.path, f.size_in_bytes, f.last_updated_in_seconds) for f in found]
    paths = []
    for match in map(Path, [name] if Path(name).exists() else glob.glob(name, recursive=True)):  # noqa: PTH207
        if not match.is_dir():
            paths.append(match)
            continue
        own = [skip / folder for folder in OWN_FOLDERS] if skip else []
        for path in match.rglob("*"):
            hidden = any(part[0] in "._" for part in path.relative_to(match).parts)
            ours = any(path.resolve().is_relative_to(folder) for folder in own)
            if path.is_file() and LOG_NAME.fullmatch(path.name) and not hidden and not ours:
                paths.append(path)
    if special := [path for path in paths if not path.is_file()]:
        raise UserError(f"{special[0]} is not a plain file. A log is read more than once, so save it to a file first.")
    return [LogFile(str(path.resolve()), path.stat().st_size, path.stat().st_mtime) for path in paths]


def find_logs(names: list[str], out: Path | None = None) -> list[LogFile]:
    """Files, folders and globs, in the order given, each file once. A run's own files under `out` are not logs."""
    files: dict[str, LogFile] = {}
    for name in names:
        found = _matches(name, out.resolve() if out else None)
        if not found and Path(name).is_dir():
            raise UserError(
                f"The folder {name} holds no log: no .csv, .tsv, .txt, .jsonl or .parquet file, gzipped or not."
            )
        if not found:
            raise UserError(f"There is no file {name}. Check the name; it may be a file, a folder or a glob.")
        files |= {file.path: file for file in sorted(found, key=_natural)}
    return list(files.values())
