"""The file formats. Each gives its column names, its blocks, and any block's columns as text."""

import csv
import io
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Protocol

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from nextclick.components.logs import files
from nextclick.components.logs.account import BAD_JSON, WRONG_FIELDS, Account
from nextclick.components.logs.columns import header_score
from nextclick.components.logs.files import Block
from nextclick.components.logs.times import database
from nextclick.components.settings import MAX_LINE_BYTES, DataSettings
from nextclick.serving.errors import UserError

HEAD_BYTES, HEAD_LINES = 2**16, 200
YOOCHOOSE_ROW = re.compile(r"\d+,\d{4}-\d\d-\d\dT[\d:.]+Z,\d+,[^,]*(,\d+)?")


class Format(Protocol):
    path: str
    names: list[str]

    def blocks(self, size: int) -> Iterator[Block]: ...

    def read(self, block: Block, names: list[str], account: Account) -> tuple[list[pa.Array], np.ndarray]:
        """The named columns, and each row's line. Rows that do not parse go into `account` as read and dropped."""


@contextmanager
def utf8(path: str) -> Iterator[None]:
    try:
        yield
    except (UnicodeDecodeError, pa.ArrowInvalid) as error:
        if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
            raise UserError(f"{path} cannot be read: {str(error)[:200]}") from error
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8; in a spreadsheet, as 'CSV UTF-8'.") from error


def text_lines(path: str, block: Block) -> list[str]:
    with utf8(path):
        return [line.decode("utf-8-sig") for line in files.read(path, block).splitlines()]


def _separator(lines: list[str]) -> str:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".csv") as sample, database() as connection:
        sample.write("\n".join(line for line in lines if line.strip()) + "\n")
        sample.flush()
        try:
            query = "SELECT Delimiter FROM sniff_csv(?, ignore_errors = true, strict_mode = false)"
            return connection.execute(query, [sample.name]).fetchall()[0][0]
        except duckdb.Error:
            return ","


class Delimited:
    """CSV and its kin. The header is the row that names the most roles; with none, the columns go by number."""

    def __init__(self, path: str, head: bytes, settings: DataSettings) -> None:
        self.path = path
        self.newline = b"\n" if b"\n" in head else b"\r"
        with utf8(path):
            lines = [line.decode("utf-8-sig") for line in head.splitlines()[:HEAD_LINES]]
        # The first third is left out if it can be spared, since that is where a title would be.
        self.separator = _separator(lines[len(lines) // 3 :] if len(lines) > 9 else lines)
        rows = [
            next(csv.reader([line[:100_000]], delimiter=self.separator, skipinitialspace=True), []) for line in lines
        ]
        scores = [header_score(row, settings) for row in rows]
        first = next(number for number, row in enumerate(rows) if any(map(str.strip, row)) or number == len(rows) - 1)
        header = int(np.argmax(scores)) if max(scores) else first
        self.names, self.first_line = [cell.strip() for cell in rows[header]], header + 2
        numbers = [str(number + 1) for number in range(len(self.names))]
        if not max(scores) and YOOCHOOSE_ROW.fullmatch(",".join(self.names)):
            self.names, self.first_line = ["session_id", "timestamp", "item_id", *numbers[3:]], header + 1
        elif not max(scores) and (settings.item_column or "").isdigit():
            self.names, self.first_line = numbers, header + 1
        self.start = sum(map(len, head.splitlines(keepends=True)[: self.first_line - 1]))

    def blocks(self, size: int) -> Iterator[Block]:
        return files.blocks(self.path, size, self.newline, quoted=True, start=Block(self.first_line, self.start, 0))

    def read(self, block: Block, names: list[str], account: Account) -> tuple[list[pa.Array], np.ndarray]:
        invalid: list[pa.csv.InvalidRow] = []

        def skip(row: pa.csv.InvalidRow) -> str:
            invalid.append(row)
            return "skip"

        numbers = [str(self.names.index(name)) for name in names]
        with utf8(self.path):
            table = pa.csv.read_csv(
                io.BytesIO(files.read(self.path, block).removesuffix(b"\n") + b"\n"),
                pa.csv.ReadOptions(
                    use_threads=False, block_size=block.size + 2, column_names=[str(n) for n in range(len(self.names))]
                ),
                pa.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=skip,
                ),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(numbers, pa.string()), include_columns=list(set(numbers))
                ),
            )
        for row in invalid:
            # An unclosed quote swallows the lines after it, and each of those is a lost row.
            lines, is_empty = row.text.count("\n") + 1, not row.text.strip(self.separator + " \t")
            account.read += lines
            account.drop("empty row" if is_empty else WRONG_FIELDS, lines)
            if not is_empty:
                account.show(self.path, block.line + row.number - 1, WRONG_FIELDS, row.text)
        places = np.delete(np.arange(len(table) + len(invalid)), [row.number - 1 for row in invalid])
        return [table[number].combine_chunks() for number in numbers], block.line + places


class JsonLines:
    """An object a line. If it holds a list of objects, as OTTO's `events` does, each of those is a row."""

    def __init__(self, path: str, head: bytes) -> None:
        self.path = path
        self.nested: str | None = None
        self.inner: dict[str, None] = {}
        outer: dict[str, None] = {}
        for line in islice(text_lines(path, Block(1, 0, len(head), head)), HEAD_LINES):
            try:
                row = dict(json.loads(line))
            except (ValueError, TypeError, RecursionError):
                continue
            for name, value in row.items():
                if isinstance(value, list) and value and isinstance(value[0], dict) and self.nested in (None, name):
                    self.nested = name
                    self.inner |= dict.fromkeys(key for event in value if isinstance(event, dict) for key in event)
                elif not isinstance(value, list | dict):
                    outer[name] = None
        if not outer and not self.inner:
            raise UserError(f"{path} looks like JSON, but not like JSON Lines. Write one object a line.")
        self.names = list(outer | self.inner)

    def blocks(self, size: int) -> Iterator[Block]:
        return files.blocks(self.path, size)

    def read(self, block: Block, names: list[str], account: Account) -> tuple[list[pa.Array], np.ndarray]:
        def pointer(name: str) -> str:
            return "/" + name.replace("~", "~0").replace("/", "~1")

        texts = pc.utf8_trim_whitespace(pa.array(text_lines(self.path, block)))
        with database() as connection:
            connection.register("given", pa.table({"text": texts, "line": block.line + np.arange(len(texts))}))
            is_object = "starts_with(text, '{') AND json_valid(text)"
            for text, line in connection.execute(f"SELECT * FROM given WHERE NOT ({is_object})").fetchall():
                account.read += 1
                account.drop(BAD_JSON if text else "empty row", 1)
                if text:
                    account.show(self.path, line, BAD_JSON, text)
            event = "unnest(coalesce(try_cast(text -> $list AS JSON[]), [NULL]))" if self.nested else "NULL::JSON"
            query = f"""
                SELECT line, whole, json_extract_string(event, $names) AS part FROM (
                    SELECT line, json_extract_string(text, $names) AS whole, {event} AS event
                    FROM given WHERE {is_object})"""
            parameters = {"names": [*map(pointer, names)]} | ({"list": pointer(self.nested)} if self.nested else {})
            table = connection.sql(query, params=parameters).to_arrow_table()
        columns = [pc.list_element(table["part" if name in self.inner else "whole"], i) for i, name in enumerate(names)]
        return [column.combine_chunks() for column in columns], table["line"].to_numpy()


class Parquet:
    """A block is a row group, and a line is a row's number."""

    def __init__(self, path: str) -> None:
        self.path = path
        with self._open() as file:
            self.names = file.schema_arrow.names

    @contextmanager
    def _open(self) -> Iterator[pa.parquet.ParquetFile]:
        try:
            with files.open_log(self.path) as file:
                yield pa.parquet.ParquetFile(file)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{self.path} cannot be read as a table of clicks: {str(error)[:200]}") from error

    def blocks(self, size: int) -> Iterator[Block]:
        with self._open() as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        starts = np.cumsum([1, *sizes]).tolist()
        return (Block(starts[group], group, rows) for group, rows in enumerate(sizes) if rows)

    def read(self, block: Block, names: list[str], account: Account) -> tuple[list[pa.Array], np.ndarray]:
        with self._open() as file:
            table = file.read_row_group(block.offset, list(set(names)))
            return [self._text(table[name].combine_chunks()) for name in names], block.line + np.arange(len(table))

    @staticmethod
    def _text(column: pa.Array) -> pa.Array:
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp(column.type.unit))  # stored in UTC, whatever its zone
        if pa.types.is_floating(column.type):
            # pandas turns whole ids into floats when one is missing, and Arrow would print large ones as 1e+10.
            column = pc.if_else(pc.is_nan(column), None, column).cast(pa.float64())
            whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
            return pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(pa.string()), column.cast(pa.string()))
        return column.cast(pa.string())


def read_head(path: str) -> bytes:
    """The first whole lines of a file."""
    with files.open_log(path) as file:
        head = file.read(HEAD_BYTES)
        if len(head) < HEAD_BYTES or head.startswith(b"PAR1"):
            return head
        head += file.readline(MAX_LINE_BYTES + 1)
    newline = b"\n" if b"\n" in head else b"\r"
    files.refuse_long_lines(head, newline, path, 1)
    return head[: head.rfind(newline) + 1] or head


def open_format(path: str, settings: DataSettings) -> Format | None:
    """None for an empty file."""
    head = read_head(path)
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not start:
        return None
    if head.startswith(b"PAR1"):
        return Parquet(path)
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise UserError(f"{path} is a workbook or an archive. Save it as CSV; a gzipped log's name must end in .gz.")
    return JsonLines(path, head) if start.startswith((b"{", b"[{", b"[\n", b"[\r")) else Delimited(path, head, settings)
