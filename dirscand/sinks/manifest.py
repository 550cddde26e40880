"""A destination's manifest: what it has had of each stream. It is committed with the rows.

It is what `verify` compares with, and what `marks rebuild` makes a lost ledger from.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Entry


class FileFacts(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Stored beside users' data: add new fields at the end, with defaults."""

    entry: Entry
    root: bytes
    records: int  # those that became rows
    loaded_at: float
    has_faults: bool = False  # some records were rejected


class Loader(NamedTuple):
    """A consumer, as a destination knows it."""

    name: str
    head: Head


class Inspection(ABC):
    """Looks at a destination, beside any run, and changes nothing."""

    @abstractmethod
    def loaders(self) -> list[Loader]: ...

    @abstractmethod
    def files(self, consumer: str) -> Iterator[FileFacts]: ...

    @abstractmethod
    def why_not_exact(self) -> str | None:
        """Why rows cannot be traced to their files, if they cannot."""

    @abstractmethod
    def rows(self, consumer: str, is_wanted: Callable[[int], bool]) -> dict[int, int]:
        """How many it holds of each stream."""

    def untraced(self, consumer: str) -> set[int]:
        """The streams that were loaded before it kept track of where rows are."""
        return set()
