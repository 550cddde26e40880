"""The files that go to a program together, such as a.meta and a.0 with the PCP archive a.index."""

import os
from bisect import bisect_left
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

from dirscand.identity.names import uncompressed
from dirscand.identity.terms import Terms
from dirscand.index.blocks import split_names
from dirscand.storage.base import as_directory, split_path


class Beside(NamedTuple):
    paths: list[bytes]
    quiet: float  # since any of them was last written
    missing: str | None


class Companions:
    def __init__(self, suffixes: tuple[str, ...], terms: Terms) -> None:
        """A suffix takes the place of the file's extension, or follows it. It may have wildcards."""
        self._suffixes, self._terms = suffixes, terms
        self._listed: tuple[bytes, bytes, list[bytes]] = b"", b"", []

    def _names_in(self, prefix: bytes) -> list[bytes]:
        storage, folder = self._terms.storage, as_directory(prefix)
        if self._listed[:2] != (prefix, storage.directory_stamp(folder)):
            with closing(storage.open_directory(folder, is_symlink=True)) as directory:
                contents = directory.contents()
                self._listed = (
                    prefix,
                    directory.stamp,
                    sorted([*split_names(contents.files), *contents.symlinks]),
                )
        return self._listed[2]

    def of(self, path: bytes, now: float) -> Beside:
        (prefix, name), paths, quiet = split_path(path), list[bytes](), float("inf")
        stem, extension = os.path.splitext(uncompressed(name))
        for suffix in self._suffixes:
            before, patterns = len(paths), [os.fsencode(suffix), extension + os.fsencode(suffix)]
            with suppress(OSError):
                names = self._names_in(prefix)
                following = map(names.__getitem__, range(bisect_left(names, stem), len(names)))
                for other in takewhile(lambda own: own.startswith(stem), following):
                    ends = {other[len(stem) :], uncompressed(other)[len(stem) :]}
                    if other != name and any(fnmatchcase(end, own) for end in ends for own in patterns):
                        quiet = min(
                            quiet, self._terms.ages(self._terms.storage.stat(prefix + other), None, now).quiet
                        )
                        paths.append(prefix + other)
            if len(paths) == before:
                return Beside(paths, quiet, os.fsdecode(stem) + suffix)
        return Beside(list(dict.fromkeys(paths)), quiet, None)
