"""Neighbouring records of one file, with the position to which they have brought the read."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from dirscand.readers.position import Position


class Chunk(Struct, gc=False):
    records: Any  # a list with a Bad in the place of each record that is refused, or a Deferred
    numbers: Sequence[int]  # each record's place in its stream
    lines: Sequence[int]  # the line on which each starts
    position: Position
    replaces: bool = False  # the first was delivered before, in an unfinished form
    reader: Any = None  # the Reader whose options apply; each member of a zip archive has its own


def numbered(first: int, records: Any, lines: Sequence[int], position: Position, reader: Any = None) -> Chunk:
    return Chunk(records, range(first, first + len(records)), lines, position, False, reader)
