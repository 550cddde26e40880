"""Answer for a selection from the index of a wider one: for `--file-pattern x`, from that with no pattern."""

import sqlite3
from array import array
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import compress, product

from dirscand.config.source import NARROWING, Selection
from dirscand.crawl.rules import rules_for
from dirscand.dating.window import ANY_TIME, EVERYTHING, UNDATED, Window
from dirscand.index.blocks import ROTATION_ONLY, numbers, split_names
from dirscand.index.queries import Index, Range, Stored
from dirscand.storage.base import as_directory, as_prefix
from dirscand.storage.stamps import split_stamps

_DEEPER = 8  # levels, up to which an index of another recursion_depth is looked for


def wider_than(selection: Selection) -> Iterator[Selection]:
    """Those whose indexes hold all that this one's would, the narrowest first."""
    globs, depth = selection.exclude, selection.recursion_depth
    # A negation may let in files that look as if they are in transit.
    needed = max((at for at, glob in enumerate(globs, 1) if glob.startswith("!")), default=0)
    choices = product(
        dict.fromkeys([selection.file_pattern, None]),
        dict.fromkeys([selection.directory_pattern, None]),
        [globs[:count] for count in range(len(globs), needed - 1, -1)][:32],
        [*range(depth, depth + _DEEPER + 1), -1] if depth >= 0 else [-1],
    )
    wider = (replace(selection, **dict(zip(NARROWING, own))) for own in choices)
    return (own for own in wider if own != selection)


def as_it_was_read(index: Index, index_id: str | None) -> Index | None:
    """The view of `index` that has this id, if one has."""
    own, _, options = (index_id or "").partition(" ")
    if own != index.id or not options:
        return index if own == index.id else None
    return NarrowedIndex(index.connection, Selection.narrowed(index.meta.get("root"), options))


class NarrowedIndex(Index):
    def __init__(self, connection: sqlite3.Connection, selection: Selection) -> None:
        super().__init__(connection)
        self._options = selection.narrowing()
        self._rules = rules = rules_for(selection, ())
        self._against_folder = lru_cache(maxsize=4096)(rules.against_folder)

    @property
    def id(self) -> str:
        """A ledger's mark holds only for the files that were selected when it was set."""
        return f"{super().id} {self._options}"

    def _stored(self, window: Window, span: Window) -> Iterator[Stored]:
        for path, period_end, oldest, newest, times, names, stamps in super()._stored(window, span):
            if self._against_folder(prefix := as_prefix(path)):
                continue
            if not all(wanted := self._rules.selects(prefix, own := split_names(names))):
                names, stamps = (
                    b"\0".join(compress(own, wanted)),
                    b"".join(compress(split_stamps(stamps), wanted)),
                )
                times = array("q", compress(numbers(times), wanted)).tobytes()
            if names:
                yield path, period_end, oldest, newest, times, names, stamps

    def _times(self, window: Window) -> Iterator[int]:
        every = (time for _, _, _, times, _ in self.blocks(window) for time in numbers(times))
        return (time for time in every if window.start <= time <= window.end)

    def count(self, window: Window = EVERYTHING) -> int:
        return sum(1 for _ in self._times(window))

    def undated(self) -> int:
        return self.count(Window(UNDATED, UNDATED))

    def time_span(self) -> Window | None:
        oldest = min(self._times(ANY_TIME), default=None)
        return None if oldest is None else Window(oldest, max(self._times(ANY_TIME)))

    def _time_of(self, prefix: bytes, name: bytes, time: int) -> int | None:
        """Under which our own index would have the file; None if it would not have it."""
        if not self._rules.against_file(prefix, name):
            return time
        return ROTATION_ONLY if self._rules.selected_live_name(prefix, name) else None

    def changed_since(self, sequence: int, window: Window) -> Iterator[Range]:
        for block in super().changed_since(sequence, window):
            if not self._against_folder(block.prefix):
                names = split_names(block.names)
                times = [self._time_of(block.prefix, *own) for own in zip(names, numbers(block.times))]
                wanted = [time is not None for time in times]
                yield block._replace(
                    names=b"\0".join(compress(names, wanted)),
                    times=array("q", [time for time in times if time is not None]).tobytes(),
                    stamps=b"".join(compress(split_stamps(block.stamps), wanted)),
                )

    def lookup(self, prefix: bytes, name: bytes) -> tuple[int, bytes] | None:
        found = None if self._against_folder(prefix) else super().lookup(prefix, name)
        time = self._time_of(prefix, name, found[0]) if found else None
        return (time, found[1]) if found and time is not None else None

    def shows_no_files(self, prefix: bytes) -> bool:
        return bool(self._against_folder(prefix)) or super().shows_no_files(prefix)

    def enters(self, directory: bytes) -> bool:
        return not self._rules.against_entering(as_prefix(as_directory(directory)))

    def directory_count(self) -> int:
        return sum(self.enters(path) for (path,) in self._execute("select path from directories"))

    def errors(self, window: Window = EVERYTHING) -> list[tuple[bytes, str]]:
        return [(path, error) for path, error in super().errors(window) if self.enters(path)]
