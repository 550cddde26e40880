"""A change feed says where to look. A hint that is lost or wrong costs only time, as sweeps find the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from dirscand.crawl.crawler import Observer
from dirscand.index.directories import Directories, Directory
from dirscand.index.queries import Index
from dirscand.watch.wakeup import Wakeup


class Hints(NamedTuple):
    names: dict[int, set[bytes]]  # by directory
    directories: set[int]  # to list whole


class ChangeFeed(Observer):
    """This plain one hears nothing, so every directory is polled. The crawler tells it which there are."""

    def __init__(self, wake: Wakeup, limit: str | None = None) -> None:
        self.polled: set[int] = set()  # directories of whose changes it will not hear
        self.limit = limit  # why local directories have to be polled
        self._wake = wake

    def descriptor(self) -> int | None:
        """Becomes readable when there is something to `gather`."""
        return None

    def watched(self) -> int:
        return 0

    def is_watching(self, directory: int) -> bool:
        return False

    def gather(self) -> bool:
        """Take in what has happened. Returns False if some of it was lost."""
        return True

    def has_hints(self) -> bool:
        return False

    def take_hints(self) -> Hints:
        return Hints({}, set())

    def take_newly_watched(self) -> list[int]:
        """Directories that were polled so far. Polls may have missed a write to an old file there."""
        return []

    def take_other_names(self, index: Index) -> dict[int, list[bytes]]:
        """By directory, the hard links to files that have changed."""
        return {}

    def rebalance(self, directories: Directories) -> None:
        """Called before each poll."""

    def close(self) -> None:
        pass

    def before_listing(self, directories: Sequence[Directory]) -> None:
        self.polled.update(directory.id for directory in directories)

    def on_removed(self, directories: list[int]) -> None:
        self.polled.difference_update(directories)

    def on_task_done(self) -> None:
        self._wake.set()
