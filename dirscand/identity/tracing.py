"""The first step of a decision: find the file that now holds each stream. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from dirscand.identity.links import Link, Links, has_inode_link, is_same_inode, nearest
from dirscand.identity.model import Action, File, Match, Matches, Questions, Verdict
from dirscand.identity.names import Shift, is_backup, uncompressed
from dirscand.ledger.model import Entry, EntryState, Reason
from dirscand.ledger.worklist import Claim
from dirscand.storage.base import split_path
from dirscand.storage.stamps import Stamp

_FEW = 2  # so many files are simply compared; of more, the first bytes are looked at before


class _Unanswered(Exception):
    """A stronger link has to be compared before a weaker one is asked about."""


def is_backup_file(file: File) -> bool:
    return is_backup(split_path(file.path)[1])


def is_untouched(file: File, entry: Entry) -> bool:
    """Whether the stamps alone prove that a file is as it was: in place, remounted, or renamed."""
    before = Stamp.unpack(entry.stamp)
    if entry.state in (EntryState.RECENT, EntryState.DEPARTED) or before[:2] != file.stamp[:2]:
        return False
    if entry.sampled_since is not None:
        return False
    if file.path == entry.path:
        # Files that were made within one tick share their times, so on one device the inode must agree too.
        is_same = not file.has_inode or before.inode == file.stamp.inode or file.device != entry.device
        return is_same and before.ctime == file.stamp.ctime
    return None not in (file.inode_generation, entry.inode_generation) and is_same_inode(file, entry)


class Tracing:
    def __init__(self, streams: Sequence[Entry], files: Sequence[File], matches: Matches) -> None:
        self.streams = streams
        self.files = {file.path: file for file in files}
        self.questions = Questions()
        self.verdicts: dict[bytes, Verdict] = {}
        self.holder: dict[int, File] = {}  # by a stream's place in the list
        self.other_names: dict[bytes, bytes] = {}  # hard links and symlinks, to the name that stands for them
        self._matches = matches
        self._last_at: dict[bytes, int] = {}
        for number in sorted(range(len(streams)), key=lambda n: _recency(streams[n])):
            self._last_at[streams[number].path] = number
        self._by_inode: dict[int, list[File]] = defaultdict(list)
        self._pair_names_of_one_file()
        self._links = Links([file for file in files if file.path not in self.other_names])
        self._by_heads: dict[tuple[object, ...], dict[tuple[object, ...], list[File]]] = {}

    def entry_at(self, path: bytes) -> Entry | None:
        """The entry that the ledger has at this path."""
        entry = self.streams[self._last_at[path]] if path in self._last_at else None
        return entry if entry and entry.state is not EntryState.DEPARTED else None

    def was_last_at_its_path(self, number: int) -> bool:
        """So a file that is deleted and comes back is known, but not content that a path held long ago."""
        entry = self.streams[number]
        replaced = entry.state is EntryState.DEPARTED and (entry.rewritten or _is_withdrawn(entry))
        return self._last_at[entry.path] == number and not replaced

    def without_file(self) -> list[int]:
        """The longest first: a short stream, such as a header alone, is the start of many files."""
        numbers = [n for n, entry in enumerate(self.streams) if entry.has_content and n not in self.holder]
        return sorted(
            numbers, key=lambda n: (bool(self.streams[n].copy_of), -self.streams[n].position.extent)
        )

    def run(self) -> None:
        for file in self.files.values():
            if file.failure and file.path not in self.other_names:
                self.verdicts[file.path] = Verdict(Action.HOLD, Reason.UNREADABLE)
                if self.entry_at(file.path):
                    self.holder[self._last_at[file.path]] = file
        for step in (self._by_stamp, self._by_content, self._by_counting_down, self._by_copies):
            if not self.questions:
                step()

    def _pair_names_of_one_file(self) -> None:
        def rank(file: File) -> tuple[object, ...]:
            entry = self.entry_at(file.path)
            holds = bool(entry and not entry.copy_of and is_same_inode(file, entry))
            unread = file.claim is Claim.WITNESS and not (holds and entry and is_untouched(file, entry))
            return unread, not holds, file.claim, bool(file.target), not file.has_reader, file.path

        first: dict[tuple[int, int], File] = {}
        for file in sorted((file for file in self.files.values() if file.has_inode), key=rank):
            if (own := first.setdefault((file.device, file.stamp.inode), file)) is file:
                self._by_inode[file.stamp.inode].append(file)
            else:
                self.other_names[file.path] = own.path

    def _by_stamp(self) -> None:
        """Files that are where they were, or were only renamed, are not left for other streams to take."""
        copies = [n for n, entry in enumerate(self.streams) if entry.copy_of and not entry.has_content]
        for number in [*self.without_file(), *copies]:
            entry = self.streams[number]
            for file, reason in self._own_files(number):
                # After `sed -i.bak`, the file goes on under its name, and the inode is the backup.
                moved = file.path != entry.path and not is_backup_file(file)
                # With no generation, only an equal size and mtime make the inode more than a hint.
                moved &= file.inode_generation is not None or file.stamp[:2] == Stamp.unpack(entry.stamp)[:2]
                if (moved or is_untouched(file, entry)) and number not in self.holder:
                    if is_backup_file(file) and file.path != entry.path and entry.path in self.files:
                        continue
                    try:
                        self._take_best(number, [file], reason)
                    except _Unanswered:
                        break

    def _by_content(self) -> None:
        for number in self.without_file():
            try:
                own = sorted(self._own_files(number), key=partial(self._doubt, number))
                if not any(self._take_best(number, [file], reason) for file, reason in own):
                    self._follow_links(number, Shift.UP)
            except _Unanswered:
                continue

    def _doubt(self, number: int, own: tuple[File, Reason]) -> tuple[bool, bool]:
        """Without generations, a mirror's copy app.log.1 may get the inode that app.log has just given up."""
        file, at_path = own[0], self.files.get(self.streams[number].path)
        is_twin = at_path is not None and at_path is not file and at_path.stamp.size == file.stamp.size
        return is_backup_file(file), is_twin and file.inode_generation is None

    def _by_counting_down(self) -> None:
        """Only if nothing moved up. Else an expired app.log.7 would take the place of an equal app.log.1."""
        if not any(
            self._links.is_higher_rotation(file, self.streams[n])
            for n, file in self.holder.items()
            if file.path != self.streams[n].path
        ):
            for number in self.without_file():
                try:
                    self._follow_links(number, Shift.DOWN)
                except _Unanswered:
                    continue

    def _by_copies(self) -> None:
        """After copytruncate, the copy that was seen before the truncation holds the stream."""
        copies: dict[int, list[int]] = defaultdict(list)
        for number in self.holder:
            if self.streams[number].copy_of and not _is_withdrawn(self.streams[number]):
                copies[self.streams[number].stream].append(number)
        for number in self.without_file():
            entry = self.streams[number]
            for copy in copies[entry.stream] if not entry.copy_of else ():
                own, file = self.streams[copy].position, self.holder[copy]
                if file.failure or (0 < own.extent < entry.position.extent and not entry.position.by_count):
                    continue
                try:
                    match = self._match(file, number)
                except _Unanswered:
                    break
                if match in (Match.SAME, Match.LONGER):
                    del self.holder[copy]
                    self._take(number, file, Reason.OUTLIVED_ORIGINAL, match)
                    break

    def _own_files(self, number: int) -> Iterator[tuple[File, Reason]]:
        entry = self.streams[number]
        at_path = self.files.get(entry.path) if self.was_last_at_its_path(number) else None
        for file in self._by_inode.get(Stamp.unpack(entry.stamp).inode, ()):
            if file.path != entry.path and has_inode_link(file, entry):
                yield file, Reason.SAME_INODE
        if at_path and at_path.path not in self.other_names:
            yield at_path, entry.reason if is_same_inode(at_path, entry) else Reason.SAME_PATH

    def _follow_links(self, number: int, shift: Shift) -> None:
        entry = self.streams[number]
        for link in self._links.of(entry):
            if shift is Shift.UP or link.reason is Reason.ROTATED_AGAIN:
                files = self._candidates(link, entry, [("starts", entry.position.heads)])
                linked = [file for file in files if self._links.holds(link, entry, file, shift)]
                if self._take_best(number, linked, link.reason):
                    return

    def shorter_files(self, number: int) -> Iterator[tuple[File, Match]]:
        """The files without a stream that could be a shorter copy of this one."""
        entry, heads = self.streams[number], self.streams[number].position.heads
        files = {file.path: file for file, _ in self._own_files(number) if file.path == entry.path}
        try:
            for link in self._links.of(entry):
                for file in self._candidates(link, entry, [("is", heads[:n]) for n in range(len(heads) + 1)]):
                    if file.path != entry.path and self._links.holds(link, entry, file, Shift.UP):
                        files[file.path] = file
            for file in filter(self._is_free, files.values()) if not entry.copy_of else ():
                if (match := self._match(file, number)) in (Match.SHORTER, Match.MAYBE_SHORTER):
                    yield file, match
        except _Unanswered:
            return

    def _candidates(self, link: Link, entry: Entry, heads: list[tuple[object, ...]]) -> list[File]:
        """The files of a link's pool whose first bytes fit.

        So a thousand rotations are not compared pair by pair.
        """
        pool = self._links.files(link)
        if len(pool) <= _FEW:
            return [file for file in pool if file.path != entry.path]
        if link.pool not in self._by_heads:
            by_heads: dict[tuple[object, ...], list[File]] = defaultdict(list)
            self._by_heads[link.pool] = by_heads
            for file in filter(self._is_free, pool):
                if (own := self._matches.heads.get(file.path)) is None:
                    self.questions.heads.add(file.path)
                    by_heads["unknown",].append(file)
                    continue
                by_heads["is", own].append(file)
                for length in range(len(own) + 1):
                    by_heads["starts", own[:length]].append(file)
        by_heads = self._by_heads[link.pool]
        if ("unknown",) in by_heads:
            raise _Unanswered
        found = (file for key in heads for file in nearest(by_heads.get(key, []), entry.path))
        return [file for file in found if file.path != entry.path]

    def _is_free(self, file: File) -> bool:
        return file.path not in self.verdicts

    def starts_with(self, file: File, number: int) -> bool:
        """False for as long as the question is open."""
        try:
            return self._match(file, number) in (Match.SAME, Match.LONGER)
        except _Unanswered:
            return False

    def _match(self, file: File, number: int) -> Match:
        if is_untouched(file, self.streams[number]):
            return Match.SAME
        if (match := self._matches.with_stream.get((file.path, number))) is None:
            self.questions.with_stream.add((file.path, number))
            raise _Unanswered
        return match

    def _take_best(self, number: int, files: list[File], reason: Reason) -> bool:
        entry, fitting, unanswered = self.streams[number], [], False
        for file in filter(self._is_free, files):
            # A backup that is put back under the original's name is a rewrite of that.
            if entry.copy_of and file.path != entry.path and file.path in (entry.copy_of, entry.origin):
                continue
            if _is_withdrawn(entry) and not is_backup_file(file):
                continue
            try:
                match = self._match(file, number)
            except _Unanswered:
                unanswered = True
                continue
            if match is Match.SAME or (match is Match.LONGER and not entry.copy_of):
                fitting.append((file, match))
        if unanswered:
            raise _Unanswered
        if fitting:
            file, match = max(fitting, key=_fullest)
            self._take(number, file, reason, match)
        return bool(fitting)

    def _take(self, number: int, file: File, reason: Reason, match: Match) -> None:
        entry = self.streams[number]
        self.holder[number] = file
        self.verdicts[file.path] = (
            Verdict(Action.COPY, entry.reason, number)
            if entry.copy_of
            else Verdict(Action.RESUME, reason, number, has_more=match is Match.LONGER)
        )


def _is_withdrawn(entry: Entry) -> bool:
    return entry.reason is Reason.WITHDRAWN


def _recency(entry: Entry) -> float:
    return entry.since if entry.state is EntryState.DEPARTED else float("inf")


def _fullest(fit: tuple[File, Match]) -> tuple[object, ...]:
    """Of app.log.1 and the app.log.1.gz that is being made from it, the first."""
    file, match = fit
    return (
        match is Match.LONGER,
        not is_backup_file(file),
        uncompressed(file.path) == file.path,
        file.stamp.size,
    )
