"""What a destination does, and the two that keep no count: standard output and a Python caller."""

import re
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import msgspec

from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Erasure
from dirscand.readers.batch import Batch
from dirscand.waits import waiting_for

_encode_lines = msgspec.json.Encoder().encode_lines


class Refusal(NamedTuple):
    stream: int
    number: int
    reason: str


def as_batches(batches: list[Batch]) -> list[Batch]:
    return batches


def as_json_lines(batches: list[Batch]) -> bytes:
    """A batch's records may be lines of JSON already."""
    parts: list[bytes] = []
    for batch in batches:
        parts += batch.records if type(batch.records[0]) is bytes else [_encode_lines(batch.records)[:-1]]
    return b"\n".join([*parts, b""])


class Sink:
    """A batch is written, noted in the ledger, and then committed with its number and token."""

    # Runs on workers, so it must be picklable. What it returns is a payload for `write`.
    encode: Callable[[list[Batch]], Any] = staticmethod(as_json_lines)
    replaces = False  # whether a record that is delivered again takes its own row's place
    can_withdraw = False  # whether it acts on erasures

    def head(self) -> Head | None:
        """The last batch that was committed there, as of now; None if the destination cannot say.

        A connection that has dropped, or a file that was replaced, is opened again first.
        """
        return None

    def was_emptied(self) -> bool:
        """True once each time that `head` or `write` finds the bookkeeping there, and the rows gone."""
        return False

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        return []

    def commit(self, head: Head) -> None:
        pass

    def flush_if_due(self, *, final: bool) -> None:
        """Nothing is owed for now."""

    def close(self) -> None:
        pass


class StreamSink(Sink):
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        if self._stream.isatty():  # JSON leaves the C1 controls as they are, and terminals obey them
            payloads = [
                re.sub(rb"\xc2([\x80-\x9f])", lambda m: b"\\u%04x" % m[1][0], data) for data in payloads
            ]
        with waiting_for("the reader of standard output", is_trouble=False):
            self._stream.writelines(payloads)
            self._stream.flush()
        return []
