"""A folder's marker: an empty, hidden file whose name says what has been committed.

Renaming it is the commit. It is empty because Polars refuses a folder in which any other file has content.
"""

import os
from contextlib import suppress
from typing import NamedTuple

import msgspec

from dirscand.errors import DirscandError


class Marker(NamedTuple):
    """Stored beside users' data: add new fields at the end, with defaults."""

    batch: int = 0
    token: str = ""  # of that batch
    serial: int = 1  # of the journal that is being written; those before it are complete
    size: int = 0  # how much of that journal counts
    weight: int = 0  # the bytes of records in it, and in the parts that it names
    started: int = 0  # when it got its first batch, in milliseconds
    schema: str = ""  # a digest of the columns that all published files have


class MarkerFile:
    def __init__(self, folder: str, prefix: str) -> None:
        """Reads it."""
        self._start = os.path.join(folder, prefix + ".")
        names = [name for name in os.listdir(folder) if name.startswith(prefix + ".") and name.count(".") > 6]
        try:
            # A backup that is copied over the folder adds its own marker, and takes no file away.
            *stale, self.stored = [
                Marker(),
                *sorted((_parsed(name[len(prefix) + 1 :]) for name in names), key=_age),
            ]
        except ValueError:
            raise DirscandError(f"{self._start}* is damaged", "restore it from a backup") from None
        for marker in stale[1:]:
            os.unlink(self._path(marker))
        self.exists = bool(names)

    def _path(self, marker: Marker) -> str:
        return self._start + ".".join(map(str, marker))

    def is_in_place(self) -> bool:
        return os.path.exists(self._path(self.stored) if self.exists else os.path.dirname(self._start))

    def store(self, marker: Marker) -> None:
        if self.exists:
            os.rename(self._path(self.stored), self._path(marker))
        else:
            with suppress(FileExistsError):
                open(self._path(marker), "x").close()
        self.stored, self.exists = marker, True
        sync(os.path.dirname(self._start))


def _parsed(text: str) -> Marker:
    return msgspec.convert(text.split("."), Marker, strict=False)


def _age(marker: Marker) -> tuple[int, int]:
    return marker.batch, marker.serial


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
