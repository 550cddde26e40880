"""What a destination does, and the two that keep no count: standard output and a Python caller."""

import re
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import msgspec

_encode_lines = msgspec.json.Encoder().encode_lines


class Run(NamedTuple):
    """Records from one file."""

    records: list[Any]
    numbers: Sequence[int]  # each record's place in its stream
    file: bytes
    stream: int


class Erasure(NamedTuple):
    """Remove a stream's rows from record `first` on, before the batch's own rows are written."""

    stream: int
    first: int


class Refusal(NamedTuple):
    stream: int
    number: int
    reason: str


def as_runs(runs: list[Run]) -> list[Run]:
    return runs


def as_json_lines(runs: list[Run]) -> bytes:
    """A run's records may be lines of JSON already."""
    parts: list[bytes] = []
    for run in runs:
        parts += run.records if type(run.records[0]) is bytes else [_encode_lines(run.records)[:-1]]
    return b"\n".join([*parts, b""])


class Sink:
    """A batch is written, noted in the ledger, and then committed with its number."""

    # Runs on workers, so it must be picklable. What it returns is a payload for `write`.
    encode: Callable[[list[Run]], Any] = staticmethod(as_json_lines)
    replaces = False  # whether a record that is delivered again takes its own row's place

    def last_batch(self) -> int | None:
        """The number of the last batch that was committed; None if the destination cannot say."""
        return None

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        return []

    def commit(self, number: int) -> None:
        pass

    def rest(self, *, final: bool) -> None:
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
        self._stream.writelines(payloads)
        self._stream.flush()
        return []
