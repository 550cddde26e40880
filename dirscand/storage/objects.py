"""Storage in a bucket. Prefixes are directories, and an ETag is a version."""

import errno
import logging
import os
from collections.abc import Iterable
from itertools import compress

from dirscand.storage.base import (
    Abilities,
    Contents,
    FileStat,
    Found,
    OpenDirectory,
    Opener,
    OpenFile,
    Storage,
)
from dirscand.storage.places import key_of, name_for
from dirscand.storage.s3 import Bucket, Listed, Replaced, bucket_named
from dirscand.storage.stamps import NO_DIRECTORY_STAMP, pack_version

log = logging.getLogger(__name__)
_found_empty: set[bytes] = set()
_FIRST_READ, _LONGEST_READ = 2**20, 8 * 2**20
_HADOOP_MARKER = b"_$folder$"


def _stamp(found: Listed) -> bytes:
    return pack_version(found.size, found.time, found.key + found.etag.encode())


def _stat(found: Listed) -> FileStat:
    return FileStat(_stamp(found), 0, None)


class Objects(Storage):
    """It holds no credentials, so none travel to a cluster's workers. Those use their own."""

    can = Abilities(appends=False, renames=False, directory_stamps=False, versions=True, may_hang=False)

    def __init__(self, root: bytes) -> None:
        self.root = root

    def _bucket(self) -> Bucket:
        return bucket_named(os.fsdecode(self.root.split(b"/")[2]))

    def open_directory(self, path: bytes, *, is_symlink: bool) -> OpenDirectory:
        return _Prefix(self._bucket(), key_of(path + b"/"))

    def directory_stamp(self, path: bytes) -> bytes:
        return NO_DIRECTORY_STAMP

    def check_root(self) -> None:
        """A prefix cannot be missing: before its first upload, it is empty."""
        bucket, key = self._bucket(), key_of(self.root)
        if key and not any(next(bucket.pages(key_of(self.root + b"/"), 1))):
            if any(own.key == key and own.size for own in next(bucket.pages(key, 1)).objects):
                raise NotADirectoryError(
                    errno.ENOTDIR, "it is an object; give its prefix, and a file_pattern"
                )
            if b"*" in key:
                raise OSError(errno.ENOENT, "a path takes no wildcards; give a prefix, and a file_pattern")
            if self.root not in _found_empty:
                _found_empty.add(self.root)
                log.warning("there is no object under %s/", os.fsdecode(self.root))
        elif not key:
            next(bucket.pages(b"", 1))

    def stat(self, path: bytes) -> FileStat:
        return _stat(self._bucket().head(key_of(path)))

    def opener(self) -> Opener:
        return _Opener(self)

    def is_absent(self, path: bytes, device: int | None) -> bool:
        """By a listing, as the answer to `stat` is the same for a missing bucket."""
        try:
            return key_of(path) not in (
                own.key for own in next(self._bucket().pages(key_of(path), 1)).objects
            )
        except OSError:
            return False

    def is_network(self, device: int) -> bool:
        return True

    def may_follow(self, link: bytes, to: bytes) -> bool:
        return False


class _Prefix(OpenDirectory):
    def __init__(self, bucket: Bucket, prefix: bytes) -> None:
        self._bucket, self._prefix = bucket, prefix
        self._stamps: list[bytes] = []
        self.stamp, self.network = NO_DIRECTORY_STAMP, True

    def contents(self) -> Contents:
        start, files, empty = len(self._prefix), dict[bytes, bytes](), set[bytes]()
        folders = set[bytes]()
        for objects, prefixes in self._bucket.pages(self._prefix):
            folders.update(name_for(own[start:-1]) for own in prefixes if len(own) > start)
            for own in objects:
                # Programs mark a folder by an empty object: "a/", "a" or "a_$folder$".
                if len(own.key) > start and (own.size or not own.key.endswith((b"/", _HADOOP_MARKER))):
                    files[name := name_for(own.key[start:])] = _stamp(own)
                    empty.update(() if own.size else (name,))
        for name in empty & folders:
            del files[name]
        self._stamps = list(files.values())
        return Contents(b"\0".join(files), list(folders), [], not (files or folders))

    def stamps(self, wanted: Iterable[bool] | None, *, stat: bool) -> list[bytes]:
        return self._stamps if wanted is None else list(compress(self._stamps, wanted))

    def look_up(self, name: bytes) -> Found | None:
        key = self._prefix + key_of(b"///" + name)
        objects = [own for own in next(self._bucket.pages(key, 1)).objects if own.key == key != self._prefix]
        if not (objects and objects[0].size) and any(next(self._bucket.pages(key + b"/", 1))):
            return Found(b"", True, False, False)
        is_file = objects and (objects[0].size or not key.endswith(_HADOOP_MARKER))
        return Found(_stamp(objects[0]), False, False, False) if is_file else None

    def is_symlink(self, name: bytes) -> bool:
        return False

    def close(self) -> None:
        pass


class _Opener(Opener):
    def __init__(self, storage: Objects) -> None:
        self._storage = storage
        self._bucket: Bucket | None = None

    def open(self, path: bytes) -> OpenFile:
        if path.split(b"/")[:3] != self._storage.root.split(b"/")[:3]:  # it is from under an earlier root
            raise FileNotFoundError(errno.ENOENT, "it is not in the source's bucket")
        self._bucket = self._bucket or self._storage._bucket()
        return _Object(self._bucket, key_of(path))

    def close(self) -> None:
        pass


class _Object(OpenFile):
    """All reads are of the version that was opened. One request brings a small object whole."""

    def __init__(self, bucket: Bucket, key: bytes) -> None:
        self._bucket = bucket
        self._found, self._start = bucket.get(key, 0, _FIRST_READ)
        self._at, self._held = 0, self._start
        self.stat, self.size = _stat(self._found), self._found.size

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        if end <= max(offset, len(self._start)):
            return self._start[offset:end]
        if not self._at <= offset < end <= self._at + len(self._held):
            goes_on = self._at <= offset <= self._at + len(self._held)
            ahead = min(2 * len(self._held), _LONGEST_READ) if goes_on else _FIRST_READ
            try:
                _, self._held = self._bucket.get(
                    self._found.key, offset, max(length, ahead), self._found.etag
                )
            except FileNotFoundError:
                raise Replaced(errno.ESTALE, "it was removed while it was read") from None
            self._at = offset
        return self._held[offset - self._at : end - self._at]

    def refresh(self) -> None:
        pass

    def has_writer(self) -> bool:
        return False

    def is_deleted(self) -> bool:
        return False

    def close(self) -> None:
        self._start = self._held = b""
