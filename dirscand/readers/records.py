"""What all readers share: limits, bad records, and the ways in which a file can fail."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from dirscand.records.decisions import folded

if TYPE_CHECKING:
    from dirscand.records.column import Column

MAX_RECORD = 32 * 2**20
MAX_DEPTH = 200
MAX_CONTAINERS = 500_000  # each takes twenty times its two bytes once it is parsed
TOO_MANY = f"a record holds more than {MAX_CONTAINERS:,} arrays and objects"
TOO_LARGE = f"a record is larger than {MAX_RECORD // 2**20} MiB"
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
SET_ASIDE = "set aside: "  # starts the reason for what is no record and no fault, such as a row of totals


class Bad:
    """Stands in a record's place, so that its neighbours keep their numbers."""

    __slots__ = ("reason",)

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bad) and other.reason == self.reason


Item = dict[str, Any] | Bad


class Columns(NamedTuple):
    columns: "list[Column]"
    refused: dict[int, str]  # by row; such a row holds anything


class Deferred(ABC):
    """Records that are counted, and that native code turns into columns together with their neighbours."""

    __slots__ = ()
    kin: Hashable  # equal for those that can be joined

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, part: slice) -> Self: ...

    @abstractmethod
    def joined(self, all_parts: list[Self]) -> Columns | list[Item]: ...


class Parsed(NamedTuple):
    items: Any  # a list of Item, or a Deferred
    lines: Sequence[int]  # the line on which each item starts
    left: int = 0  # lines at the end that belong to a record which is not complete yet
    reader: Any = None  # if it is not the file's own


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


def column_names(cells: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Distinct names for a header's cells, spelled as in `wanted` where only case or spacing differs."""
    stripped = [cell.strip() for cell in cells]
    spelling = {folded(name): name for name in wanted if name not in stripped}
    taken = set(stripped)
    names: dict[str, None] = {}
    for number, cell in enumerate(stripped, 1):
        name = cell if cell in wanted else spelling.get(folded(cell), cell)
        if not name or name in names:
            name = f"{name or 'column'}_{number}"
            while name in taken or name in names:
                name += "_"
        names[name] = None
    return list(names)
