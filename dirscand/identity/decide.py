"""Give each file of a group its verdict. Pure: what it needs to know of their bytes, it asks for.

A file continues a stream when its bytes prove it and one link holds. When in doubt it continues none,
and is delivered. The steps, in order:

1. `Tracing` finds the file that now holds each stream.
2. Each other file is a copy of one of those, a shorter copy of a stream that is left in no file, or new.
3. A stream that is left in no file was perhaps rewritten, and perhaps lost its end.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dirscand.identity.links import rotations_in_folder
from dirscand.identity.model import Action, Decision, File, LiveFile, Loss, Match, Matches, Questions, Verdict
from dirscand.identity.names import Kind, is_count, uncompressed
from dirscand.identity.tracing import Tracing, is_backup_file
from dirscand.ledger.model import NOT_READ, UNFINISHED, WRITTEN_OFF, Entry, EntryState, Reason
from dirscand.ledger.worklist import Claim
from dirscand.storage.stamps import NANO, Stamp

COPY_SECONDS = 600  # between copytruncate's copy and the last line that we read from the original, at most
_NO_COINCIDENCE = 8192  # bytes; two hosts' logs do not agree for so long
_NEVER_READ = (*WRITTEN_OFF, EntryState.IGNORED, *NOT_READ)


def decide(streams: Sequence[Entry], files: Sequence[File], matches: Matches) -> Decision | Questions:
    """Add the answers to `matches` and call again, until there are no more questions."""
    tracing = Tracing(streams, files, matches)
    tracing.run()
    if tracing.questions:
        return tracing.questions
    return _Judging(tracing, matches).run()


class _Judging:
    def __init__(self, tracing: Tracing, matches: Matches) -> None:
        self._tracing, self._matches = tracing, matches
        self._streams, self._files, self._verdicts = tracing.streams, tracing.files, tracing.verdicts
        self._twins: dict[bytes, list[File]] = defaultdict(list)
        for file in self._files.values():
            self._twins[uncompressed(file.path)].append(file)
        self._shorter: dict[bytes, list[tuple[int, Match]]] = defaultdict(list)
        # While app.log.1 cannot be looked at, its content may have gone on to app.log.2.gz.
        self._has_unseen_stream = any(file.failure_may_pass for file in tracing.holder.values())
        self._at_other_names: dict[bytes, list[File]] = defaultdict(list)
        for number, file in tracing.holder.items():
            if not rotations_in_folder(file.path):  # as logback passes through app.log123.tmp
                self._at_other_names[self._streams[number].first_path].append(file)

    def run(self) -> Decision | Questions:
        tracing = self._tracing
        for number in tracing.without_file():
            for file, match in tracing.shorter_files(number):
                self._shorter[file.path].append((number, match))
        # A live name is shorter than its rotations' names, so originals get their verdicts first.
        for file in sorted(self._files.values(), key=lambda f: (len(uncompressed(f.path)), f.path)):
            if file.path not in self._verdicts and file.path not in tracing.other_names:
                self._verdicts[file.path] = self._verdict(file)
        if tracing.questions:
            return tracing.questions
        for path, verdict in list(self._verdicts.items()):
            if verdict.action is Action.COPY and verdict.entry is None:
                self._verdicts[path] = self._if_delivered(path, verdict)
        for path, first in tracing.other_names.items():
            verdict = self._verdicts[first]
            follows = verdict.action in (Action.HOLD, Action.IGNORE)
            self._verdicts[path] = (
                Verdict(verdict.action, verdict.reason)
                if follows
                else Verdict(Action.COPY, Reason.SAME_FILE, original=first)
            )
        losses = list(self._losses())
        for loss in losses:
            if loss.rewritten_by:
                self._verdicts[loss.rewritten_by] = Verdict(Action.NEW, Reason.REWRITTEN)
        return Decision(self._verdicts, losses)

    def _verdict(self, file: File) -> Verdict:
        """For a file that holds no stream."""
        reason = Reason.UNKNOWN_CONTENT
        for original, kind in self._originals(file) if file.stamp.size and file.has_reader else ():
            if original.failure:
                if original.failure_may_pass:
                    return Verdict(Action.HOLD, Reason.UNREADABLE)
                continue
            if (overlap := self._matches.with_file.get((file.path, original.path))) is None:
                self._tracing.questions.with_file.add((file.path, original.path))
                return Verdict(Action.HOLD, Reason.IN_THE_MAKING)
            if (
                overlap.match is Match.LONGER
                and kind not in (Kind.INFIX, None)
                and self._outgrows(original, kind)
            ):
                taken = self._verdicts[original.path]
                self._verdicts[original.path] = Verdict(Action.COPY, Reason.COPY, original=file.path)
                reason = Reason.OUTGREW_ORIGINAL if taken.action is Action.RESUME else taken.reason
                return taken._replace(reason=reason, has_more=True)
            is_equal = overlap.match is Match.SAME
            if (is_equal and (kind is None or (kind is Kind.INFIX and not self._grew(original)))) or (
                overlap.match is Match.SHORTER and self._may_be_another_hosts(file, original, overlap.length)
            ):
                if not file.settled:
                    return Verdict(Action.HOLD, Reason.IN_THE_MAKING)
                reason = Reason.NEVER_GREW if kind and is_equal else reason
            elif overlap.match in (Match.SAME, Match.SHORTER) and kind and overlap.length:
                return Verdict(Action.COPY, Reason.COPY, original=original.path)
        for number, match in self._shorter.get(file.path, ()):
            entry = self._streams[number]
            soon = abs(file.stamp.mtime - Stamp.unpack(entry.stamp).mtime) <= COPY_SECONDS * NANO
            if match is Match.SHORTER and soon and file.path != entry.path:
                return Verdict(Action.COPY, Reason.SHORTER_COPY, number)
        if file.live and self._has_unseen_stream:
            return Verdict(Action.HOLD, Reason.UNREADABLE)
        if file.path in self._shorter and not file.settled:
            return Verdict(Action.HOLD, Reason.IN_THE_MAKING)
        return self._new_or_ignored(file, reason)

    def _may_be_another_hosts(self, file: File, original: File, length: int) -> bool:
        """web2/app.log.1 may hold the same start-up lines as web1/app.log, and be no copy of it.

        A copy holds all that the log had when it was made, and so all that earlier runs have read.
        """
        in_a_sibling = any(live.path == original.path and live.is_in_a_sibling for live in file.live)
        before, number = self._tracing.entry_at(file.path), self._verdicts[original.path].entry
        if (
            not in_a_sibling
            or length >= _NO_COINCIDENCE
            or (before and before.reason is Reason.ORIGINAL_FIRST)
        ):
            return False
        return number is None or length < self._streams[number].position.extent

    def _originals(self, file: File) -> Iterator[tuple[File, Kind | None]]:
        """The files that this one could be a copy of.

        With no kind, it may only be on its way to replace it.
        """
        found: list[tuple[File | None, Kind | None]] = [
            (twin, Kind.COMPRESSED) for twin in self._twins[uncompressed(file.path)]
        ]
        for live in file.live:
            found.append((self._files.get(live.path), live.kind))
            found += [(other, live.kind) for other in self._at_other_names.get(live.path, ())]
        before = self._tracing.entry_at(file.path)
        if before and before.copy_of:
            found.append((self._files.get(before.copy_of), Kind.SUFFIX))
        found += [
            (other, None) for path in ahead_in_a_mirror(file.path) for other in self._twins.get(path, ())
        ]
        for original, kind in found:
            original = original and self._files[self._tracing.other_names.get(original.path, original.path)]
            if original and original is not file and original.stamp.size and self._is_delivered(original):
                yield original, kind

    def _is_delivered(self, file: File) -> bool:
        """Whether the file's content has gone to the destination, or will."""
        verdict, before = self._verdicts.get(file.path), self._tracing.entry_at(file.path)
        if not verdict or verdict.action is Action.IGNORE or not file.has_reader:
            return False
        is_left_alone = file.claim is Claim.WITNESS and verdict.action is Action.NEW
        if is_left_alone and before and Stamp.unpack(before.stamp) == file.stamp:
            return before.state not in _NEVER_READ
        return verdict.action is not Action.HOLD or bool(file.failure)

    def _outgrows(self, original: File, kind: Kind | None) -> bool:
        """Whether a longer file takes its place, as app.log.1 does beside a mirror's stale app.log."""
        verdict = self._verdicts[original.path]
        if verdict.action is Action.RESUME and verdict.entry is not None and kind is not Kind.COMPRESSED:
            return Stamp.unpack(self._streams[verdict.entry].stamp)[:2] == original.stamp[:2]
        return kind is Kind.COMPRESSED and verdict.action in (Action.RESUME, Action.NEW)

    def _grew(self, file: File) -> bool:
        verdict, before = self._verdicts[file.path], self._tracing.entry_at(file.path)
        if verdict.entry is not None:
            return verdict.has_more or self._streams[verdict.entry].is_a_log
        return bool(before and (before.is_a_log or not Stamp.unpack(before.stamp).size))

    def _if_delivered(self, path: bytes, verdict: Verdict) -> Verdict:
        """A copy counts only once its original is read. Until then the original may still be truncated."""
        assert verdict.original
        original, seen = self._verdicts[verdict.original], {path}
        overlap = self._matches.with_file.get((path, verdict.original))
        while original.action is Action.COPY and original.original and original.original not in seen:
            seen.add(original.original)
            original = self._verdicts[original.original]
        if original.entry is None:
            return verdict._replace(action=Action.HOLD, reason=Reason.ORIGINAL_FIRST)
        entry = self._streams[original.entry]
        read_in_full = not original.has_more and entry.state not in UNFINISHED
        # With no overlap of its own, this is the original that a longer file has taken the place of.
        within = not overlap or (not entry.position.by_count and overlap.length <= entry.position.extent)
        if original.action is Action.COPY or read_in_full or within:
            return verdict._replace(entry=original.entry)
        return verdict._replace(action=Action.HOLD, reason=Reason.ORIGINAL_FIRST)

    def _new_or_ignored(self, file: File, reason: Reason) -> Verdict:
        if file.claim is Claim.CONTINUATION:
            return Verdict(Action.IGNORE, Reason.UNRELATED)
        if file.claim is Claim.ROTATION:
            if file.is_history:
                return Verdict(Action.IGNORE, Reason.HISTORY)
            if not self._may_be_a_generation(file):
                return Verdict(Action.IGNORE, Reason.UNRELATED)
            return Verdict(Action.NEW, Reason.MISSED_GENERATION)
        before = self._tracing.entry_at(file.path)
        if before and not before.has_content and before.reason in (Reason.NEXT_GENERATION, Reason.REWRITTEN):
            return Verdict(Action.NEW, before.reason)
        return Verdict(
            Action.NEW,
            Reason.NEXT_GENERATION if before and before.has_content and not before.copy_of else reason,
        )

    def _may_be_a_generation(self, file: File) -> bool:
        """For a file that the patterns leave out."""
        if is_backup_file(file):
            return False
        lives = [live for live in file.live if live.kind is not Kind.COMPRESSED]
        if not lives:  # b.log was rotated to b.log.1, and has not been made anew yet
            return any(uncompressed(file.path).startswith(path) for path in rotations_in_folder(file.path))
        return not all(self._rules_out_a_generation(live, file) for live in lives)

    def _rules_out_a_generation(self, live: LiveFile, file: File) -> bool:
        """report-2026.csv is no generation of a report.csv that still holds what the first run found."""
        verdict = self._verdicts.get(live.path)
        if (
            live.kind is not Kind.INFIX
            or not verdict
            or verdict.action is not Action.RESUME
            or verdict.entry is None
        ):
            return False
        return self._streams[verdict.entry].founding and not self._tracing.starts_with(file, verdict.entry)

    def _losses(self) -> Iterator[Loss]:
        found: dict[int, list[File]] = defaultdict(list)
        for path, own in self._verdicts.items():
            if own.entry is not None:
                found[self._streams[own.entry].stream].append(self._files[path])
        for number, entry in enumerate(self._streams):
            places = found[entry.stream]
            if entry.copy_of or not entry.has_content or not all(map(is_backup_file, places)):
                continue
            file, verdict = self._files.get(entry.path), self._verdicts.get(entry.path)
            if not (file and verdict and self._tracing.was_last_at_its_path(number)):
                yield from [Loss(number)] * (not places)
            elif verdict.action is Action.HOLD or file in places:
                continue
            elif entry.rewritten or _is_rotation_slot(file, entry) or file.claim is Claim.WITNESS:
                yield from [Loss(number)] * (not places)
            else:
                yield Loss(
                    number, file.path if verdict.action is Action.NEW else None, entry.grown and not places
                )


def _is_rotation_slot(file: File, entry: Entry) -> bool:
    """Whether other content at this path only means that the oldest rotation was dropped."""
    tokens = [live.token for live in file.live]
    tokens += [token for path, token in rotations_in_folder(file.path).items() if path == entry.origin]
    firm = entry.origin is not None or any(live.kind is Kind.SUFFIX for live in file.live)
    return firm and any(map(is_count, tokens))


def ahead_in_a_mirror(path: bytes) -> list[bytes]:
    """rsync goes by the alphabet, so app.log.10 gets its content while app.log.9 still has it."""
    plain = uncompressed(path)
    tokens = [token for token in rotations_in_folder(plain).values() if token[1:] in (b"10", b"100")]
    return [(token[:1] + b"9" * (len(token) - 2)).join(plain.rsplit(token, 1)) for token in tokens]
