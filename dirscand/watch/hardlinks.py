"""A write raises an event for only the name that it went through. These are the file's other names."""

from collections import defaultdict

from dirscand.index.queries import Index

_MAX_INODES = 10_000


class HardLinks:
    def __init__(self) -> None:
        self.changed: set[int] = set()
        self._names: dict[int, set[tuple[int, bytes]]] = {}

    def note(self, directory: int, name: bytes, inode: int) -> None:
        if len(self.changed) < 100 * _MAX_INODES:  # a larger flood is left to the sweep
            self.changed.add(inode)
        if inode in self._names:
            self._names[inode].add((directory, name))

    def take(self, index: Index) -> dict[int, list[bytes]]:
        """By directory, all names of the files that have changed. A busy file is searched for only once."""
        for inode, directory, name in (
            index.names_on(unknown) if (unknown := self.changed - self._names.keys()) else ()
        ):
            self._names.setdefault(inode, set()).add((directory, name))
        found = defaultdict(list)
        for inode in self.changed:
            for directory, name in self._names.get(inode, ()):
                found[directory].append(name)
        self.changed = set()
        if len(self._names) > _MAX_INODES:
            self.forget()
        return found

    def forget(self) -> None:
        """A listing may have brought names that no event told of."""
        self._names = {}
