"""Zip archives. Their members are read as files, by their own names."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from dirscand.errors import reason
from dirscand.readers.content import BLOCK
from dirscand.readers.records import Unreadable

MAX_MEMBERS = 100_000
MAX_NESTING = 3
_MAX_RATIO, _ALWAYS_ALLOWED = 200, 2**30


class OverBudget(Unreadable):
    pass


class Budget:
    """What one file on disk may unpack to, with all the archives in it."""

    def __init__(self, size: int) -> None:
        self.depth = 0
        self._bytes, self._members = max(_ALWAYS_ALLOWED, _MAX_RATIO * size), MAX_MEMBERS

    def spend(self, members: list[zipfile.ZipInfo]) -> None:
        """Python's zipfile gives no more of a member than its stated size."""
        self._bytes -= sum(member.file_size for member in members)
        self._members -= len(members)
        if self.depth >= MAX_NESTING:
            raise OverBudget(f"zip archives are nested more than {MAX_NESTING} deep")
        if self._members < 0:
            raise OverBudget(f"the zip archive has more than {MAX_MEMBERS:,} members")
        if self._bytes < 0:
            raise OverBudget(
                f"the zip archive unpacks to more than 1 GiB, and to {_MAX_RATIO} times its size"
            )


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise Unreadable(f"corrupt zip data: {reason(error)}", may_be_unfinished=True) from None
    except (RuntimeError, NotImplementedError) as error:
        cause = "it needs a password" if "password" in str(error) else reason(error)
        raise Unreadable(f"the zip archive cannot be read: {cause}") from None
    except Exception as error:
        if getattr(error, "errno", None) or isinstance(error, Unreadable):
            raise
        raise Unreadable(f"corrupt zip data: {reason(error)}") from None  # from bz2 or lzma


def members_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Without folders, and without what macOS adds."""
    return [
        member
        for member in archive.infolist()
        if not (
            member.is_dir()
            or member.filename.startswith("__MACOSX/")
            or member.filename.endswith(".DS_Store")
        )
    ]


def blocks_of(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with explained(), archive.open(member) as file:
        while block := file.read(BLOCK):
            yield block


def is_one_file(file: IO[bytes]) -> bool:
    """Also of an archive that is still being written, which fails when it is read."""
    try:
        with explained():
            return len(members_of(zipfile.ZipFile(file))) == 1
    except Unreadable:
        return True


def only_member(file: IO[bytes], *, verified: bool) -> Iterator[bytes]:
    with explained():
        members = members_of(archive := zipfile.ZipFile(file))
    Budget(file.seek(0, 2)).spend(members)
    for _ in blocks_of(archive, members[0]) if verified and members[0].file_size > BLOCK else ():
        pass  # its checksum is at its end
    yield from blocks_of(archive, members[0])
