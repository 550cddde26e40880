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
    manifest_serial: int = 0
    manifest_size: int = 0  # how much of that log counts
    manifest_base: int = 0  # how large it was when it was last written anew


def markers_in(names: list[str], prefix: str) -> list[Marker]:
    own = [name[len(prefix) + 1 :].split(".") for name in names if name.startswith(prefix + ".")]
    try:
        return [msgspec.convert(parts, Marker, strict=False) for parts in own if len(parts) > 6]
    except ValueError:
        raise DirscandError(f"the marker {prefix}.* is damaged", "restore it from a backup") from None


class MarkerFile:
    def __init__(self, folder: str, prefix: str) -> None:
        """Reads it."""
        self._start = os.path.join(folder, prefix + ".")
        # A backup that is copied over the folder adds its own marker, and takes no file away.
        found = sorted(markers_in(os.listdir(folder), prefix), key=lambda own: (own.batch, own.serial))
        for stale in found[:-1]:
            os.unlink(self._path(stale))
        self.stored, self.exists = found[-1] if found else Marker(), bool(found)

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


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
