"""How far each consumer has come with each file, and so which files are safe to delete."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from dirscand.config.source import Source
from dirscand.deliver.moving import terms_for
from dirscand.identity.proof import Proof, prove
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import FINISHED, WRITTEN_OFF, Entry, EntryState
from dirscand.readers.position import HANDED_OVER
from dirscand.state.folder import State
from dirscand.storage.base import FileStat, Opener
from dirscand.storage.stamps import same_inode, same_size_and_mtime

LOADED = "loaded"
_WORDS = {EntryState.HELD: "held", EntryState.UNHANDLED: "no reader", EntryState.MARKER: "no reader"}
_WORDS |= dict.fromkeys((EntryState.FAILED, EntryState.UNREADABLE), "failed") | dict.fromkeys(
    WRITTEN_OFF, "skipped"
)


class Progress:
    """Of one consumer."""

    def __init__(self, ledger: Ledger, source: Source, opener: Opener) -> None:
        self._ledger, self._terms, self._opener = ledger, terms_for(source), opener
        self._faulty = ledger.rejects.streams_with_faults()
        self._is_owed_all = bool(ledger.meta.reset or ledger.meta.reload)
        # A copy may be all that is left of records which are owed again.
        self._owed = {
            entry.stream
            for entry in ledger.entries_in(EntryState.PARTIAL, EntryState.DEPARTED)
            if entry.redo_from is not None
        }

    def of(self, path: bytes, stat: FileStat) -> tuple[str, int]:
        """A word, and the number of records that were read."""
        if not (entry := self._ledger.entry(path)):
            return "owed", 0
        return self._word(entry, stat), 0 if entry.position == HANDED_OVER else entry.position.records

    def _word(self, entry: Entry, stat: FileStat) -> str:
        if entry.state not in FINISHED:
            return _WORDS.get(entry.state, "owed")
        if self._is_owed_all or entry.redo_from is not None or entry.withdraws or entry.stream in self._owed:
            return "owed"
        generations = {entry.inode_generation, stat.inode_generation} - {None}
        if (
            not (same_size_and_mtime(stat.stamp, entry.stamp) and same_inode(stat.stamp, entry.stamp))
            or len(generations) > 1
        ):
            return "owed"
        is_proved = (
            stat.stamp == entry.stamp and entry.state is not EntryState.RECENT and entry.sampled_since is None
        )
        if not is_proved and entry.has_content and prove(entry, self._terms, self._opener) is not Proof.SAME:
            return "owed"
        return "changed" if entry.note else "has rejects" if entry.stream in self._faulty else LOADED


class AllProgress:
    def __init__(self, consumers: dict[str, Progress], source: Source, opener: Opener) -> None:
        self.consumers, self._storage, self._opener = consumers, source.storage().uncached(), opener

    def stat(self, path: bytes) -> FileStat | None:
        with suppress(OSError):
            return self._storage.stat(path)
        return None

    def is_safe_to_delete(self, path: bytes) -> bool:
        """The file is opened, as that is what makes a network file system say how it is now."""
        try:
            with closing(self._opener.open(path)) as file:
                stat: FileStat | None = None if file.has_writer() else file.stat
        except PermissionError:  # a consumer's program may be able to read what we cannot
            stat = self.stat(path)
        except OSError:
            return False
        return bool(
            stat
            and self.consumers
            and all(own.of(path, stat)[0] == LOADED for own in self.consumers.values())
        )


@contextmanager
def progress_of(state: State, source: Source, names: Sequence[str]) -> Iterator[AllProgress]:
    with ExitStack() as stack:
        opener, found = stack.enter_context(closing(source.storage().opener())), {}
        for name in names:
            ledger = stack.enter_context(closing(Ledger.peek(state, name)))
            stack.enter_context(ledger.snapshot())
            found[name] = Progress(ledger, source, opener)
        yield AllProgress(found, source, opener)
