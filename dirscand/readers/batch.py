"""What readers give and destinations take."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from dirscand.readers.position import Position


class Batch(Struct, gc=False):
    """Neighbouring records of one file."""

    records: list[Any]  # as a reader gives them, with a Bad in the place of each that is refused
    numbers: Sequence[int]  # each record's place in its stream
    lines: Sequence[int]  # the line on which each starts
    position: Position  # after these records
    replaces: bool = False  # the first was delivered before, in an unfinished form
    file: bytes = b""  # the stream's first path
    stream: int = 0


def numbered(first: int, records: list[Any], lines: Sequence[int], position: Position) -> Batch:
    return Batch(records, range(first, first + len(records)), lines, position)
