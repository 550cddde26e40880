"""Compare a consumer's files, its ledger and its destination."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from dirscand.config.consumer import Consumer
from dirscand.dating.window import Window
from dirscand.deliver.manifesting import all_facts
from dirscand.deliver.moving import terms_for
from dirscand.errors import DirscandError
from dirscand.identity.proof import Proof, prove_all
from dirscand.ledger.backlog import Backlog, Scope
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import FINISHED, Entry, EntryState
from dirscand.ledger.requests import is_correction
from dirscand.pools import Pool, Task
from dirscand.sinks.destinations import inspected
from dirscand.sinks.manifest import FileFacts
from dirscand.state.fresh import FreshIndex
from dirscand.storage.stamps import size_of
from dirscand.text import counted

_TRIES = 3  # beside a run, the destination is a batch ahead of the ledger now and then


@dataclass
class Findings:
    differences: dict[bytes, str] = field(default_factory=dict)  # by path
    files: int = 0
    rows: int = 0
    gone: int = 0  # files that were loaded and have been removed since; their rows are checked
    untraced: int = 0


def require_exact(consumer: Consumer, command: str) -> None:
    if consumer.hands_over_files or consumer.to.kind == "stdout":
        why = f"{consumer.name} delivers to {consumer.target}, which keeps no account of what it has had"
    else:
        with inspected(consumer) as seen:
            if not (why := seen.why_not_exact() or ""):
                return
    raise DirscandError(f"{command} cannot be exact: {why}", "nothing was changed")


def verify(consumer: Consumer, fresh: FreshIndex, window: Window, takes: Callable[[bytes], bool]) -> Findings:
    """`consumer` has the name by which its destination knows it."""

    def is_wanted(entry: Entry) -> bool:
        return window.start <= entry.time <= window.end and takes(entry.path)

    found = Findings()
    for _ in range(_TRIES):
        with closing(Ledger.peek(fresh.state, consumer.name)) as live, closing(live.copy()) as ledger:
            found = Findings()
            _compare_rows(consumer, ledger, is_wanted, found)
            if not found.differences or (live.meta.batch, live.meta.pending) == (ledger.meta.batch, None):
                _compare_files(consumer, fresh, ledger, window, is_wanted, takes, found)
                return found
        time.sleep(0.2)
    raise DirscandError(
        f"{consumer.name} keeps loading files of this window", "give an --end, or try again later"
    )


def _compare_rows(
    consumer: Consumer, ledger: Ledger, is_wanted: Callable[[Entry], bool], found: Findings
) -> None:
    ours = {own.entry.stream: own for part in all_facts(ledger, 0.0) for own in part if is_wanted(own.entry)}
    known = {entry.stream for entry in ledger.entries()}
    by_stat = consumer.source.selection.dated_by_stat
    with inspected(consumer) as seen:
        theirs: dict[int, FileFacts] = {own.entry.stream: own for own in seen.files(consumer.name)}
        # The ledger forgets files some time after they are gone. The manifest does not.
        others = {
            stream: own for stream, own in theirs.items() if stream not in known and is_wanted(own.entry)
        }
        # A replay owes these again, but their files are gone. So their rows stay as they were loaded.
        stranded = (
            e for e in ledger.entries_in(EntryState.DEPARTED) if e.redo_from is not None and not e.copy_of
        )
        ours |= {
            entry.stream: replace(theirs[entry.stream], entry=entry)
            for entry in stranded
            if entry.stream in theirs and is_wanted(entry)
        }
        wanted, untraced = ours | others, seen.untraced(consumer.name)
        rows = seen.rows(consumer.name, wanted.__contains__)
    for stream, facts in wanted.items():
        path, count, listed = facts.entry.path, rows.get(stream, 0), theirs.get(stream)
        found.rows += count
        found.gone += (
            facts.entry.state is EntryState.DEPARTED and bool(facts.records) and not facts.entry.rewritten
        )
        if stream in untraced:
            found.untraced += 1
        elif count != facts.records:
            found.differences[path] = f"the destination has {count:,} of its {counted(facts.records, 'row')}"
        elif theirs and facts.records and not (listed and _same_bytes(listed.entry, facts.entry)):
            found.differences[path] = "the destination's manifest and the ledger differ on what was loaded"
        elif (
            facts.entry.rewritten
            and count
            and is_correction(facts.entry, by_stat=by_stat)
            and ledger.entry(path)
        ):
            found.differences[path] = (
                f"the destination also has {counted(count, 'row')} from before it was rewritten"
            )
        elif stream in others and count and facts.entry.state is not EntryState.DEPARTED:
            found.differences[path] = (
                f"the destination has {counted(count, 'row')} of it that the ledger does not know of"
            )


def _same_bytes(one: Entry, other: Entry) -> bool:
    return (one.position.offset, one.position.checksum) == (other.position.offset, other.position.checksum)


def _compare_files(
    consumer: Consumer,
    fresh: FreshIndex,
    ledger: Ledger,
    window: Window,
    is_wanted: Callable[[Entry], bool],
    takes: Callable[[bytes], bool],
    found: Findings,
) -> None:
    proved = set()
    with closing(fresh.get(lambda index: Backlog(index, ledger, Scope(window)))) as backlog:
        present = (
            e
            for e in ledger.entries()
            if e.has_content and e.state is not EntryState.DEPARTED and is_wanted(e)
        )
        for entry, proof in _proofs(consumer, present):
            found.files += proof is not Proof.GONE
            found.gone += proof is Proof.GONE
            if proof not in (Proof.SAME, Proof.GONE):
                found.differences[entry.path] = proof.value
            elif proof is Proof.SAME and entry.state in FINISHED and entry.path in backlog.work:
                proved.add(entry.path)  # only its stamp has changed
        for owed in backlog.owed():
            if takes(owed.path) and owed.path not in proved and size_of(owed.stamp):
                found.differences.setdefault(owed.path, "it is not loaded yet, or not in full")
    for entry in ledger.entries_in(EntryState.FAILED):
        if is_wanted(entry):
            found.differences.setdefault(entry.path, f"it failed: {entry.note}")


def _proofs(consumer: Consumer, entries: Iterator[Entry]) -> Iterator[tuple[Entry, Proof]]:
    source, flight = consumer.source, deque[tuple[list[Entry], Task[list[Proof]]]]()
    terms, size = terms_for(source), 0
    network = terms.storage.root_is_network()
    with closing(Pool(source.workers, source.scheduler)) as pool:
        for first in entries:
            part = [
                first,
                *islice(entries, min(16 if network else 1000, 2**23 // (size_of(first.stamp) + 4096))),
            ]
            size += sum(size_of(entry.stamp) + 4096 for entry in part)
            pool.widen(network=network, plenty=size > 2**23)
            flight.append((part, pool.submit(prove_all, part, terms)))
            while len(flight) >= 2 * pool.capacity:
                part, task = flight.popleft()
                yield from zip(part, pool.result(task))
        for part, task in flight:
            yield from zip(part, pool.result(task))
