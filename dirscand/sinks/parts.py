"""Records on their way to a folder. Workers write large pieces themselves; the writer joins small ones."""

import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from operator import methodcaller
from typing import IO, Any, NamedTuple
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from dirscand.ledger.model import Erasure
from dirscand.records.batch import Batch
from dirscand.records.decisions import Decisions
from dirscand.records.origins import HIVE_NULL

_OWN_PART = 4 * 2**20  # of JSON lines
_MAX_NAME = 255


class Piece(msgspec.Struct, frozen=True, array_like=True):
    """Stored in a folder's journal."""

    partition: str  # such as "host=a/day=2027-01-02"
    size: int
    data: bytes = b""
    part: str = ""  # in the place of `data`: the name of a finished file in the work folder
    schema: str = ""  # a digest of its columns
    runs: bytes = b""  # its rows in order, as triples of 64-bit numbers: a stream, a first record, a count
    erasures: tuple[Erasure, ...] = ()  # in the place of all else: rows to take out of the published parts
    name: str = ""  # in a plan: where in the folder it goes; with no `part`, the file there is removed


def runs_of(batch: Batch) -> bytes:
    runs = array("q")
    for span in batch.spans:
        if type(numbers := span.numbers) is range:
            runs.extend((span.stream, numbers.start, len(numbers)))
            continue
        starts = [at for at in range(len(numbers)) if not at or numbers[at] != numbers[at - 1] + 1]
        for start, end in pairwise([*starts, len(numbers)]):
            runs.extend((span.stream, numbers[start], end - start))
    return runs.tobytes()


class Workshop(NamedTuple):
    """Where workers leave their parts."""

    folder: str
    prefix: str

    def write(self, partition: str, fill: Callable[[IO[bytes]], object], schema: str = "") -> Piece | None:
        """None if this worker does not see the folder, as one on another host may not."""
        name = f"{self.prefix}-{os.urandom(8).hex()}.part"
        try:
            file = open(os.path.join(self.folder, name), "xb")  # noqa: SIM115
        except (FileNotFoundError, PermissionError):
            return None
        with file:
            fill(file)
            file.flush()
            os.fsync(file.fileno())
            return Piece(partition, file.tell(), part=name, schema=schema)


def partitioned(batch: Batch, fields: Sequence[str]) -> Iterator[tuple[str, Batch]]:
    """The batch's records for each subfolder."""
    if not fields:
        yield "", batch
        return
    columns = {column.field: column for column in batch.all_columns()}
    texts = [columns[field].texts() if field in columns else [None] * batch.rows for field in fields]
    rows: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
    for row, key in enumerate(zip(*texts)):
        rows[key].append(row)
    for key, own in rows.items():
        names = [
            f"{quote(f, '')}={HIVE_NULL if text is None else quote(text, '')}" for f, text in zip(fields, key)
        ]
        taken = batch.take(own) if len(rows) > 1 else batch
        if long := [field for field, name in zip(fields, names) if len(name) > _MAX_NAME]:
            taken.without(dict.fromkeys(range(taken.rows), f"{long[0]} is too long to name a folder"))
        else:
            yield "/".join(names), taken


def by_partition(encoded: list[list[tuple[str, Any]]]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for partition, own in (pair for pairs in encoded for pair in pairs):
        found[partition].append(own)
    return found


def encode_lines(fields: Sequence[str], batch: Batch) -> list[tuple[str, tuple[bytes, bytes]]]:
    return [(partition, (own.json_lines(), runs_of(own))) for partition, own in partitioned(batch, fields)]


def pack_lines(workshop: Workshop, encoded: list[Any], _: Decisions) -> list[Piece]:
    pieces = []
    for partition, pairs in by_partition(encoded).items():
        texts, runs = zip(*pairs)
        size = sum(map(len, texts))
        part = size >= _OWN_PART and workshop.write(partition, methodcaller("writelines", texts))
        pieces.append(replace(part or Piece(partition, size, b"".join(texts)), runs=b"".join(runs)))
    return pieces
