"""Sessions that are already cut and filtered, oldest first: one a line, or in the papers' pickle files."""

import pickle
import re
from collections.abc import Iterator
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from nextclick.components.logs import files
from nextclick.components.logs.account import Account
from nextclick.components.logs.files import Block
from nextclick.components.logs.formats import HEAD_BYTES, text_lines
from nextclick.components.logs.sources import FILE_ROWS, has_control_character, refuse_long_ids
from nextclick.serving.errors import UserError

MAX_PICKLED_CLICKS = 200_000_000
PICKLE_START = re.compile(rb"\x80[\x02-\x05]|\(+lp\d+\n|\(*\]q|c\w[\w.]*\n\w+\n[p(q]")


class _PlainData(pickle.Unpickler):
    """A pickle can run code only through a name that it asks for, and this gives it none."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain lists of ids are read")


def _is_lists(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(session, list | tuple) for session in value)


def read_pickle(path: str) -> list[list[str]]:
    """A list of sessions, or a pair of prefixes and targets, from which the sessions are put together again."""
    with files.open_log(path) as file:
        try:
            data = _PlainData(file, encoding="utf-8").load()
        except Exception as error:  # a damaged pickle raises nearly anything
            raise UserError(f"{path} is not read as a pickle of sessions: {error}.") from error
    is_pair = _is_lists(data) and len(data) == 2 and _is_lists(data[0]) and len(data[0]) == len(data[1])
    sessions = data[0] if is_pair else data
    if _is_lists(sessions) and sum(map(len, sessions)) > MAX_PICKLED_CLICKS:
        raise UserError(f"{path} holds more than the limit of {MAX_PICKLED_CLICKS:,} clicks. Use a session a line.")
    if is_pair:
        # The papers list each session's longest prefix first, and then its shorter ones.
        whole = [[*prefix, target] for prefix, target in zip(*data, strict=True)]
        sessions = [session for i, session in enumerate(whole) if not i or session != whole[i - 1][:-1]]
    if not _is_lists(sessions) or not all(type(item) in (int, str) for session in sessions for item in session):
        raise UserError(f"{path} holds neither a list of sessions nor a pair of prefixes and targets.")
    return [list(map(str, session)) for session in sessions]


class SessionFile:
    """On a line, ids are separated by tabs, commas, semicolons or spaces: the first of those that the file has."""

    traits = ("session", "row order")

    def __init__(self, number: int, path: str) -> None:
        self.number, self.path = number, path
        with files.open_log(path) as file:
            head = file.read(HEAD_BYTES)
        self.is_pickle = bool(PICKLE_START.match(head))
        self.separator = next((mark for mark in "\t,; " if mark.encode() in head), ",")

    def __str__(self) -> str:
        return "Sessions are taken as already filtered, oldest first."

    def blocks(self, size: int) -> Iterator[Block]:
        return iter([files.TOP]) if self.is_pickle else files.blocks(self.path, size)

    def lists(self, block: Block) -> pa.ListArray:
        """Each line's ids. An empty line or a stray separator leaves an empty one."""
        if self.is_pickle:
            return pa.array(read_pickle(self.path), pa.list_(pa.string()))
        lists = pc.split_pattern(pa.array(text_lines(self.path, block), pa.string()), self.separator)
        ids = pc.replace_substring_regex(pc.utf8_trim_whitespace(lists.values), '^"(.*)"$', r"\1")
        return pa.ListArray.from_arrays(lists.offsets, ids)

    def clicks(self, block: Block) -> tuple[pa.Table, Account]:
        sessions = self.lists(block)
        items = sessions.flatten()
        lines = block.line + pc.list_parent_indices(sessions).to_numpy()
        refuse_long_ids(items, self.path, lines)
        if (bad := has_control_character(items)).any():
            shown = f"line {lines[bad.argmax()]}: the id {items[bad.argmax()].as_py()!r}"
            raise UserError(f"{self.path}, {shown} holds a control character. Use one separator throughout.")
        rows = self.number * FILE_ROWS + lines
        table = pa.table(
            {
                "key": pa.array(lines if not self.number else rows).cast(pa.string()),
                "item": items,
                "row": rows,
                "time": rows,
            }
        )
        table = table.filter(pc.not_equal(items, ""))
        return table, Account(read=len(table))
