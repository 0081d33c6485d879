"""Finding log files, and cutting them into blocks of whole lines."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from nextclick.components.settings import MAX_LINE_BYTES
from nextclick.serving.errors import UserError


class Block(NamedTuple):
    """Whole lines of a file. A worker reads them itself, unless the file is compressed and so cannot be sought in."""

    line: int  # the number of the first, from 1
    offset: int
    size: int
    data: bytes | None = None


TOP = Block(1, 0, 0)


def open_raw(path: str) -> IO[bytes]:
    return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)


def is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


@contextmanager
def open_log(path: str) -> Iterator[IO[bytes]]:
    try:
        with open_raw(path) as raw:
            yield gzip.GzipFile(fileobj=raw) if is_gzip(path) else raw  # type: ignore[misc]
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from error
    except PermissionError as error:
        raise UserError(f"{path} cannot be read: permission denied.") from error


def _cut(data: bytes, newline: bytes, quoted: bool) -> int:
    """Just after the last line break, preferring one that is not inside a quoted field."""
    last = end = data.rfind(newline) + 1
    inside = quoted and data.count(b'"', 0, end) % 2
    for _ in range(1000):  # further back than this, the odd quote is a stray one
        if not inside or not end:
            break
        start = data.rfind(newline, 0, end - 1) + 1
        inside, end = inside ^ data.count(b'"', start, end) % 2, start
    return last if inside else end


def refuse_long_lines(data: bytes, newline: bytes, path: str, line: int) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(newline, start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            where = f"{path}, line {line + data.count(newline, 0, start)}"
            raise UserError(f"{where} is longer than the limit of {MAX_LINE_BYTES >> 20} MB. Is this a click log?")
        start = end + 1


def blocks(path: str, size: int, newline: bytes = b"\n", quoted: bool = False, start: Block = TOP) -> Iterator[Block]:
    """One pass at the speed of the disk, which gives every block its true line number."""
    with open_log(path) as file:
        line, offset, data = start.line, len(file.read(start.offset)), b""
        while True:
            more = file.read(size)
            data += more
            refuse_long_lines(data, newline, path, line)
            end = _cut(data, newline, quoted) if more else len(data)
            if not end and len(data) > MAX_LINE_BYTES:
                end = _cut(data, newline, False)
            if end:
                yield Block(line, offset, end, data[:end] if is_gzip(path) else None)
                line, offset, data = line + data.count(newline, 0, end), offset + end, data[end:]
            if not more:
                return


def read(path: str, block: Block) -> bytes:
    if block.data is not None:
        return block.data
    with open_raw(path) as file:
        file.seek(block.offset)
        return file.read(block.size)
