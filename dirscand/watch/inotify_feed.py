"""The kernel's events as a change feed: which directories get a watch, and what the events hint at."""

import logging
from collections.abc import Sequence

from dirscand.errors import reason
from dirscand.index.directories import Directories, Directory
from dirscand.index.queries import Index
from dirscand.watch.feed import ChangeFeed, Hints
from dirscand.watch.hardlinks import HardLinks
from dirscand.watch.inotify import OVERFLOW, LimitReached, Watches
from dirscand.watch.wakeup import Wakeup

log = logging.getLogger(__name__)
_MAX_NAMES = 100_000  # beyond this, hints name whole directories only


def open_feed(wake: Wakeup) -> ChangeFeed:
    try:
        return InotifyFeed(wake, Watches())
    except OSError as error:
        log.warning(limit := f"{reason(error)}, so everything is polled; raise fs.inotify.max_user_instances")
        return ChangeFeed(wake, limit)


class InotifyFeed(ChangeFeed):
    def __init__(self, wake: Wakeup, watches: Watches) -> None:
        super().__init__(wake)
        self._watches = watches
        self._hints = Hints({}, set())
        self._name_count = 0
        self._newly_watched: list[int] = []
        self._hard_links = HardLinks()

    def descriptor(self) -> int:
        return self._watches.fileno()

    def watched(self) -> int:
        return len(self._watches)

    def is_watching(self, directory: int) -> bool:
        return directory in self._watches

    def before_listing(self, directories: Sequence[Directory]) -> None:
        """Watch first and list second, so that no change falls between the two."""
        for directory in directories:
            if directory.stamp is None:
                self._hard_links.forget()
            was_polled = directory.id in self.polled
            # At the limit, `rebalance` alone hands out watches to those that lost out.
            if directory.network or (was_polled and self.limit) or not self._watch(directory):
                self.polled.add(directory.id)
            elif was_polled:
                self._promote(directory.id)

    def _watch(self, directory: Directory) -> bool:
        try:
            return self._watches.add(directory.id, directory.path)
        except LimitReached:
            if not self.limit:
                self.limit = (
                    "the inotify watch limit is reached, so the least active directories are polled;"
                    " raise it with: sysctl fs.inotify.max_user_watches=1048576"
                )
                log.warning(self.limit)
            return False

    def _promote(self, directory: int) -> None:
        self.polled.discard(directory)
        self._newly_watched.append(directory)

    def on_network(self, directory: int) -> None:
        self.on_removed([directory])
        self.polled.add(directory)

    def on_hard_link(self, directory: int, name: bytes, inode: int) -> None:
        self._hard_links.note(directory, name, inode)

    def on_removed(self, directories: list[int]) -> None:
        super().on_removed(directories)
        for directory in directories:
            self._watches.remove(directory)

    def rebalance(self, directories: Directories) -> None:
        """Give the watches to the most active directories, and take up any that have come free."""
        if not self.limit:
            return
        ranked = directories.most_active()
        for directory in set(self._watches).difference(ranked[: len(self._watches)]):
            self._watches.remove(directory)
            self.polled.add(directory)
        for directory in ranked:
            for row in directories.load([directory]) if directory not in self._watches else ():
                try:
                    if self._watches.add(directory, row.path):
                        self._promote(directory)
                except LimitReached:
                    return
        self.limit = None

    def gather(self) -> bool:
        complete = True
        for directory, name in self._watches.read():
            if directory == OVERFLOW:
                complete = False
            elif not name or self._name_count >= _MAX_NAMES:
                self._hints.directories.add(directory)
            elif name not in (names := self._hints.names.setdefault(directory, set())):
                names.add(name)
                self._name_count += 1
        return complete

    def has_hints(self) -> bool:
        return any(self._hints)

    def take_hints(self) -> Hints:
        hints, self._hints, self._name_count = self._hints, Hints({}, set()), 0
        return hints

    def take_newly_watched(self) -> list[int]:
        directories, self._newly_watched = self._newly_watched, []
        return directories

    def take_other_names(self, index: Index) -> dict[int, list[bytes]]:
        return self._hard_links.take(index)

    def close(self) -> None:
        self._watches.close()
