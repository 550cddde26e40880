"""The one answer to "what is owed": the files that the index shows otherwise than the ledger does."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from dirscand.crawl.rules import Rules
from dirscand.database import transaction
from dirscand.dating.window import EVERYTHING, UNDATED, Window
from dirscand.index.blocks import ROTATION_ONLY, numbers, split_names
from dirscand.index.queries import Index, Range
from dirscand.ledger import keys
from dirscand.ledger.blocks import Outline
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import UNFINISHED, WRITTEN_OFF, Entry, EntryState, stream_ids
from dirscand.ledger.requests import Reload
from dirscand.ledger.worklist import Claim, Owed, Worklist
from dirscand.storage.base import as_directory, split_path
from dirscand.storage.stamps import NANO, Stamp, ctimes, shows_no_change, size_of, sizes, split_stamps

_AT_ONCE = 20_000


class Progress(NamedTuple):
    """How far a comparison has come, in one index's change sequence."""

    index_id: str
    mark: int  # nothing up to here is owed, in any window
    compared: int  # up to here, only what is too old for the window is left


class Scope(NamedTuple):
    """What a run asks for."""

    window: Window
    rules: Rules | None = None  # without them, unselected rotations are left out
    replay: bool = False  # also what was delivered, or written off
    revisits: Collection[EntryState] = UNFINISHED  # entries to look at although their stamp is unchanged
    is_due: Callable[[Entry], bool] = lambda _: True  # which of those
    after: Progress | None = None  # a follower's last round
    reload: Reload | None = None  # a replay of only these files, which replaces their rows


class Backlog:
    def __init__(self, index: Index, ledger: Ledger, scope: Scope) -> None:
        self.work = Worklist()
        self.below_floor = Worklist()  # for `marks skip` to write off
        self.files = 0  # selected ones that have something to deliver, as far as stamps can tell
        self.unheld = 0  # those of them that do not only wait for their writers
        self.size: int | None = 0  # their whole size; None if some were never statted
        self.read_before = 0  # about how much of that size has been read
        self.oldest: int | None = None
        self.newest_ctime = 0
        self.changed_at: float | None = None  # when the longest-owed file, held ones aside, last changed
        self._index, self._ledger, self._scope = index, ledger, scope
        everything = scope.replay or bool(ledger.meta.reset)
        self._floor = None if everything else ledger.meta.floor
        with transaction(index.connection, "deferred"), ledger.snapshot():
            index_id, sequence, after = index.id, index.sequence, scope.after
            # The mark only shortens the comparison. It never passed undated files, nor what a replay wants.
            mark = ledger.meta.mark if ledger.meta.index == index_id else None
            whole = everything or (scope.window == EVERYTHING and index.undated())
            start = mark if mark and mark <= sequence and not whole else 0
            self.progress = Progress(index_id, sequence, sequence)
            if after and (after.index_id, after.mark) == (index_id, mark):
                start = after.compared
                self.progress = self.progress._replace(mark=sequence if after.mark == start else after.mark)
            is_empty = ledger.is_empty()
            for block in index.changed_since(start, scope.window):
                self._compare(block, everything, is_empty)
            if not is_empty:
                self.add_revisits()
                if not start or index.meta.get("removal", 0) > start:
                    self.work.add(self._in_removed_directories())

    def add_revisits(self) -> None:
        """For entries that have become owed since this comparison."""
        self.work.replace(self._revisited())

    def close(self) -> None:
        self.work.close()
        self.below_floor.close()

    def owed(self) -> Iterator[Owed]:
        """The files that `files` counts, oldest first."""
        return (owed for owed in self.work.oldest_first() if _counts(owed))

    def shown_window(self) -> Window:
        """`auto`, resolved."""
        window = self._scope.window
        return window if self.oldest is None or self.oldest == UNDATED else Window(self.oldest, window.end)

    def _count(self, oldest: int, stamps: bytes, *, held: bool = False) -> None:
        own = sizes(stamps)
        self.files += len(own)
        if (ctime := min(ctimes(stamps))) and not held:
            self.changed_at = min(ctime / NANO, self.changed_at or float("inf"))
        self.unheld += len(own) * (not held)
        self.size = None if self.size is None or min(own) < 0 else self.size + sum(own)
        self.oldest = oldest if self.oldest is None else min(oldest, self.oldest)

    def _counted(self, owed: Owed, *, held: bool = False) -> Owed:
        if _counts(owed):
            self._count(owed.time, owed.stamp, held=held)
        return owed

    def _compare(self, block: Range, everything: bool, ledger_is_empty: bool) -> None:
        known = {} if ledger_is_empty else self._ledger.outlines(block.prefix, block.first, block.following)
        times, (start, end) = numbers(block.times), self._scope.window
        if block.names:
            self.newest_ctime = max(self.newest_ctime, *ctimes(block.stamps))
            oldest = min(times)
            if (
                not (known or self._scope.reload)
                and block.reached
                and max(start, self._floor or start) <= oldest
                and max(times) <= end
            ):
                self.work.add_new(block.prefix, block.names, times, block.stamps)
                self._count(oldest, block.stamps)
                return
        changed = []
        for name, time, stamp in zip(split_names(block.names), times, split_stamps(block.stamps)):
            had = known.pop(name, None)
            newly_selected = had and had.state == EntryState.IGNORED and time != ROTATION_ONLY
            if had and shows_no_change(stamp, had.stamp) and not (everything or newly_selected):
                continue
            if not (owed := self._as_owed(block.prefix, name, time, stamp, had is not None)):
                continue
            if self._scope.reload and not self._scope.reload.takes(owed.path):
                continue
            if block.reached and start <= owed.time <= end:
                changed.append(owed)
                self.read_before += max(0, size_of(had.stamp)) if had and not everything else 0
            elif owed.time != UNDATED:  # it stays owed, so the mark must stay behind it
                index, mark, compared = self.progress
                compared = min(compared, block.sequence - 1) if owed.time >= start else compared
                self.progress = Progress(index, min(mark, block.sequence - 1), compared)
        self.work.add(self._counted(owed) for owed in changed if not self._writes_off(owed))
        self.work.add(_vanished_from(block.prefix, known))

    def _as_owed(self, prefix: bytes, name: bytes, time: int, stamp: bytes, known: bool) -> Owed | None:
        if time != ROTATION_ONLY:
            return Owed(time, prefix + name, stamp, known=known)
        rules = self._scope.rules
        if not (rules and (live := rules.selected_live_name(prefix, name))):
            return None
        (time,) = rules.times(as_directory(prefix), [live], stamp, {})
        only_continues = rules.excludes(prefix + name) or is_below(self._floor, time)
        return Owed(
            time, prefix + name, stamp, Claim.CONTINUATION if only_continues else Claim.ROTATION, known
        )

    def _writes_off(self, owed: Owed) -> bool:
        """Files that are begun go on, also if they have moved."""
        if owed.claim != Claim.SELECTED or not is_below(self._floor, owed.time):
            return False
        inode = Stamp.unpack(owed.stamp).inode
        entries = [self._ledger.entry(owed.path), *self._ledger.with_key(keys.by_inode(inode), 4)]
        if any(entry and entry.has_content for entry in entries):
            return False
        self.below_floor.add([owed])
        return True

    def _revisited(self) -> Iterator[Owed]:
        start, end = self._scope.window
        for entry in filter(self._scope.is_due, self._ledger.entries_in(*self._scope.revisits)):
            (prefix, name), listed = split_path(entry.path), self.work.get(entry.path)
            if (listed and listed.claim != Claim.VANISHED) or entry.path in self.below_floor:
                continue
            if self._scope.reload and not self._scope.reload.takes(entry.path) and entry.redo_from is None:
                continue
            if found := self._index.lookup(prefix, name):
                owed = self._as_owed(prefix, name, *found, known=True)
            elif entry.indexed:
                owed = _vanished(entry.path, entry.stamp)
            else:
                claim = Claim.CONTINUATION if entry.has_content else Claim.ROTATION
                owed = Owed(entry.time, entry.path, entry.stamp, claim, known=True, in_index=False)
            if owed and (owed.claim == Claim.VANISHED or not owed.in_index or start <= owed.time <= end):
                owed = replace(owed, recheck=entry.state not in UNFINISHED)
                if not self._writes_off(owed):
                    self.read_before += entry.position.offset * (_counts(owed) and entry.redo_from is None)
                    yield self._counted(owed, held=entry.state is EntryState.HELD)

    def _in_removed_directories(self) -> Iterator[Owed]:
        for prefix in [prefix for prefix in self._ledger.prefixes() if self._index.shows_no_files(prefix)]:
            yield from _vanished_from(prefix, self._ledger.outlines(prefix, b"", None))

    def write_off(self, now: float) -> int:
        """Note the files below the floor of `marks skip`, and return how many there were."""
        ledger, ids, count = self._ledger, stream_ids(), 0
        if self._floor is None:
            return 0
        usual = EntryState.LATE if ledger.meta.floor_applied == self._floor else EntryState.SKIPPED
        for chunk in self.below_floor.in_chunks(_AT_ONCE):
            before = (ledger.entry(owed.path) if owed.known else None for owed in chunk)
            states = [entry.state if entry and entry.state in WRITTEN_OFF else usual for entry in before]
            ledger.store(
                Entry(owed.path, owed.stamp, state, next(ids), owed.time, since=now)
                for owed, state in zip(chunk, states)
            )
            count += len(chunk)
        ledger.meta.floor_applied = self._floor
        return count

    def move_mark(self) -> None:
        """Call once each owed file is delivered, or has an entry that says why not."""
        meta = self._ledger.meta
        if (meta.index, meta.mark) != self.progress[:2] and not self._scope.reload:
            with self._ledger.writing():
                meta.index, meta.mark = self.progress[:2]


def is_below(floor: int | None, time: int) -> bool:
    return floor is not None and UNDATED < time < floor


def _counts(owed: Owed) -> bool:
    return owed.claim == Claim.SELECTED and not owed.recheck


def _vanished_from(prefix: bytes, known: dict[bytes, Outline]) -> Iterator[Owed]:
    return (
        _vanished(prefix + name, had.stamp)
        for name, had in known.items()
        if had.state != EntryState.UNINDEXED
    )


def _vanished(path: bytes, stamp: bytes) -> Owed:
    return Owed(UNDATED, path, stamp, Claim.VANISHED, known=True)
