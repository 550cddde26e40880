"""Keep a consumer's progress when its root moves, its name changes, or its ledger is lost."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dirscand.clock import SYSTEM_CLOCK
from dirscand.config.consumer import Consumer
from dirscand.config.source import Source
from dirscand.crawl.rules import rules_for
from dirscand.errors import DirscandError
from dirscand.identity import proof
from dirscand.identity.terms import Terms
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import WRITTEN_OFF, Entry, EntryState, Reject, Update
from dirscand.readers.choosing import handlers_of
from dirscand.readers.position import HANDED_OVER
from dirscand.state.folder import State
from dirscand.state.names import names_in
from dirscand.storage.base import split_path
from dirscand.storage.stamps import NANO, size_of

if TYPE_CHECKING:
    from dirscand.sinks.manifest import FileFacts, Inspection, Loader

_AT_ONCE = 20_000


def terms_for(source: Source) -> Terms:
    return Terms(source.storage(), SYSTEM_CLOCK, handlers_of(source))


def follow_root(ledger: Ledger, source: Source, state: State) -> None:
    """If the files under a new root are those of the old one, they are not delivered again."""
    old, new = ledger.meta.root, source.root
    if not old or old == new:
        ledger.set_root(new)
        return
    is_declared = any(root == old for root, _ in names_in(state).moved.get(new, ()))
    terms = terms_for(source)
    if not is_declared and (
        proof.are_nested(old, new)
        or not proof.hold_the_same(proof.at_root(ledger.entries(), old, new), terms)
    ):
        ledger.set_root(new)
        return

    def restamped(entry: Entry) -> Entry:
        """A file that was never read is known only by its stamp, which a copy does not keep."""
        if entry.state is not EntryState.DEPARTED and (
            entry.position == HANDED_OVER or entry.state in WRITTEN_OFF
        ):
            with suppress(OSError):
                if size_of((stat := terms.storage.stat(entry.path)).stamp) == size_of(entry.stamp):
                    return replace(
                        entry, stamp=stat.stamp, device=stat.device, inode_generation=stat.inode_generation
                    )
        return entry

    ledger.move_root(new)
    ledger.revise(restamped)


def require_same_objects(ledger: Ledger, consumer: Consumer, server: str) -> None:
    """Two servers may each have a bucket of this name. One server may also have two addresses."""
    root = consumer.source.root
    if any(True for _ in islice(proof.at_root(ledger.entries(), root, root), 1)) and not proof.hold_the_same(
        proof.at_root(ledger.entries(), root, root), terms_for(consumer.source)
    ):
        raise DirscandError(
            f"consumer {consumer.name} reads {os.fsdecode(root)} from {ledger.meta.server or 'Amazon'},"
            f" and {server or 'Amazon'} has other objects there",
            "set AWS_ENDPOINT_URL as before, or pass another --consumer; after a move, `marks reset` goes on",
        )


def with_same_files(consumer: Consumer, seen: "Inspection", state: State) -> "Iterator[tuple[Loader, bytes]]":
    """The destination's other consumers that have had this one's files, with their roots."""
    source, names = consumer.source, names_in(state)
    rules, terms = rules_for(source.selection, ()), terms_for(source)

    def are_ours(entries: Iterable[Entry], root: bytes) -> bool:
        own = proof.at_root(entries, root, source.root)
        selected = (
            e
            for e in own
            if not (rules.against_folder(split_path(e.path)[0]) or rules.against_file(*split_path(e.path)))
        )
        return proof.hold_the_same(selected, terms)

    for loader in [own for own in seen.loaders() if own.name != names.stored(consumer.name)]:
        files = seen.files(loader.name)
        if first := next(files, None):
            if are_ours((facts.entry for facts in chain([first], files)), first.root):
                yield loader, first.root
            continue
        with closing(Ledger.peek(state, loader.name)) as ledger:  # it has not run since there are manifests
            if (root := ledger.meta.root) and are_ours(ledger.entries(), root):
                yield loader, root


def require_other_files(consumer: Consumer, seen: "Inspection", state: State) -> None:
    for loader, root in with_same_files(consumer, seen, state):
        name = names_in(state).new_name(loader.name) or loader.name
        with closing(Ledger.peek(state, name)) as ledger:
            has_ledger = bool(ledger.meta.batch)
        if not has_ledger:
            command = "marks rebuild`, with this command's source and options"
        elif root != consumer.source.root and not consumer.given_name:
            roots = (shlex.quote(os.fsdecode(own)) for own in (root, consumer.source.root))
            command = "marks move --from {} --to {}`".format(*roots)
        else:
            command = f"marks rename {shlex.quote(name)} {shlex.quote(consumer.name)}`"
        raise DirscandError(
            f"{consumer.target} holds these files already, from consumer {name} in {os.fsdecode(root)}",
            f"to go on from there, run `dirscand {command}; to load them once more,"
            f" `dirscand marks reset --consumer {shlex.quote(consumer.name)}`",
        )


def rebuild(ledger: Ledger, files: "Iterable[FileFacts]", head: Head, now: float) -> int:
    """Make the ledger what the manifest says. Returns the number of streams."""
    count, first_load, rest = 0, now, iter(files)
    with ledger.writing():
        ledger.revise(lambda entry: entry if entry.state in WRITTEN_OFF else None)
        while part := list(islice(rest, _AT_ONCE)):
            if not count:
                ledger.set_root(part[0].root)
            count, first_load = count + len(part), min(first_load, *(facts.loaded_at for facts in part))
            present: dict[bytes, Entry] = {}
            updates = []
            for facts in part:
                entry = replace(facts.entry, batch=facts.entry.batch or head.number)
                ledger.rejects.remove(entry.stream)
                if (missing := entry.position.records - facts.records) and not entry.copy_of:
                    reason = "some records were left out before the ledger was rebuilt; `reload` names them"
                    ledger.rejects.add(
                        entry.stream, entry.path, [Reject(0, 0, reason * facts.has_faults, missing)]
                    )
                if entry.state is not EntryState.DEPARTED:
                    # The manifest may have missed that an earlier stream has left this path.
                    rival = present.get(entry.path) or ledger.entry(entry.path)
                    *older, present[entry.path] = sorted(
                        filter(None, (rival, entry)), key=lambda own: own.batch
                    )
                    updates += [
                        Update(replace(own, state=EntryState.DEPARTED, since=now))
                        for own in older
                        if own.has_content
                    ]
                else:
                    updates.append(Update(replace(entry, since=now)))
            ledger.apply([*updates, *map(Update, present.values())])
        ledger.lineage.move_to(head, shared_until=0)
        meta = ledger.meta
        meta.mark = meta.pending = None
        meta.history_until, meta.adopt = int(first_load * NANO), 0
    return count
