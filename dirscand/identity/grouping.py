"""Sort a worklist into groups of files that might share streams. Most files are in none.

Files are linked by keys (see `ledger.keys`). The ledger offers keys for its entries, and the
worklist for those entries whose content may have just moved. A file that is new or displaced seeks them.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from dirscand.identity.decide import ahead_in_a_mirror
from dirscand.identity.links import natural_order
from dirscand.identity.model import Group, LiveFile, Member
from dirscand.identity.names import (
    COMPRESSED_SUFFIXES,
    Kind,
    bare_live_names,
    distance,
    is_count,
    live_names,
    uncompressed,
)
from dirscand.identity.widening import is_displaced
from dirscand.ledger import keys
from dirscand.ledger.blocks import slot_of
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Entry, EntryState
from dirscand.ledger.worklist import Claim, Owed, Worklist
from dirscand.storage.base import split_path
from dirscand.storage.places import is_absolute
from dirscand.storage.stamps import NANO, Stamp, is_unknown

T = TypeVar("T")
_CHUNK = 2000
_BLOCKS = 4  # of departed entries for one key: the newest few hundred
_BLOCKS_BY_NAME = 64
_NEAREST_LOGS = 4
_LOWER_ROTATIONS = 16
_FOLDERS_COMPARED = 1024
_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_live = msgspec.msgpack.Decoder(tuple[LiveFile, ...]).decode


class Grouping:
    """A node of the graph is a path, the slot of a departed entry, or a key."""

    def __init__(self, work: Worklist, ledger: Ledger, *, has_inodes: bool, by_content: bool) -> None:
        self._work, self._ledger = work, ledger
        self._has_inodes, self._by_content = has_inodes, by_content
        self._execute = work.connection.execute
        for table in (
            "edges (node, other, primary key (node, other)) without rowid",
            "nodes (node primary key, live, departed, done default 0) without rowid",
            "offers (key, path, primary key (key, path)) without rowid",
            "names (name, prefix, primary key (name, prefix)) without rowid",
        ):
            self._execute(f"create table {table}")
        self._folders: dict[bytes, list[bytes]] = {}
        self._rotations: dict[tuple[bytes, bytes], list[bytes]] = {}  # in the ledger, by folder and live name
        self._by_second: dict[bytes, dict[int, list[bytes]]] = {}  # paths, by name and mtime

    def link(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        for pair in pairs:
            self._work.connection.executemany("insert or ignore into edges values (?, ?)", (pair, pair[::-1]))
            self._work.connection.executemany("insert or ignore into nodes (node) values (?)", zip(pair))

    def groups(self) -> Iterator[Group]:
        """Each file of the worklist that is in none is new, or goes on from its own entry."""
        for paths in self._work.sharing_inodes() if self._has_inodes else ():
            self.link((paths[0], path) for path in paths[1:])
        self._offer()
        if self._may_have_links():
            names = "insert or ignore into names values (?, ?)"
            for chunk in self._work.in_chunks(_CHUNK) if self._by_content else ():
                self._work.connection.executemany(names, (split_path(owed.path)[::-1] for owed in chunk))
            for chunk in self._work.in_chunks(_CHUNK):
                self._seek(chunk)
        last = b""
        query = (
            "select node from nodes where node > ? and not done and departed is null order by node limit 1"
        )
        while row := self._execute(query, (last,)).fetchone():
            if (group := self._component(last := row[0])).members:
                yield group

    def _may_have_links(self) -> bool:
        if not self._ledger.is_empty() or self._execute("select 1 from nodes limit 1").fetchone():
            return True
        shapes = self._work.shapes
        if not self._by_content or shapes is None:
            return self._by_content
        return any(not shapes.isdisjoint(bare_live_names(shape)) for shape in shapes)

    def _offer(self) -> None:
        for chunk in self._work.in_chunks(_CHUNK, only_unusual=True):
            offers = []
            for owed in chunk:
                entry = self._ledger.entry(owed.path) if owed.known else None
                if self._needs_a_decision(owed, entry):
                    self._execute("insert or ignore into nodes (node) values (?)", (owed.path,))
                if entry and (entry.has_content or entry.copy_of):
                    stored = self._ledger.stored(entry)
                    own = {keys.by_copied_stream(entry.stream), *keys.of_family(stored)}
                    own.update(keys.of_moved(stored) if is_displaced(owed, entry) else ())
                    offers += [(key, owed.path) for key in own]
            self._work.connection.executemany("insert or ignore into offers values (?, ?)", offers)

    @staticmethod
    def _needs_a_decision(owed: Owed, entry: Entry | None) -> bool:
        if not entry:
            return bool(owed.suspect) or owed.claim != Claim.SELECTED
        unread = not entry.has_content and owed.claim != Claim.SELECTED
        return unread or bool(entry.copy_of) or owed.claim == Claim.WITNESS or is_displaced(owed, entry)

    def _seek(self, chunk: list[Owed]) -> None:
        """Most files meet no key at all, which two queries can say for a whole chunk."""
        seekers = {owed: self._sought(owed) for owed in chunk}
        sought = list({key for own in seekers.values() for key in own})
        offered = self._ledger.known_keys(sought) | set(self._among("key from offers where key", sought))
        names = list({name for owed in seekers for name in bare_live_names(split_path(owed.path)[1])})
        offered.update(map(keys.by_name, self._among("name from names where name", names)))
        for owed, own in seekers.items():
            if not offered.isdisjoint(own) or (owed.known and not self._has_only_grown(owed)):
                self._link_file(owed)

    def _among(self, selection: str, values: list[T]) -> Iterator[T]:
        for at in range(0, len(values), 900):
            part = values[at : at + 900]
            rows = self._execute(f"select distinct {selection} in ({','.join('?' * len(part))})", part)
            yield from (value for (value,) in rows)

    def _has_only_grown(self, owed: Owed) -> bool:
        """As far as its stamp says. It is checked against its own entry when it is read."""
        if not owed.known or self._execute("select 1 from nodes where node = ?", (owed.path,)).fetchone():
            return False
        entry = self._ledger.entry(owed.path)
        return bool(entry and entry.has_content)

    def _sought(self, owed: Owed) -> list[int]:
        stamp, path = Stamp.unpack(owed.stamp), self._ledger.stored_path(owed.path)
        name = path.rpartition(b"/")[2]
        lives = bare_live_names(name) if self._by_content else []
        sought = list(map(keys.by_name, lives))
        if self._has_only_grown(owed):  # but under a rotated name, a longer file is usually the next one
            return sought
        sought += [keys.by_former_path(path), *[keys.by_inode(stamp.inode)] * self._has_inodes]
        if self._by_content:
            sought += [keys.by_mtime(stamp.mtime), keys.by_name_and_mtime(uncompressed(name), stamp.mtime)]
            sought += [keys.by_former_path(path[: -len(name)] + live) for live in lives]
        return sought

    def _link_file(self, owed: Owed) -> None:
        path, stamp = owed.path, Stamp.unpack(owed.stamp)
        entry = self._ledger.entry(path) if owed.known else None
        nodes = (
            self._offering(keys.by_copied_stream(entry.stream), in_ledger=False)
            if entry and entry.copy_of
            else []
        )
        if owed.claim != Claim.VANISHED:
            nodes += [entry.copy_of] if entry and entry.copy_of and self._exists(entry.copy_of) else []
            nodes += self._offering(keys.by_inode(stamp.inode)) if self._has_inodes else []
            nodes += self._formerly_at(path)
            if self._by_content:
                nodes += self._by_names(path)
                nodes += self._by_mtime(path, stamp) if not is_unknown(owed.stamp) else []
        self.link((path, node) for node in nodes if node != path)

    def _by_names(self, path: bytes) -> list[bytes]:
        live, stored = self._live_files(path), self._ledger.stored_path
        if live:
            self._execute("insert or ignore into nodes (node) values (?)", (path,))
            self._execute("update nodes set live = ? where node = ?", (_encode(live), path))
        prefix, name = split_path(path)
        nodes = [found.path for found in live if self._exists(found.path)]
        for found in [found for found in live if is_count(found.token)]:
            nodes += self._lower_rotations(path, split_path(found.path)[1])
        for plain in ahead_in_a_mirror(path):
            nodes += filter(self._exists, [plain, *(plain + suffix for suffix in COMPRESSED_SUFFIXES)])
        # The many job-N.json of a spool folder are no family, unless there is or was a job.json.
        own = [prefix + found.name for found in live_names(name) if found.kind is not Kind.INFIX]
        for family in {*own, *(found.path for found in live)}:
            nodes += self._offering(keys.by_former_path(stored(family)))
        if (plain := uncompressed(name)) != name:
            nodes += self._offering(keys.by_former_name(plain))
        return nodes

    def _lower_rotations(self, path: bytes, live: bytes) -> list[bytes]:
        """app.log.1, for app.log.2.gz: while logrotate runs, we may see content arrive before it leaves."""
        prefix, name = split_path(path)
        if (prefix, live) not in self._rotations:
            if len(self._rotations) > _CHUNK:
                self._rotations = {}
            stem = re.split(rb"\d", name)[0]  # which the others start with too
            names = self._ledger.outlines(prefix, stem, stem + b"\xff")
            own = (prefix + other for other in names if live in bare_live_names(other))
            self._rotations[prefix, live] = sorted(own, key=natural_order)
        at = bisect_left(paths := self._rotations[prefix, live], natural_order(path), key=natural_order)
        return paths[max(0, at - _LOWER_ROTATIONS) : at]

    def _compressed_from(self, name: bytes, stamp: Stamp) -> list[bytes]:
        """01/a.json, for a 02/a.json.gz with its mtime. A window may have kept us from seeing it go."""
        if (plain := uncompressed(name)) == name:
            return []
        if plain not in self._by_second:
            if len(self._by_second) > _CHUNK:
                self._by_second = {}
            found = self._by_second[plain] = defaultdict(list)
            for path, own in self._ledger.files_named(plain, _BLOCKS_BY_NAME):
                found[Stamp.unpack(own).mtime // NANO].append(path)
        return self._by_second[plain].get(stamp.mtime // NANO, [])[:_NEAREST_LOGS]

    def _by_mtime(self, path: bytes, stamp: Stamp) -> list[bytes]:
        name = split_path(path)[1]
        return (
            self._offering(keys.by_name_and_mtime(uncompressed(name), stamp.mtime))
            or self._offering(keys.by_mtime(stamp.mtime))
            or self._compressed_from(name, stamp)
        )

    def _offering(self, key: int, *, in_ledger: bool = True) -> list[bytes]:
        """The key's own node, linked to all that offer it, if any do.

        So a thousand rotations need no million links.
        """
        hub = b"key %d" % key
        if not self._execute("select 1 from nodes where node = ?", (hub,)).fetchone():
            nodes = [path for (path,) in self._execute("select path from offers where key = ?", (key,))]
            nodes += self._nodes_of(self._ledger.with_key(key, _BLOCKS) if in_ledger else [])
            if not nodes:
                return []
            self.link((hub, node) for node in nodes)
        return [hub]

    def _formerly_at(self, path: bytes) -> list[bytes]:
        """What was at this path, or is its compressed form."""
        entries = self._ledger.with_key(keys.by_former_path(self._ledger.stored_path(path)), _BLOCKS)
        return self._nodes_of([entry for entry in entries if path in (entry.path, uncompressed(entry.path))])

    def _nodes_of(self, entries: list[Entry]) -> list[bytes]:
        departed = {slot_of(entry): _encode(entry) for entry in entries if entry.state is EntryState.DEPARTED}
        self._work.connection.executemany(
            "insert or ignore into nodes (node, departed) values (?, ?)", departed.items()
        )
        return [
            *departed,
            *(e.path for e in entries if e.state is not EntryState.DEPARTED and (e.has_content or e.copy_of)),
        ]

    def _exists(self, path: bytes) -> bool:
        return path in self._work or self._ledger.entry(path) is not None

    def _live_files(self, path: bytes) -> tuple[LiveFile, ...]:
        """In the file's own folder if there is any there; else the nearest, in any folder."""
        prefix, name = split_path(path)
        candidates = live_names(name)
        own = [
            LiveFile(prefix + c.name, c.kind, c.token) for c in candidates if self._exists(prefix + c.name)
        ]
        if not any(live.token for live in own):
            # web2/app.log.1 may be another host's, so its link to web1/app.log is a weak one.
            # A folder outside the root is only looked at because this source's logs are rotated to it.
            outside = is_absolute(self._ledger.stored_path(path))
            for live in [live for live in candidates if live.token]:
                for folder in self._nearest_folders(prefix, live.name):
                    sibling = not (outside or prefix.startswith(folder))
                    own.append(
                        LiveFile(
                            folder + live.name, Kind.INFIX if sibling else live.kind, live.token, sibling
                        )
                    )
        return tuple(own)

    def _folders_with(self, name: bytes) -> list[bytes]:
        """Where there is, or was, a file of this name. Sorted."""
        if name not in self._folders:
            if len(self._folders) > _CHUNK:
                self._folders = {}
            folders = {
                prefix for (prefix,) in self._execute("select prefix from names where name = ?", (name,))
            }
            folders.update(path[: -len(name)] for path, _ in self._ledger.files_named(name))
            self._folders[name] = sorted(folders)
        return self._folders[name]

    def _nearest_folders(self, prefix: bytes, name: bytes) -> list[bytes]:
        folders = self._folders_with(name)
        at = bisect_left(folders, prefix)
        if folders[at : at + 1] == [prefix]:  # the log was here, and is between two generations
            return [prefix]
        near = folders[max(0, at - _FOLDERS_COMPARED) : at + _FOLDERS_COMPARED]
        return sorted(near, key=lambda folder: distance(prefix, folder))[:_NEAREST_LOGS]

    def _component(self, start: bytes) -> Group:
        group, seen, pending = Group([], []), {start}, [start]
        for node in pending:
            live, departed = self._execute(
                "select live, departed from nodes where node = ?", (node,)
            ).fetchone()
            self._execute("update nodes set done = 1 where node = ?", (node,))
            for (other,) in self._execute("select other from edges where node = ?", (node,)):
                if other not in seen:
                    seen.add(other)
                    pending.append(other)
            if departed:
                group.entries.append(_decode_entry(departed))
                continue
            if not is_absolute(node):
                continue
            owed, entry = self._work.get(node), self._ledger.entry(node)
            group.entries.extend([entry] if entry else [])
            searched = bool(owed and (owed.suspect or (entry and is_displaced(owed, entry))))
            if not owed and entry:
                owed = Owed(entry.time, node, entry.stamp, Claim.WITNESS, True, entry.indexed)
            if owed:
                group.members.append(Member(owed, _decode_live(live) if live else (), searched))
        return group
