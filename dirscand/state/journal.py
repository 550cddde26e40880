"""A file of frames beside a ledger, for what must outlive a crash while the ledger's transaction is open."""

import os
from collections.abc import Iterator
from contextlib import suppress
from zlib import crc32

from dirscand.state.folder import open_shared


class Journal:
    def __init__(self, path: str) -> None:
        self._path = path

    def append(self, data: bytes) -> None:
        with open(open_shared(self._path, os.O_APPEND), "ab") as file:
            file.write(len(data).to_bytes(4) + crc32(data).to_bytes(4) + data)
            file.flush()
            os.fsync(file.fileno())

    def frames(self) -> Iterator[bytes]:
        """Up to one that was cut off."""
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            while len(head := file.read(8)) == 8 and crc32(
                data := file.read(int.from_bytes(head[:4]))
            ) == int.from_bytes(head[4:]):
                yield data

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)
