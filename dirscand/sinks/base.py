"""What a destination does, and the two that keep no count: standard output and a Python caller."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any, NamedTuple

from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Entry, Erasure
from dirscand.records.batch import Batch
from dirscand.records.decisions import Decisions
from dirscand.sinks.manifest import FileFacts, Inspection
from dirscand.waits import waiting_for


class Refusal(NamedTuple):
    stream: int
    number: int
    line: int
    reason: str


def as_it_is(value: Any, *_: object) -> Any:
    return value


class Packing(NamedTuple):
    """How a destination wants its records. `encode` and `pack` run on workers, so they must be picklable."""

    encode: Callable[[Batch], Any] = as_it_is
    pack: Callable[[list[Any], Decisions], Any] = as_it_is  # a parcel's encoded batches, into its payload
    takes_json: bool = False
    as_columns: bool = False
    keeps_types: bool = False
    file_columns: tuple[str, ...] = ()
    needs_arrow: bool = False
    takes_arrow: bool = False  # without making Python objects of it
    caps_fields: bool = False  # it would else get a column for each, at 12 kB of memory a column
    exact: bool = False  # it has decimal columns, so JSON's numbers must keep all their digits
    parcel_bytes: int = 2**20  # of input

    @property
    def gives_objects(self) -> bool:
        """Which cost more to send between processes than to parse."""
        return self.encode is as_it_is


def json_lines(file_columns: tuple[str, ...] | None = None) -> Packing:
    return Packing(Batch.json_lines, takes_json=True, file_columns=file_columns or ())


class Sink:
    """A batch is written, noted in the ledger, and then committed with its number and token."""

    packing: Packing
    replaces = False  # whether a record that is delivered again takes its own row's place
    can_withdraw = False  # whether it acts on erasures
    withdraws_unasked = True  # a folder's files are rewritten only for `reload` and `on_rewrite`

    def head(self) -> Head | None:
        """The last batch that was committed there, as of now; None if the destination cannot say.

        A connection that has dropped, or a file that was replaced, is opened again first.
        """
        return None

    def kinds(self) -> dict[str, str] | None:
        """Of the columns that it has, by field, after `head`; None if the ledger knows them as well."""
        return None

    def was_emptied(self) -> bool:
        """True once each time that `head` or `write` finds the bookkeeping there, and the rows gone."""
        return False

    def is_empty(self) -> bool:
        """Whether it is a table that had no rows at the last look."""
        return False

    def write(
        self, payloads: list[Any], erasures: list[Erasure], entries: Mapping[int, Entry]
    ) -> list[Refusal]:
        """`entries` are those of the batch's streams."""
        return []

    def commit(self, head: Head, files: "Sequence[FileFacts]") -> None:
        pass

    def has_manifest(self) -> bool:
        return True

    def inherit(self, parts: "Iterable[Sequence[FileFacts]]") -> None:
        """Commit these to the manifest, with no batch."""

    def inspection(self) -> "AbstractContextManager[Inspection]":
        """For one whose `head` is known."""
        raise NotImplementedError

    def has_unpublished(self) -> bool:
        """Whether some committed records cannot be seen yet."""
        return False

    def flush_if_due(self, *, final: bool) -> None:
        """Nothing is owed for now."""

    def close(self) -> None:
        pass


class StreamSink(Sink):
    def __init__(self, stream: IO[bytes], file_columns: tuple[str, ...] | None = None) -> None:
        self._stream, self.packing = stream, json_lines(file_columns)

    def write(
        self, payloads: list[Any], erasures: list[Erasure], entries: Mapping[int, Entry]
    ) -> list[Refusal]:
        payloads = [data for payload in payloads for data in payload]
        if self._stream.isatty():  # JSON leaves the C1 controls as they are, and terminals obey them
            payloads = [
                re.sub(rb"\xc2([\x80-\x9f])", lambda m: b"\\u%04x" % m[1][0], data) for data in payloads
            ]
        with waiting_for("the reader of standard output", is_trouble=False):
            self._stream.writelines(payloads)
            self._stream.flush()
        return []
