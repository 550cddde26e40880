"""Have groups decided, and turn the verdicts into entries and into files to read. This runs on workers."""

from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from dirscand.deliver.messages import OnRewrite, Parcel, ReadOptions, SecondLook
from dirscand.deliver.states import finished_state, has_grown
from dirscand.identity.evidence import Evidence, Moved
from dirscand.identity.model import Action, Decision, Group, Loss, Verdict
from dirscand.identity.reasons import WORDS
from dirscand.ledger.model import UNFINISHED, WRITTEN_OFF, Entry, EntryState, Reason, Update, stream_ids
from dirscand.ledger.worklist import Claim, Owed
from dirscand.storage.stamps import same_inode


class Outcome(NamedTuple):
    parcel: Parcel
    decided: list[bytes]  # all files of the groups
    to_read: list[Owed]


def decide_groups(groups: list[Group], options: ReadOptions) -> Outcome:
    outcome = Outcome(Parcel(None, [], []), [], [])
    for group in groups:
        outcome.decided.extend(member.owed.path for member in group.members)
        with closing(Evidence(group, options.terms)) as evidence:
            # If a file is not the one that the group was gathered for, its relatives may be missing.
            surprises = {member.owed.path for member in group.members if _is_surprise(member.owed, evidence)}
            try:
                if not surprises:
                    decision = evidence.decision()
                    surprises = _not_searched_for(group, decision)
                if not surprises:
                    _Bookkeeping(group, evidence, decision, options).add_to(outcome)
                    continue
            except Moved:
                surprises = {member.owed.path for member in group.members}
            outcome.parcel.second_looks += [
                SecondLook(_as_found(member.owed, evidence, member.owed.path in surprises))
                for member in group.members
            ]
    return outcome


def _is_surprise(owed: Owed, evidence: Evidence) -> bool:
    if not (stat := evidence.stats.get(owed.path)):
        return owed.claim != Claim.VANISHED
    return not same_inode(stat.stamp, owed.stamp)


def _not_searched_for(group: Group, decision: Decision) -> set[bytes]:
    lost = (group.entries[loss.entry] for loss in decision.losses)
    paths = {entry.path for entry in lost if entry.state is not EntryState.DEPARTED}
    return paths.difference(member.owed.path for member in group.members if member.searched)


def _as_found(owed: Owed, evidence: Evidence, suspect: bool) -> Owed:
    owed = replace(owed, suspect=owed.suspect or suspect)
    stat = evidence.stats.get(owed.path)
    return replace(owed, stamp=stat.stamp) if stat else replace(owed, claim=Claim.VANISHED)


class _Bookkeeping:
    """All of a group's entries change in one step, before any of its files is read."""

    def __init__(self, group: Group, evidence: Evidence, decision: Decision, options: ReadOptions) -> None:
        self._streams, self._evidence, self._decision, self._options = (
            group.entries,
            evidence,
            decision,
            options,
        )
        self._owed = {member.owed.path: member.owed for member in group.members}
        self._before = {entry.path: entry for entry in group.present_entries()}
        self._ids = stream_ids()
        self._entries: dict[bytes, Entry] = {}  # what is at each path from now on
        self._carried: set[int] = set()  # the ids of the entries that go on in those
        self._lost: dict[int, Update] = {}

    def add_to(self, outcome: Outcome) -> None:
        verdicts = self._decision.verdicts
        order = (Action.RESUME, Action.NEW, Action.COPY, Action.HOLD, Action.IGNORE)
        for path in sorted(
            verdicts, key=lambda p: (order.index(verdicts[p].action), bool(verdicts[p].original))
        ):
            if entry := self._entry_for(path, verdicts[path]):
                self._entries[path] = entry
        self._read_copies_of_lost_originals()
        for loss in self._decision.losses:
            self._note_loss(loss)

        updates = outcome.parcel.updates
        updates += [Update(old, forget=True) for old in self._streams if self._is_dropped(old)]
        updates += [update for old in self._streams if (update := self._departure(old))]
        updates += [Update(new) for path, new in self._entries.items() if new != self._before.get(path)]
        updates += [update for update in self._lost.values() if update.entry.state is not EntryState.DEPARTED]
        to_read = [
            replace(
                self._owed[path],
                stamp=entry.stamp,
                known=True,
                suspect=False,
                judged=self._may_turn_into_a_copy(entry),
            )
            for path, entry in self._entries.items()
            if entry.state is EntryState.PARTIAL and self._is_owed(path)
        ]
        outcome.to_read.extend(to_read)
        for path, verdict in verdicts.items():
            again = replace(self._owed[path], stamp=self._evidence.stats[path].stamp, known=True)
            if verdict.reason is Reason.IN_THE_MAKING and self._is_owed(path):
                wait = self._options.terms.settle - self._evidence.ages[path].quiet
                outcome.parcel.second_looks.append(SecondLook(again, max(wait, 0.01)))
            elif verdict.reason is Reason.ORIGINAL_FIRST and self._is_owed(path) and to_read:
                outcome.parcel.second_looks.append(SecondLook(again))

    def _may_turn_into_a_copy(self, entry: Entry) -> bool:
        """Before it is read, a rotation may give its name, even its inode, to a copy of the live file."""
        return not entry.has_content and bool(self._evidence.files[entry.path].live)

    def _is_owed(self, path: bytes) -> bool:
        return self._evidence.files[path].claim is not Claim.WITNESS

    def _entry_for(self, path: bytes, verdict: Verdict) -> Entry | None:
        before = self._before.get(path)
        if verdict.action is Action.RESUME:
            return self._resumed(path, verdict)
        if verdict.action is Action.COPY and (self._is_owed(path) or not verdict.original or before):
            return self._copy(path, verdict)
        if before and id(before) in self._carried:
            before = None
        blank = before if before and not (before.has_content or before.copy_of) else None
        if not self._is_owed(path):
            return self._carry(before if verdict.action is Action.HOLD else blank)
        if verdict.action is Action.HOLD:
            return self._held(path, verdict, self._carry(before))
        entry = self._at(path, self._carry(blank) or self._blank(path), verdict.reason)
        if verdict.action is Action.NEW:
            return replace(entry, state=EntryState.PARTIAL)
        state = blank.state if blank and blank.state in WRITTEN_OFF else EntryState.IGNORED
        return replace(entry, state=state, since=0.0) if entry.indexed else None

    def _carry(self, entry: Entry | None) -> Entry | None:
        if entry:
            self._carried.add(id(entry))
        return entry

    def _blank(self, path: bytes) -> Entry:
        before = self._before.get(path)
        rotated = bool(before and id(before) in self._carried)
        was_a_log = rotated or bool(before and before.is_a_log)
        return Entry(path, b"", EntryState.PARTIAL, next(self._ids), 0, succeeds_a_log=was_a_log)

    def _at(self, path: bytes, entry: Entry, reason: Reason) -> Entry:
        """The entry, as that of the file which is at `path` now."""
        stat, owed = self._evidence.stats[path], self._owed[path]
        return replace(
            entry,
            path=path,
            stamp=stat.stamp,
            time=entry.time if owed.claim == Claim.VANISHED else owed.time,
            device=stat.device,
            inode_generation=stat.inode_generation,
            target=stat.target,
            since=self._evidence.ages[path].since,
            reason=reason,
            origin=entry.first_path if entry.first_path != path else None,
            note=None,
            watched=None,
            indexed=bool(owed.in_index),
        )

    def _resumed(self, path: bytes, verdict: Verdict) -> Entry:
        assert verdict.entry is not None
        old = self._streams[verdict.entry]
        self._carry(old)
        departed = old.state is EntryState.DEPARTED
        if old.path == path and not (departed or self._is_owed(path)):
            return old
        entry = replace(
            self._at(path, old, verdict.reason),
            sampled_since=self._evidence.sampled_since.get((path, verdict.entry), old.sampled_since),
            rewritten=old.rewritten and not departed,
            grown=has_grown(old, self._evidence.stats[path].stamp, verdict.has_more and old.path == path),
        )
        if verdict.has_more or old.state in UNFINISHED or old.redo_from is not None or old.withdraws:
            return replace(entry, state=EntryState.PARTIAL)
        if old.state is EntryState.FAILED:
            return replace(entry, state=old.state, note=old.note)
        return finished_state(entry, self._evidence.ages[path])

    def _copy(self, path: bytes, verdict: Verdict) -> Entry | None:
        if verdict.reason is Reason.SAME_FILE and verdict.original:
            if not (model := self._entries.get(verdict.original)):
                return None
            position = model.position
        else:
            assert verdict.entry is not None
            model = self._streams[verdict.entry]
            if model.copy_of and not verdict.original:  # a known copy
                self._carry(model)
                if model.path == path and model.state is not EntryState.DEPARTED and not self._is_owed(path):
                    return model
                unprinted = not (model.has_content or self._options.terms.whole_files)
                position = self._evidence.fingerprint(path) if unprinted else model.position
                entry = replace(self._at(path, model, model.reason), position=position)
                return finished_state(entry, self._evidence.ages[path])
            position = self._evidence.fingerprint(path)
        copy = Entry(path, b"", EntryState.DELIVERED, model.stream, 0, position, batch=model.batch)
        original = verdict.original or model.copy_of or model.path
        copy = replace(copy, origin=model.first_path, copy_of=original, redo_from=model.redo_from)
        return finished_state(self._at(path, copy, verdict.reason), self._evidence.ages[path])

    def _held(self, path: bytes, verdict: Verdict, before: Entry | None) -> Entry:
        file, stamp = self._evidence.files[path], self._evidence.stats[path].stamp
        entry = (
            before
            if before and before.has_content
            else self._at(path, before or self._blank(path), verdict.reason)
        )
        return replace(
            entry,
            state=EntryState.UNREADABLE if file.failure else EntryState.HELD,
            note=file.failure or WORDS[verdict.reason],
            since=self._evidence.now if file.failure else self._evidence.ages[path].since,
            watched=stamp if stamp != entry.stamp else None,
        )

    def _read_copies_of_lost_originals(self) -> None:
        """A stream that is owed again is read from its own file; failing that, from its longest copy."""
        held = {entry.stream for entry in self._entries.values() if not entry.copy_of}
        owed: dict[int, list[Entry]] = defaultdict(list)
        for path, entry in self._entries.items():
            if (
                entry.copy_of
                and entry.redo_from is not None
                and self._decision.verdicts[path].action is Action.COPY
            ):
                owed[entry.stream].append(entry)
                self._entries[path] = replace(entry, redo_from=None)
        for stream in owed.keys() - held:
            longest = max(owed[stream], key=lambda entry: entry.position.extent)
            self._entries[longest.path] = replace(longest, state=EntryState.PARTIAL)

    def _note_loss(self, loss: Loss) -> None:
        old, policy = self._streams[loss.entry], self._options.on_rewrite
        backups = [entry for entry in self._entries.values() if entry.stream == old.stream]
        entry = next((backup for backup in backups if not backup.copy_of), None) or self._departed(old)
        successor = self._entries.get(loss.rewritten_by or b"")
        withdraws = policy is OnRewrite.WITHDRAW or (
            policy is OnRewrite.WITHDRAW_CORRECTED and self._options.corrects(old)
        )
        rows_left = 0
        if successor and withdraws:
            streams = (*successor.withdraws, *old.withdraws, old.stream)
            self._entries[successor.path] = replace(successor, withdraws=streams)
            withdrawn = {"reason": Reason.WITHDRAWN, "copy_of": successor.path, "redo_from": None}
            for backup in backups:
                self._entries[backup.path] = finished_state(
                    replace(backup, **withdrawn), self._evidence.ages[backup.path]
                )
            entry = self._entries[entry.path] if entry in backups else replace(entry, **withdrawn)
        elif successor:
            entry = replace(entry, rewritten=True)
            if policy is not OnRewrite.KEEP and not loss.possible_gap:
                rows_left = old.position.records
        if entry != old or loss.possible_gap:
            self._lost[id(old)] = Update(entry, gap=loss.possible_gap, rows_left=rows_left)

    def _departed(self, old: Entry) -> Entry:
        if old.state is EntryState.DEPARTED:
            return old
        rereads = any(
            entry.stream == old.stream and entry.redo_from is not None for entry in self._entries.values()
        )
        redo_from = None if rereads else old.redo_from
        return replace(
            old, state=EntryState.DEPARTED, since=self._evidence.now, note=None, redo_from=redo_from
        )

    def _is_dropped(self, old: Entry) -> bool:
        """Whether the entry's place in the ledger is left empty."""
        return id(old) in self._carried if old.state is EntryState.DEPARTED else old.path not in self._entries

    def _departure(self, old: Entry) -> Update | None:
        if (lost := self._lost.get(id(old))) and lost.entry.state is EntryState.DEPARTED:
            return lost
        if id(old) in self._carried or old.state is EntryState.DEPARTED or not old.has_content:
            return None
        successor = self._entries.get(old.path)
        obsolete = old.reason is Reason.SAME_FILE or (successor and successor.stream == old.stream)
        return None if old.copy_of and obsolete else Update(self._departed(old))
