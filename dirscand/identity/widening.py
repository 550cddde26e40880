"""Add to a worklist what the index cannot know of: the files that missing content may have gone to."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dirscand.crawl.rules import Rules
from dirscand.dating.window import UNDATED, Window
from dirscand.identity.names import bare_live_names
from dirscand.identity.search import Search
from dirscand.index.queries import Index
from dirscand.ledger import keys
from dirscand.ledger.backlog import is_below
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import FINISHED, Entry, EntryState
from dirscand.ledger.worklist import Claim, Owed, Worklist
from dirscand.storage.base import Storage, as_directory, as_prefix, split_path
from dirscand.storage.stamps import Stamp, is_unknown, same_inode

_SHORT = 4096
_CHUNK = 2000
_BLOCKS = 64


class Limits(NamedTuple):
    window: Window
    floor: int | None
    first_run: bool  # so no generation can have come and gone since the last
    follows: bool


def is_displaced(owed: Owed, entry: Entry) -> bool:
    """Whether the stamps, or an earlier look, say that the entry's content may have left its file."""
    if owed.suspect or owed.claim == Claim.VANISHED or not same_inode(owed.stamp, entry.stamp):
        return True
    before, now = Stamp.unpack(entry.stamp), Stamp.unpack(owed.stamp)
    return not is_unknown(owed.stamp) and now.size <= before.size and now[:2] != before[:2]


class Widening:
    def __init__(
        self, ledger: Ledger, index: Index, storage: Storage, rules: Rules, search: Search, limits: Limits
    ) -> None:
        self._ledger, self._index, self._storage, self._rules = ledger, index, storage, rules
        self._search, self._limits = search, limits
        self._passed_over = False  # whether the ledger has unselected files that were no known log's
        self.failures: dict[bytes, OSError] = {}  # for files whose folder could not be searched

    def links(self, work: Worklist) -> Iterator[tuple[bytes, bytes]]:
        """Adds what it finds to `work`, and yields pairs of paths that have to be decided together."""
        self._search.start_round()
        self.failures = {}
        self._passed_over = bool(self._ledger.state_counts()[EntryState.IGNORED])
        hidden = self._passed_over or self._search.reaches_beyond_the_index or self._index.has_symlinks()
        also_new = hidden and not self._limits.first_run
        for chunk in work.in_chunks(_CHUNK, only_unusual=not also_new):
            for owed in chunk:
                if owed.in_index or owed.known:  # and not what this search has just added
                    yield from ((owed.path, path) for path in self._related(work, owed))

    def _related(self, work: Worklist, owed: Owed) -> Iterator[bytes]:
        entry = self._ledger.entry(owed.path) if owed.known else None
        found: Iterable[bytes] = ()
        if entry and entry.has_content and is_displaced(owed, entry):
            copies = self._ledger.with_key(keys.by_copied_stream(entry.stream), _BLOCKS)
            yield from (copy.path for copy in copies if copy.stream == entry.stream and _is_present(copy))
            try:
                found = self._search.successors(entry) if self._is_worth_a_search(owed, entry) else ()
            except OSError as error:
                self.failures[owed.path] = error
        elif owed.suspect and not entry:  # it went between the scan and the read
            try:
                found = self._search.successors(
                    Entry(owed.path, owed.stamp, EntryState.PARTIAL, 0, owed.time)
                )
            except OSError:
                found = ()
        elif owed.claim == Claim.SELECTED and not (
            self._limits.first_run or (self._limits.follows and entry and entry.position.extent > _SHORT)
        ):
            # After copytruncate, a log may start with all that was read of it: a header, or a banner.
            # And a late writer may have filled a rotation that was empty. A follower has that one open.
            found = self._search.rotations_beyond_the_index(owed.path, self._target(owed.path))
            if self._passed_over and not entry:
                key = keys.by_awaited_log(split_path(owed.path)[1])
                found = {*found, *(entry.path for entry in self._ledger.with_key(key, _BLOCKS))}
        for path in sorted(found):
            listed = work.get(path)
            if path != owed.path and not (listed and listed.in_index and listed.claim < Claim.WITNESS):
                self._add(work, path, owed, entry, suspect=bool(listed and listed.suspect))
            if path != owed.path and path in work:
                yield path

    def _is_worth_a_search(self, owed: Owed, entry: Entry) -> bool:
        """A follower's spool folder must not be listed for each file that is deleted from it."""
        if owed.suspect or owed.claim != Claim.VANISHED or entry.target:
            return True
        hides_files = self._rules.leaves_out_files or self._search.reaches_beyond_the_index
        return hides_files and not (self._limits.follows and entry.state in FINISHED and not entry.grown)

    def _target(self, path: bytes) -> bytes | None:
        try:
            return self._storage.stat(path).target if self._index.has_symlinks(split_path(path)[0]) else None
        except OSError:
            return None

    def _add(
        self, work: Worklist, path: bytes, live: Owed, live_entry: Entry | None, *, suspect: bool
    ) -> None:
        try:
            stamp = self._storage.stat(path).stamp
        except OSError:
            return
        entry = self._ledger.entry(path)
        if self._rules.is_output(path) or (entry and entry.has_content and entry.stamp == stamp):
            return
        prefix, name = split_path(path)
        (time,) = (
            self._rules.times(as_directory(prefix), [name], stamp, {})
            if self._is_inside(path)
            else (UNDATED,)
        )
        claim = self._claim(path, time, live_entry.first_path if live_entry else live.path)
        if time == UNDATED or claim is not Claim.SELECTED:
            time = time if claim is Claim.WITNESS else live_entry.time if live_entry else live.time
        in_index = not self._rules.against_folder(prefix) and self._rules.indexes(prefix, name)
        in_index = in_index and not self._rules.never_reaches(as_directory(prefix))
        work.replace([Owed(time, path, stamp, claim, entry is not None, in_index, suspect=suspect)])

    def _is_inside(self, path: bytes) -> bool:
        return path.startswith(as_prefix(self._rules.root))

    def _claim(self, path: bytes, time: int, live: bytes) -> Claim:
        rules, (window, floor, _, _), (prefix, name) = self._rules, self._limits, split_path(path)
        if is_below(floor, time):
            return Claim.CONTINUATION
        if time != UNDATED and not (rules.against_folder(prefix) or rules.against_file(prefix, name)):
            return Claim.SELECTED if window.start <= time <= window.end else Claim.WITNESS
        allowed = (
            self._is_inside(path) or self._search.is_rotated_to(path) or self._storage.may_follow(live, path)
        )
        is_rotation = bool(bare_live_names(name)) and not rules.is_in_transit(name)
        return Claim.ROTATION if allowed and is_rotation and not rules.excludes(path) else Claim.CONTINUATION


def _is_present(entry: Entry) -> bool:
    return entry.state is not EntryState.DEPARTED
