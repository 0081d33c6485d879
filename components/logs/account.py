"""What became of every row."""

from collections import Counter
from collections.abc import Iterable
from typing import SupportsInt

from pydantic import BaseModel

EXAMPLES = 5
WRONG_FIELDS, BAD_JSON, BAD_TIME, BAD_ORDER, BAD_ID = BROKEN = (
    "wrong number of fields",
    "not a JSON object",
    "unreadable time",
    "unreadable order",
    "control character in the item id",
)


class BadRow(BaseModel):
    file: str
    line: int
    reason: str
    text: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" + (f": {self.text!r}" if self.text else "")


class Account(BaseModel):
    """`read` is always what was kept plus all of `dropped`."""

    read: int = 0
    dropped: dict[str, int] = {}
    examples: list[BadRow] = []

    @property
    def kept(self) -> int:
        return self.read - sum(self.dropped.values())

    @property
    def broken(self) -> int:
        return sum(self.dropped.get(reason, 0) for reason in BROKEN)

    def drop(self, reason: str, count: SupportsInt) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)

    def show(self, file: str, line: int, reason: str, text: str = "") -> None:
        if sum(example.reason == reason for example in self.examples) < EXAMPLES:
            self.examples.append(BadRow(file=file, line=line, reason=reason, text=text[:120]))

    @classmethod
    def total(cls, accounts: Iterable["Account"]) -> "Account":
        total, dropped, examples = cls(), Counter[str](), []
        for account in accounts:
            total.read += account.read
            dropped.update(account.dropped)
            examples += account.examples
        total.dropped = dict(sorted(dropped.items(), key=lambda pair: (-pair[1], pair[0])))
        for example in sorted(examples, key=lambda example: (example.file, example.line)):
            total.show(example.file, example.line, example.reason, example.text)
        return total
