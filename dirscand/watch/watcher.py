"""Decide which directories are watched and which are polled, and gather events into hints."""

import logging
from collections.abc import Sequence

from dirscand.crawl.crawler import Observer
from dirscand.crawl.passes import Pass
from dirscand.errors import reason
from dirscand.index.directories import Directories, Directory
from dirscand.watch.hardlinks import HardLinks
from dirscand.watch.inotify import OVERFLOW, LimitReached, Watches
from dirscand.watch.wakeup import Wakeup

log = logging.getLogger(__name__)
_MAX_NAMES = 100_000  # beyond this, hints name whole directories only


class Watcher(Observer):
    def __init__(self, wake: Wakeup) -> None:
        self.polled: set[int] = set()
        self.names: dict[int, set[bytes]] = {}
        self.whole: set[int] = set()
        self.promoted = Pass(full=True, descends=False)
        self.hard_links = HardLinks()
        self.overflowed = False
        self.limit: str | None = None  # why local directories have to be polled
        self._wake = wake
        self._name_count = 0
        self.watches: Watches | None = None
        try:
            self.watches = Watches()
        except OSError as error:
            self.limit = f"{reason(error)}, so everything is polled; raise fs.inotify.max_user_instances"
            log.warning(self.limit)

    def before_listing(self, directories: Sequence[Directory]) -> None:
        """Watch first and list second, so that no change falls between the two."""
        for directory in directories:
            if directory.stamp is None:
                self.hard_links.forget()
            was_polled = directory.id in self.polled
            # At the limit, `rebalance` alone hands out watches to those that lost out.
            if (
                directory.network
                or (was_polled and self.limit)
                or not self._watch(directory.id, directory.path)
            ):
                self.polled.add(directory.id)
            elif was_polled:
                self._promote(directory.id)

    def _watch(self, directory: int, path: bytes) -> bool:
        try:
            return self.watches is not None and self.watches.add(directory, path)
        except LimitReached:
            if not self.limit:
                self.limit = (
                    "the inotify watch limit is reached, so the least active directories are polled;"
                    " raise it with: sysctl fs.inotify.max_user_watches=1048576"
                )
                log.warning(self.limit)
            return False

    def on_network(self, directory: int) -> None:
        self.on_removed([directory])
        self.polled.add(directory)

    def on_hard_link(self, directory: int, name: bytes, inode: int) -> None:
        self.hard_links.note(directory, name, inode)

    def _promote(self, directory: int) -> None:
        self.polled.discard(directory)
        self.promoted.directories.append(directory)  # polls may have missed a write to an old file

    def on_removed(self, directories: list[int]) -> None:
        self.polled.difference_update(directories)
        if self.watches is not None:
            for directory in directories:
                self.watches.remove(directory)

    def on_task_done(self) -> None:
        self._wake.set()

    def rebalance(self, directories: Directories) -> None:
        """Give the watches to the most active directories, and take up any that have come free."""
        if not self.limit or self.watches is None:
            return
        ranked = directories.most_active()
        for directory in set(self.watches).difference(ranked[: len(self.watches)]):
            self.watches.remove(directory)
            self.polled.add(directory)
        for directory in ranked:
            for row in directories.load([directory]) if directory not in self.watches else ():
                try:
                    if self.watches.add(directory, row.path):
                        self._promote(directory)
                except LimitReached:
                    return
        self.limit = None

    def gather(self) -> None:
        for directory, name in self.watches.read() if self.watches is not None else ():
            if directory == OVERFLOW:
                self.overflowed = True
            elif not name or self._name_count >= _MAX_NAMES:
                self.whole.add(directory)
            elif name not in (names := self.names.setdefault(directory, set())):
                names.add(name)
                self._name_count += 1

    def take_hints(self) -> tuple[dict[int, set[bytes]], set[int]]:
        hints = self.names, self.whole
        self.names, self.whole, self._name_count = {}, set(), 0
        return hints

    def close(self) -> None:
        if self.watches is not None:
            self.watches.close()
