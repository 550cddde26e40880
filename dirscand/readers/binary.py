"""Files that are not text: zip archives, Parquet and workbooks. Their records are known by their count."""

import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import IO

from dirscand.readers import archive
from dirscand.readers.choosing import choose_handler, is_marker
from dirscand.readers.content import Content
from dirscand.readers.file import RecordFile
from dirscand.readers.lines import SettleState
from dirscand.readers.reader import Reader, reader_for
from dirscand.readers.records import SET_ASIDE, Bad, Parsed, Unreadable

_IN_MEMORY = 16 * 2**20


@contextmanager
def _spooled(blocks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
        for block in blocks:
            file.write(block)
        yield file


def read_binary(
    content: Content, reader: Reader, is_archive: bool, budget: archive.Budget | None
) -> Iterator[Parsed]:
    handler = reader.handler
    with nullcontext(content.as_file()) if content.plain else _spooled(content.blocks()) as file:
        if is_archive:
            yield from _members(file, reader, budget or archive.Budget(content.size))
        elif handler.type == "parquetfile":
            from dirscand.readers.parquetfile import read_parquet

            yield from read_parquet(
                file, [*handler.field_names, *(name for name, _ in handler.types if name)]
            )
        else:
            from dirscand.readers.workbook import read_workbook

            yield from read_workbook(file, handler)


def _members(file: IO[bytes], outer: Reader, budget: archive.Budget) -> Iterator[Parsed]:
    """In the archive's own order, so that members which are added to it come last."""
    with archive.explained():
        members = archive.members_of(opened := zipfile.ZipFile(file))
    budget.spend(members)
    budget.depth += 1
    for member in members:
        name = os.fsencode(member.filename)
        if is_marker(name) or b"/_temporary/" in b"/" + name:
            continue
        if not (handler := choose_handler(outer.handler.members, b"/" + name)):
            yield Parsed([Bad(f"{SET_ASIDE}no handler takes the member {member.filename}")], [0])
            continue
        reader = reader_for(handler, outer.allowed)
        # This also checks the member's checksum before any of it is delivered.
        with _spooled(archive.blocks_of(opened, member)) as own:

            def read(offset: int, length: int, own: IO[bytes] = own) -> bytes:
                own.seek(offset)
                return own.read(length)

            with closing(RecordFile(reader, Content(read, own.tell(), handler), SettleState())) as records:
                yield from _of_member(records.from_the_top(budget), member.filename, reader)
    budget.depth -= 1


def _of_member(parts: Iterator[Parsed], name: str, reader: Reader) -> Iterator[Parsed]:
    """A member that cannot be read costs only itself, unless the cause may pass or is the whole archive's."""

    def named(reason: str) -> Bad:
        return Bad(f"{reason} (in {name})")

    try:
        for items, lines, _, own in parts:
            if type(items) is list and Bad in map(type, items):
                items = [named(item.reason) if type(item) is Bad else item for item in items]
            yield Parsed(items, lines, 0, own or reader)
    except Unreadable as error:
        if not error.lasting or isinstance(error, archive.OverBudget):
            raise
        yield Parsed([named(f"the rest cannot be read: {error}")], [0])
