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
from dirscand.identity.terms import Terms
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

_AHEAD, _TASK_BYTES = 200, 2**23  # tasks in flight, and the files' size in each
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

    source = consumer.source
    for _ in range(_TRIES):
        with (
            closing(Ledger.peek(fresh.state, consumer.name)) as live,
            closing(live.copy()) as ledger,
            closing(Pool(source.workers, source.scheduler)) as pool,
        ):
            found, known, entries = Findings(), set[int](), []
            for entry in ledger.entries():
                known.add(entry.stream)
                entries += [entry] * is_wanted(entry)
            present = (e for e in entries if e.has_content and e.state is not EntryState.DEPARTED)
            proofs = _Proofs(pool, terms_for(source), present)
            _compare_rows(consumer, ledger, entries, known, is_wanted, found)
            if not found.differences or (live.meta.batch, live.meta.pending) == (ledger.meta.batch, None):
                _compare_files(fresh, ledger, window, proofs, takes, found)
                failed = (entry for entry in entries if entry.state is EntryState.FAILED)
                found.differences = {e.path: f"it failed: {e.note}" for e in failed} | found.differences
                return found
        time.sleep(0.2)
    raise DirscandError(
        f"{consumer.name} keeps loading files of this window", "give an --end, or try again later"
    )


def _compare_rows(
    consumer: Consumer,
    ledger: Ledger,
    entries: list[Entry],
    known: set[int],
    is_wanted: Callable[[Entry], bool],
    found: Findings,
) -> None:
    """`entries` are the ledger's wanted ones, and `known` all of its streams."""
    ours = {own.entry.stream: own for part in all_facts(ledger, entries, 0.0) for own in part}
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
    fresh: FreshIndex,
    ledger: Ledger,
    window: Window,
    proofs: "_Proofs",
    takes: Callable[[bytes], bool],
    found: Findings,
) -> None:
    with closing(fresh.get(lambda index: Backlog(index, ledger, Scope(window)))) as backlog:
        owed = {own.path for own in backlog.owed() if takes(own.path) and size_of(own.stamp)}
    for entry, proof in proofs:
        found.files += proof is not Proof.GONE
        found.gone += proof is Proof.GONE
        if proof not in (Proof.SAME, Proof.GONE):
            found.differences[entry.path] = proof.value
        elif proof is Proof.SAME and entry.state in FINISHED:
            owed.discard(entry.path)  # at most its stamp has changed
    found.differences = dict.fromkeys(owed, "it is not loaded yet, or not in full") | found.differences


class _Proofs:
    """The workers begin to read the files at once, while the rows are being counted."""

    def __init__(self, pool: Pool, terms: Terms, entries: Iterator[Entry]) -> None:
        self._pool, self._terms, self._entries = pool, terms, entries
        self._network, self._size = terms.storage.root_is_network(), 0
        self._flight = deque[tuple[list[Entry], Task[list[Proof]]]]()
        self._fill()

    def _fill(self) -> None:
        for first in islice(self._entries, _AHEAD - len(self._flight)):
            count = min(16 if self._network else 1000, _TASK_BYTES // (size_of(first.stamp) + 4096))
            part = [first, *islice(self._entries, count)]
            self._size += sum(size_of(entry.stamp) + 4096 for entry in part)
            self._pool.widen(network=self._network, plenty=self._size > _TASK_BYTES)
            self._flight.append((part, self._pool.submit(prove_all, part, self._terms)))

    def __iter__(self) -> Iterator[tuple[Entry, Proof]]:
        while self._flight:
            part, task = self._flight.popleft()
            yield from zip(part, self._pool.result(task))
            self._fill()
