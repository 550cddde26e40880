"""Consumers that were renamed, and roots that have moved.

In the state folder and in its destination, a consumer keeps its first name, so neither has to change.
"""

import os
from contextlib import suppress

import msgspec

from dirscand.errors import DirscandError
from dirscand.state.folder import State, open_shared

FILE = "names"


class Names(msgspec.Struct):
    """Stored."""

    renamed: dict[str, str] = {}  # from a consumer's name to its first
    # For each root: the earlier roots that consumers without a name are named for, with those names.
    moved: dict[bytes, list[tuple[bytes, str]]] = {}

    def stored(self, consumer: str) -> str:
        return self.renamed.get(consumer, consumer)

    def new_name(self, consumer: str) -> str | None:
        """For a name that is out of use."""
        news = (new for new, first in self.renamed.items() if first == consumer)
        return None if consumer in self.renamed else next(news, None)

    def save(self, state: State) -> None:
        path = state.path("ledger", FILE)
        with open(open_shared(draft := f"{path}.{os.getpid()}", os.O_TRUNC), "wb") as file:
            file.write(msgspec.msgpack.encode(self))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)


def names_in(state: State) -> Names:
    try:
        with suppress(FileNotFoundError, NotADirectoryError), open(state.path("ledger", FILE), "rb") as file:
            return msgspec.msgpack.decode(file.read(), type=Names)
    except msgspec.DecodeError:
        raise DirscandError(
            f"{state.path('ledger', FILE)} is damaged", "restore it from `marks backup`"
        ) from None
    return Names()
