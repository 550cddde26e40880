"""Look at a group's files, and answer `decide`'s questions until it has decided. This runs on workers."""

import errno
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from dirscand.config.handlers import Handler
from dirscand.errors import reason
from dirscand.identity import compare
from dirscand.identity.decide import decide
from dirscand.identity.links import is_same_inode
from dirscand.identity.model import Decision, File, Group, Match, Matches, Member, Overlap, Questions
from dirscand.identity.terms import Ages, Terms
from dirscand.ledger.model import Entry
from dirscand.ledger.worklist import Claim
from dirscand.readers.content import Content
from dirscand.readers.file import RecordFile
from dirscand.readers.lines import SettleState
from dirscand.readers.position import HEADS, SAMPLE, Fingerprint, Position, heads_of
from dirscand.readers.reader import reader_for
from dirscand.readers.records import Unreadable
from dirscand.storage.base import FileStat, OpenFile, Truncated
from dirscand.storage.stamps import Stamp, same_inode

_OPEN_AT_ONCE = 4
_PLAIN_TEXT = Handler("textfile")


class Moved(Exception):
    """A file of the group was renamed, replaced or truncated while the group was looked at."""


class _Opened(NamedTuple):
    file: OpenFile
    content: Content


class Evidence:
    def __init__(self, group: Group, terms: Terms) -> None:
        self.files: dict[bytes, File] = {}
        self.stats: dict[bytes, FileStat] = {}
        self.ages: dict[bytes, Ages] = {}
        self.sampled_since: dict[tuple[bytes, int], float | None] = {}
        self.now = terms.clock.now()
        self._group, self._terms = group, terms
        self._members = {member.owed.path: member for member in group.members}
        self._present = {entry.path: entry for entry in group.present_entries()}
        self._opener = terms.storage.opener()
        self._open: dict[bytes, _Opened] = {}
        self._starts: dict[bytes, bytes] = {}  # of each file that was opened, as it was first seen
        self._matches = Matches()
        for member in group.members:
            self._stat(member)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].file.close()
        self._opener.close()

    def decision(self) -> Decision:
        """Raises Moved."""
        while isinstance(
            answer := decide(self._group.entries, list(self.files.values()), self._matches), Questions
        ):
            self._answer(answer)
        # Comparisons were made one after another. They hold together only if no file was truncated meanwhile.
        for path in [path for path in self._starts if not self.files[path].failure]:
            with self._reading(path):
                self._opened(path).content.require_same_start()
        return answer

    def fingerprint(self, path: bytes) -> Position:
        """Of all the bytes of a copy. Raises Moved."""
        try:
            return Fingerprint.of(self._opened(path).content.intact_blocks()).position()
        except (OSError, Truncated):
            raise Moved from None

    def _stat(self, member: Member) -> None:
        path, storage = member.owed.path, self._terms.storage
        entry = self._present.get(path)
        try:
            self._note(path, storage.stat(path))
        except OSError as error:
            missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            if not (missing and storage.is_absent(path, entry.device or None if entry else None)):
                known = FileStat(
                    member.owed.stamp, entry.device if entry else 0, entry.inode_generation if entry else None
                )
                self._note(path, known)
                self._fail(path, error)

    def _note(self, path: bytes, stat: FileStat) -> None:
        terms, (owed, live, _), entry = self._terms, self._members[path], self._present.get(path)
        stamp, claim = Stamp.unpack(stat.stamp), Claim(owed.claim)
        self.stats[path], self.ages[path] = stat, terms.ages(stat, entry, self.now)
        self.files[path] = File(
            *(path, stamp, stat.device, terms.storage.can.renames, stat.inode_generation, stat.target),
            claim=Claim.WITNESS if claim is Claim.VANISHED else claim,
            live=live,
            settled=self.ages[path].quiet >= terms.settle,
            is_history=terms.history_until is None or stamp.mtime <= terms.history_until,
            has_reader=not terms.whole_files and terms.handler_for(path, entry) is not None,
        )

    def _fail(self, path: bytes, error: Exception) -> None:
        lasting = getattr(error, "errno", None) in (errno.EACCES, errno.EPERM)
        self.files[path] = replace(self.files[path], failure=reason(error), failure_may_pass=not lasting)

    def _opened(self, path: bytes) -> _Opened:
        if found := self._open.pop(path, None):
            self._open[path] = found  # the last to be closed
            return found
        if len(self._open) >= _OPEN_AT_ONCE:
            self._open.pop(next(iter(self._open))).file.close()
        file, before = self._opener.open(path), self.stats[path]
        try:
            if (file.stat.inode_generation, file.stat.device) != (before.inode_generation, before.device):
                raise Moved
            if not same_inode(file.stat.stamp, before.stamp) or file.size < self.files[path].stamp.size:
                raise Moved
            if path not in self._starts and file.stat != before:  # a busy log has grown since its stat
                self._note(path, file.stat)
            handler = self._terms.handler_for(path, self._present.get(path)) or _PLAIN_TEXT
            content = Content(file.read, self.files[path].stamp.size, handler, SAMPLE)
            start = content.head[: HEADS[-2]]
            if self._starts.setdefault(path, start) != start:
                raise Moved
        except BaseException:
            file.close()
            raise
        self._open[path] = _Opened(file, content)
        return self._open[path]

    @contextmanager
    def _reading(self, path: bytes) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, Truncated):
            raise Moved from None
        except (OSError, Unreadable) as error:
            self._fail(path, error)

    def _answer(self, questions: Questions) -> None:
        matches = self._matches
        for path in sorted(questions.heads):
            matches.heads[path] = ()
            if not self._terms.whole_files:
                with self._reading(path):
                    matches.heads[path] = heads_of(self._opened(path).content.head[: HEADS[-1]])
        for path, number in sorted(questions.with_stream):
            matches.with_stream[path, number] = Match.DIFFERENT
            with self._reading(path):
                matches.with_stream[path, number] = self._with_stream(path, number)
        for path, other in sorted(questions.with_file):
            matches.with_file[path, other] = Overlap(Match.DIFFERENT, 0)
            with self._reading(other):
                original = self._opened(other).content
                with self._reading(path):
                    matches.with_file[path, other] = compare.with_file(self._opened(path).content, original)

    def _with_stream(self, path: bytes, number: int) -> Match:
        terms, entry = self._terms, self._group.entries[number]
        if terms.storage.can.versions and (terms.whole_files or not entry.has_content):
            return Match.SAME if same_inode(self.stats[path].stamp, entry.stamp) else Match.DIFFERENT
        if terms.whole_files or not entry.has_content:
            return _by_stamps(self.files[path], entry, terms.storage.is_network(self.files[path].device))
        content = self._opened(path).content
        reader = reader_for(terms.handler_for(path, entry) or _PLAIN_TEXT)
        with closing(RecordFile(reader, content, SettleState(self.files[path].settled))) as file:
            match, self.sampled_since[path, number] = compare.with_stream(
                file, self.stats[path], entry, terms.thoroughness, self.now
            )
        return match


def _by_stamps(file: File, entry: Entry, is_network: bool) -> Match:
    before = Stamp.unpack(entry.stamp)
    # Some network file systems number their inodes anew at each mount.
    remounted = is_network and (file.path, file.target, file.stamp.ctime) == (
        entry.path,
        entry.target,
        before.ctime,
    )
    return (
        Match.SAME
        if before[:2] == file.stamp[:2] and (remounted or is_same_inode(file, entry))
        else Match.DIFFERENT
    )
