"""A folder of JSON-lines files, each of which appears whole.

Batches are appended to a hidden staging file. A small marker file, replaced atomically, is the
commit: it holds the batch's number and how much of the staging file counts.
"""

import hashlib
import os
import time
from contextlib import suppress
from typing import Any

import msgspec

from dirscand.config.consumer import Consumer
from dirscand.errors import DestinationError, DirscandError
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Erasure
from dirscand.sinks.base import Refusal, Sink


class Marker(msgspec.Struct):
    """Stored beside users' data: add new fields with defaults."""

    batch: int = 0
    serial: int = 1  # of the staging file; those before it are complete
    size: int = 0
    started: float = 0.0
    kinds: dict[str, str] = {}
    token: str = ""  # of that batch


class FolderSink(Sink):
    suffix = ".jsonl"

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._folder = consumer.to.target
        self._id = hashlib.sha256(consumer.name.encode()).hexdigest()[:8]
        self._marker_path = os.path.join(self._folder, f".dirscand-{self._id}")
        self._open()

    def _open(self) -> None:
        os.makedirs(self._folder, exist_ok=True)
        self.marker = self._stored_marker()
        self._publish(self.marker.serial - 1)

    def _stored_marker(self) -> Marker:
        try:
            with open(self._marker_path, "rb") as file:
                return msgspec.json.decode(file.read(), type=Marker)
        except FileNotFoundError:
            return Marker()
        except msgspec.DecodeError:
            raise DirscandError(f"{self._marker_path} is damaged", "restore it from a backup") from None

    def _staging(self, serial: int) -> str:
        return f"{self._marker_path}-{serial}.staged"

    def _is_as_we_left_it(self) -> bool:
        stored = self._stored_marker()
        return (stored.batch, stored.token) == (self.marker.batch, self.marker.token) and os.path.isdir(
            self._folder
        )

    def head(self) -> Head:
        if not self._is_as_we_left_it():
            self._open()
        return Head(self.marker.batch, self.marker.token)

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        marker = self.marker
        if not self._is_as_we_left_it():
            raise DestinationError(f"{self._folder} was replaced or changed under this run", "run it again")
        with open(self._staging(marker.serial), "ab") as file:
            if file.tell() < marker.size:
                raise DirscandError(
                    f"hidden files of dirscand in {self._folder} were changed or removed",
                    "move the folder away, and it is filled again",
                )
            file.truncate(marker.size)  # drops what a killed run wrote and did not commit
            file.writelines(payloads)
            file.flush()
            os.fsync(file.fileno())
            marker.started = marker.started if marker.size else time.time()
            marker.size = os.fstat(file.fileno()).st_size
        return []

    def commit(self, head: Head) -> None:
        self.marker.batch, self.marker.token = head
        self._store_marker()
        self.flush_if_due(final=False)

    def flush_if_due(self, *, final: bool) -> None:
        marker, consumer = self.marker, self._consumer
        due = marker.size >= consumer.roll_size or abs(time.time() - marker.started) >= consumer.roll_age
        if marker.size and (final or due) and self._is_as_we_left_it():
            os.truncate(self._staging(marker.serial), marker.size)
            marker.serial, marker.size = marker.serial + 1, 0
            self._store_marker()
            self._publish(marker.serial - 1)

    def _store_marker(self) -> None:
        with open(self._marker_path + ".new", "wb") as file:
            file.write(msgspec.json.encode(self.marker))
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self._marker_path)
        sync(self._folder)

    def _publish(self, serial: int) -> None:
        """Safe to repeat, wherever the last attempt was cut off."""
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        for place, ready in self.finish(self._staging(serial)).items():
            name = f"part-{serial:08}{f'.{place}' * bool(place)}-{moment}-{self._id}{self.suffix}"
            with suppress(FileNotFoundError):
                os.rename(ready, os.path.join(self._folder, name))
                sync(self._folder)

    def finish(self, staged: str) -> dict[int, str]:
        """Turn a staging file, if it is still there, into the hidden files to publish, by their places."""
        return {0: staged}


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
