"""Mounting over a directory, or renaming one above the root, raises no event. This notices both."""

from dirscand.storage import mounts
from dirscand.storage.base import Storage
from dirscand.storage.stamps import DirectoryStamp


class Surroundings:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._mounts = mounts.current()
        self._root = self._root_identity()

    def _root_identity(self) -> tuple[int, int] | None:
        try:
            return DirectoryStamp.unpack(self._storage.directory_stamp(self._storage.root))[:2]
        except OSError:
            return None

    def changed_places(self) -> list[bytes]:
        """Paths that may lead to another directory than at the last call."""
        before, self._mounts = self._mounts, mounts.current()
        places = (
            [] if before == self._mounts else [own.point for own in set(before) ^ set(self._mounts)][:900]
        )
        if places:
            mounts.forget()
        if (
            places or self._root is None or not self._storage.is_network(self._root[0])
        ):  # else a stat may hang
            root, self._root = self._root, self._root_identity()
            places += [self._storage.root] * (root != self._root)
        return places
