"""Which files of a group a stream could have gone to, judging by names and stamps alone. Pure."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dirscand.identity.model import File
from dirscand.identity.names import Kind, Shift, is_count, live_names, shift_between, uncompressed
from dirscand.ledger.model import Entry, Reason
from dirscand.storage.base import split_path
from dirscand.storage.stamps import NANO, Stamp

_NEAREST = 32  # of many files with the same link and the same first bytes, on either side by name


class Link(NamedTuple):
    """`pool` names the files that have this link to a stream."""

    reason: Reason
    pool: tuple[object, ...]
    token: bytes = b""  # of the stream's own rotated name


def is_same_inode(file: File, entry: Entry) -> bool:
    """In the same life, as far as is known. A generation also proves it across a remount."""
    if not file.has_inode or file.stamp.inode != Stamp.unpack(entry.stamp).inode:
        return False
    if file.inode_generation is None or entry.inode_generation is None:
        return file.device == entry.device
    return file.inode_generation == entry.inode_generation


def has_inode_link(file: File, entry: Entry) -> bool:
    if not is_same_inode(file, entry):
        return False
    if file.path == entry.path or None not in (file.inode_generation, entry.inode_generation):
        return True
    # With no generation, today's snapshot may lie on the inode of yesterday's. But snapshots never grow.
    before = Stamp.unpack(entry.stamp)
    return file.stamp[:2] == before[:2] or (entry.grown and file.stamp.size > before.size)


def _kept_mtime(file: File, entry: Entry) -> bool:
    before, same_name = Stamp.unpack(entry.stamp), _plain_name(file.path) == _plain_name(entry.path)
    took_its_inode = file.has_inode and file.stamp.inode == before.inode and not is_same_inode(file, entry)
    if took_its_inode and not same_name and before.mtime % NANO == 0:
        return False  # it was made after the old file had gone, and many files share a whole second
    return any(file.stamp.mtime == before.mtime // unit * unit for unit in (1, 100, 1000, 10**6, NANO))


def _plain_name(path: bytes) -> bytes:
    return uncompressed(split_path(path)[1])


def rotations_in_folder(path: bytes) -> dict[bytes, bytes]:
    """For /logs/app.log.1: {/logs/app.log: .1}, whether or not there is such a log."""
    prefix, name = split_path(path)
    return {prefix + live.name: live.token for live in live_names(name) if live.token}


class Links:
    def __init__(self, files: Sequence[File]) -> None:
        self._pools: dict[tuple[object, ...], list[File]] = defaultdict(list)
        self._tokens: dict[tuple[bytes, object], bytes] = {}
        self._logs: dict[tuple[bytes, bytes], set[bytes]] = defaultdict(
            set
        )  # by their rotations' folder, and name
        for file in sorted(files, key=_by_name):
            plain = uncompressed(file.path)
            self._pools["twin", plain].append(file)
            self._pools["mtime", file.stamp.mtime // NANO].append(file)
            if plain != file.path:
                self._pools["compressed", split_path(plain)[1]].append(file)
            lives = {live.path: live.token for live in file.live if live.kind is not Kind.COMPRESSED}
            for path in lives:
                self._logs[split_path(file.path)[0], split_path(path)[1]].add(path)
            for path, token in (rotations_in_folder(file.path) | lives).items():
                self._pools["rotation" if path in lives else "numbered", path].append(file)
                self._tokens[file.path, path] = token

    def files(self, link: Link) -> list[File]:
        return self._pools.get(link.pool, [])

    def is_higher_rotation(self, file: File, entry: Entry) -> bool:
        links = (link for link in self.of(entry) if link.reason is Reason.ROTATED_AGAIN)
        return any(
            (file.path, link.pool[1]) in self._tokens and self.holds(link, entry, file, Shift.UP)
            for link in links
        )

    def of(self, entry: Entry) -> Iterator[Link]:
        """The links by which content that has left its file can be found, the strongest first."""
        own = rotations_in_folder(entry.path)
        tokens = {split_path(path)[1]: token for path, token in own.items()}
        yield Link(Reason.COMPRESSED, ("twin", uncompressed(entry.path)))
        yield Link(Reason.KEPT_MTIME, ("mtime", Stamp.unpack(entry.stamp).mtime // NANO))
        for path in dict.fromkeys(filter(None, (entry.path, entry.target, entry.origin))):
            if path == entry.path or split_path(path)[1] not in tokens:
                yield Link(Reason.ROTATED, ("rotation", path))
                yield Link(Reason.ROTATED, ("numbered", path))
        elsewhere = (
            path for name in tokens for path in self._logs.get((split_path(entry.path)[0], name), ())
        )
        for path in dict.fromkeys(filter(None, (*own, entry.origin, *elsewhere))):
            if token := tokens.get(split_path(path)[1]):
                yield Link(Reason.ROTATED_AGAIN, ("rotation", path), token)
                yield Link(Reason.ROTATED_AGAIN, ("numbered", path), token)
        if entry.grown:  # else 02/jobs.json.gz would continue the 01/jobs.json that was deleted
            yield Link(Reason.COMPRESSED, ("compressed", split_path(entry.path)[1]))

    def holds(self, link: Link, entry: Entry, file: File, shift: Shift) -> bool:
        """For a file in the link's pool."""
        if link.reason is Reason.KEPT_MTIME:
            return _kept_mtime(file, entry)
        if link.reason is not Reason.ROTATED_AGAIN:
            return True
        pool, live = link.pool
        token = self._tokens[file.path, live]
        if pool == "numbered" and live != entry.origin:
            # With no live log, job.1 and job.2 may be two parts. But parts are not compressed later.
            is_compressed = uncompressed(file.path) != file.path
            if not (is_compressed and is_count(token) and is_count(link.token)):
                return False
        return shift_between(link.token, token) is shift


def _by_name(file: File) -> tuple[int, bytes]:
    return natural_order(file.path)


def natural_order(path: bytes) -> tuple[int, bytes]:
    """app.log.9 comes before app.log.10."""
    name = _plain_name(path)
    return len(name), name


def nearest(files: list[File], path: bytes) -> list[File]:
    """`files` are in the order of a pool."""
    at = bisect_left(files, natural_order(path), key=_by_name) if len(files) > _NEAREST else 0
    return files[max(0, at - _NEAREST) : at + _NEAREST]
