"""What all readers share: limits, bad records, and the ways in which a file can fail."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dirscand.config.handlers import Handler

MAX_RECORD = 32 * 2**20
MAX_DEPTH = 200
MAX_CONTAINERS = 500_000  # each takes twenty times its two bytes once it is parsed
TOO_MANY = f"a record holds more than {MAX_CONTAINERS:,} arrays and objects"
TOO_LARGE = f"a record is larger than {MAX_RECORD // 2**20} MiB"
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

Record = dict[str, Any]


class Bad:
    """Stands in a record's place, so that its neighbours keep their numbers."""

    __slots__ = ("reason",)

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bad) and other.reason == self.reason


Item = Record | Bad


class Parsed(NamedTuple):
    items: list[Any]  # of Item
    lines: Sequence[int]  # the line on which each item starts
    left: int = 0  # lines at the end that belong to a record which is not complete yet


class Unreadable(Exception):
    """The rest of the file cannot be read. If the cause is `lasting`, only a change to it can help."""

    def __init__(self, reason: str, *, lasting: bool = True, may_be_unfinished: bool = False) -> None:
        super().__init__(reason)
        self.may_be_unfinished = may_be_unfinished
        self.lasting = lasting


class Held(Exception):
    """The rest of the file may still be being written. If it `settles`, waiting will release it."""

    def __init__(self, reason: str, *, settles: bool = True) -> None:
        super().__init__(reason)
        self.settles = settles


def wrong_encoding(encoding: str) -> str:
    return f"not {encoding.upper()} text; set the handler's encoding option"


class LineFormat:
    """Parses whole lines. `context` is what it must remember to resume in the middle of a file."""

    skips_blank_lines = False

    def __init__(self, handler: Handler, context: Any = None) -> None:
        self.handler = handler
        self.context = context

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        """`lines` are UTF-8, without separators, and numbered from `first`. No more follow if `final`."""
        items: list[Item] = []
        for line in lines:
            try:
                items.append(self.record(line.removesuffix(b"\r").decode()))
            except UnicodeDecodeError:
                items.append(Bad(wrong_encoding(self.handler.encoding)))
        return Parsed(items, range(first, first + len(lines)))

    def are_records(self, data: bytes, lines: list[bytes]) -> bool:
        """Whether each line is one good record as JSON. Faster than `parse`; says no when in doubt."""
        return False

    def record(self, line: str) -> Item:
        """By default a line is one field of text."""
        return {self.handler.field_names[0] if self.handler.field_names else "line": line}

    def is_complete(self, line: bytes) -> bool:
        """Whether a last line is whole for certain, though no separator follows it."""
        return False


def column_names(cells: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Distinct names for a header's cells, spelled as in `wanted` where only the case differs."""
    stripped = [cell.strip() for cell in cells]
    spelling = {name.casefold(): name for name in wanted if name not in stripped}
    taken = set(stripped)
    names: dict[str, None] = {}
    for number, cell in enumerate(stripped, 1):
        name = cell if cell in wanted else spelling.get(cell.casefold(), cell)
        if not name or name in names:
            name = f"{name or 'column'}_{number}"
            while name in taken or name in names:
                name += "_"
        names[name] = None
    return list(names)
