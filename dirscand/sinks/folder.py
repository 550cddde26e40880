"""A folder of JSON-lines files, each of which appears whole.

A batch is appended to a journal, and committed by the marker. The journal holds small pieces of records,
and the names of the parts that workers have written. When it is due, its pieces are joined, and all are
moved into place.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

import msgspec

from dirscand.config.consumer import Consumer
from dirscand.errors import DestinationError, DirscandError
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Erasure
from dirscand.sinks.base import Packing, Refusal, Sink
from dirscand.sinks.marker import MarkerFile, sync
from dirscand.sinks.parts import Piece, Workshop, encode_lines, pack_lines

_PARCEL_BYTES = 32 * 2**20  # of input, for one part
_decode_piece = msgspec.msgpack.Decoder(Piece).decode


def _piece_at(journal: IO[bytes], at: int) -> Piece:
    journal.seek(at)
    return _decode_piece(journal.read(int.from_bytes(journal.read(8))))


class FolderSink(Sink):
    suffix = ".jsonl"

    def __init__(self, consumer: Consumer) -> None:
        self.consumer, self.folder = consumer, consumer.to.target
        self.prefix = f".dirscand-{consumer.folder_id}"
        self._inherited: dict[str, str] | None = None
        self._open()
        self.packing = self.make_packing()._replace(parcel_bytes=min(_PARCEL_BYTES, consumer.roll_size))

    def make_packing(self) -> Packing:
        fields = self.consumer.partition_by
        return Packing(
            partial(encode_lines, fields),
            partial(pack_lines, self.workshop),
            takes_json=not fields,
            as_columns=bool(fields),
            file_columns=self.consumer.file_columns or (),
        )

    def work_folder(self) -> str:
        return self.folder

    def _open(self) -> None:
        os.makedirs(self.folder, exist_ok=True)
        self.workshop = Workshop(self.work_folder(), self.prefix)
        self._file = MarkerFile(self.folder, self.prefix)
        if os.path.exists(os.path.join(self.folder, self.prefix)):
            from dirscand.sinks.folder_upgrade import upgrade

            self._inherited = upgrade(self, self._file)
        self.marker = self._file.stored
        if self.marker.batch:
            self._publish(self.marker.serial - 1)
        self._tidy()

    def kinds(self) -> dict[str, str] | None:
        inherited, self._inherited = self._inherited, None
        return inherited if self.marker.batch else {}

    def _work(self, serial: int, ending: str) -> str:
        return os.path.join(self.workshop.folder, f"{self.prefix}-{serial}.{ending}")

    def _places(self, journal: IO[bytes], size: int) -> Iterator[tuple[int, Piece]]:
        at = 0
        while at < size:
            piece = _piece_at(journal, at)
            start, at = at, journal.tell()
            yield start, piece

    def _tidy(self) -> None:
        """Remove what workers wrote and nobody committed."""
        path, size = self._work(self.marker.serial, "journal"), self.marker.size
        wanted = {os.path.basename(path)} if size else set()
        with suppress(FileNotFoundError, msgspec.DecodeError), open(path, "rb") as journal:
            wanted.update(piece.part for _, piece in self._places(journal, size))
        with suppress(FileNotFoundError):
            for name in os.listdir(self.workshop.folder):
                if name.startswith(f"{self.prefix}-") and name not in wanted:
                    os.unlink(os.path.join(self.workshop.folder, name))

    def head(self) -> Head:
        if not self._file.is_in_place():
            self._open()
        return Head(self.marker.batch, self.marker.token)

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        marker, pieces = self.marker, [piece for payload in payloads for piece in payload]
        parts = [os.path.join(self.workshop.folder, piece.part) for piece in pieces if piece.part]
        if not (
            self._file.is_in_place()
            and os.path.isdir(self.workshop.folder)
            and all(map(os.path.exists, parts))
        ):
            raise DestinationError(f"{self.folder} was replaced or changed under this run", "run it again")
        with open(self._work(marker.serial, "journal"), "ab") as journal:
            if journal.tell() < marker.size:
                raise self._tampered()
            journal.truncate(marker.size)  # drops what a killed run wrote and did not commit
            for data in map(msgspec.msgpack.encode, pieces):
                journal.writelines([len(data).to_bytes(8), data])
            journal.flush()
            os.fsync(journal.fileno())
            size = os.fstat(journal.fileno()).st_size
        if self.workshop.folder != self.folder and (parts or not marker.size):
            sync(self.workshop.folder)
        started = marker.started if marker.size else int(time.time() * 1000)
        weight = marker.weight + sum(piece.size for piece in pieces)
        self.marker = marker._replace(size=size, weight=weight, started=started)
        return []

    def _tampered(self) -> DirscandError:
        return DirscandError(
            f"hidden files of dirscand in {self.workshop.folder} were changed or removed",
            f"move {self.folder} away, and it is filled again",
        )

    def _store(self, **changes: Any) -> None:
        self.marker = self.marker._replace(**changes)
        self._file.store(self.marker)

    def commit(self, head: Head) -> None:
        self._store(batch=head.number, token=head.token)
        self.flush_if_due(final=False)

    def flush_if_due(self, *, final: bool) -> None:
        marker, consumer = self.marker, self.consumer
        due = (
            marker.weight >= consumer.roll_size
            or abs(time.time() - marker.started / 1000) >= consumer.roll_age
        )
        if marker.size and (final or due) and self._file.is_in_place():
            path = self._work(marker.serial, "journal")
            if not os.path.exists(path) or os.path.getsize(path) < marker.size:
                raise self._tampered()
            os.truncate(path, marker.size)
            self._store(serial=marker.serial + 1, size=0, weight=0)
            self._publish(marker.serial)
        if final and self._file.is_in_place():
            self._tidy()

    def _publish(self, serial: int) -> None:
        """Safe to repeat, wherever the last attempt was cut off."""
        journal, plan = self._work(serial, "journal"), self._work(serial, "plan")
        if os.path.exists(journal):
            with open(journal, "rb") as file:
                parts = list(self._as_parts(file))
            if (schema := self.unify(parts)) != self.marker.schema:
                self._store(schema=schema)
            with open(plan, "wb") as file:
                file.write(msgspec.msgpack.encode(parts))
                file.flush()
                os.fsync(file.fileno())
            sync(self.workshop.folder)
            os.unlink(journal)
            sync(self.workshop.folder)
        if os.path.exists(plan):
            with open(plan, "rb") as file:
                parts = msgspec.msgpack.decode(file.read(), type=list[Piece])
            self.move_into_place(
                serial, [(os.path.join(self.workshop.folder, p.part), p.partition) for p in parts]
            )
            os.unlink(plan)

    def _as_parts(self, journal: IO[bytes]) -> Iterator[Piece]:
        """In the order of their records, within each partition."""
        small: dict[str, list[int]] = defaultdict(list)  # their places in the journal

        def joined(partition: str) -> Iterator[Piece]:
            places = small.pop(partition, [])
            return (
                self.join(partition, lambda: (_piece_at(journal, at).data for at in places))
                if places
                else iter(())
            )

        for at, piece in self._places(journal, os.fstat(journal.fileno()).st_size):
            if piece.part:
                if not os.path.exists(os.path.join(self.workshop.folder, piece.part)):
                    raise self._tampered()
                yield from joined(piece.partition)
                yield piece
            else:
                small[piece.partition].append(at)
        for partition in list(small):
            yield from joined(partition)

    def written(self, piece: Piece | None) -> Piece:
        if not piece:
            raise DestinationError(
                f"{self.workshop.folder} cannot be written to", "what is not committed stays owed"
            )
        return piece

    def join(self, partition: str, pieces: Any) -> Iterator[Piece]:
        """Write parts of the data that `pieces` gives, each time that it is called."""
        yield self.written(self.workshop.write(partition, lambda file: file.writelines(pieces())))

    def unify(self, parts: list[Piece]) -> str:
        """Give these parts and the published ones the same columns, and return their digest."""
        return ""

    def move_into_place(self, serial: int, parts: list[tuple[str, str]]) -> None:
        """Each path, into its partition."""
        moment, folders = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), set[str]()
        for place, (path, partition) in enumerate(parts):
            number = f"{serial:08}" + f".{place:05}" * bool(place)
            name = f"part-{number}-{moment}-{self.consumer.folder_id}{self.suffix}"
            if os.path.exists(path):
                os.makedirs(folder := os.path.join(self.folder, partition), exist_ok=True)
                os.rename(path, os.path.join(folder, name))
                folders.update(
                    os.path.join(self.folder, *partition.split("/")[:n])
                    for n in range(partition.count("/") + 2)
                )
        for folder in folders:
            sync(folder)
