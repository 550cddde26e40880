"""Commit batches to a folder, in which each file appears whole.

A batch is appended to a journal, and committed by the marker. The journal holds small pieces of records,
and the names of the parts that workers have written. When it is due, its pieces are joined, and all are
moved into place.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import starmap
from typing import Any

import msgspec
from msgspec.structs import replace

from dirscand.config.consumer import Consumer
from dirscand.errors import DestinationError, DirscandError
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Entry, Erasure
from dirscand.sinks.base import Refusal, Sink
from dirscand.sinks.folder_erasing import Cut, cuts_for
from dirscand.sinks.folder_manifest import (
    FolderInspection,
    Frame,
    PartFacts,
    append_frame,
    count_rows,
    frame_at,
    is_whole,
    manifest_path,
    packed,
    read_manifest,
)
from dirscand.sinks.manifest import FileFacts, Inspection
from dirscand.sinks.marker import MarkerFile, sync
from dirscand.sinks.part_files import PartFiles, decode_piece, pieces_in
from dirscand.sinks.parts import Piece

_PARCEL_BYTES = 32 * 2**20  # of input, for one part
_COMPACT_FROM = 2**20


class FolderSink(Sink):
    can_withdraw, withdraws_unasked = True, False

    def __init__(self, consumer: Consumer, kind: type[PartFiles] = PartFiles) -> None:
        self.consumer, self.folder, self._kind = consumer, consumer.to.target, kind
        self.prefix = f".dirscand-{consumer.folder_id}"
        self._inherited: dict[str, str] | None = None
        self._open()
        self.packing = self.parts.make_packing()._replace(parcel_bytes=min(_PARCEL_BYTES, consumer.roll_size))

    def _open(self) -> None:
        os.makedirs(self.folder, exist_ok=True)
        self.parts = self._kind(self.consumer, self.prefix)
        self.workshop = self.parts.workshop
        self._file = MarkerFile(self.folder, self.prefix)
        if os.path.exists(os.path.join(self.folder, self.prefix)):
            from dirscand.sinks.folder_upgrade import upgrade

            self._inherited = upgrade(self.parts, self._file)
        self.marker = self._file.stored
        if self.marker.batch:
            self._publish(self.marker.serial - 1)
        self._tidy()

    def kinds(self) -> dict[str, str] | None:
        inherited, self._inherited = self._inherited, None
        return inherited if self.marker.batch else {}

    def _work(self, serial: int, ending: str) -> str:
        return os.path.join(self.workshop.folder, f"{self.prefix}-{serial}.{ending}")

    def _tidy(self) -> None:
        """Remove what workers wrote and nobody committed, and what has expired."""
        path, size = self._work(self.marker.serial, "journal"), self.marker.size
        wanted = {os.path.basename(path)} if size else set()
        oldest = time.time() - self.consumer.source.retention
        with suppress(FileNotFoundError, msgspec.DecodeError), open(path, "rb") as journal:
            wanted.update(piece.part for _, piece in pieces_in(journal, size))
        with suppress(FileNotFoundError):
            for name in os.listdir(self.workshop.folder):
                path = os.path.join(self.workshop.folder, name)
                is_expired = name.startswith(f"{self.prefix}_withdrawn-") and os.path.getmtime(path) < oldest
                is_old = name.startswith(f"{self.prefix}_manifest-") and path != self._manifest
                if is_expired or is_old or (name.startswith(f"{self.prefix}-") and name not in wanted):
                    os.unlink(path)

    def head(self) -> Head:
        if not self._file.is_in_place():
            self._open()
        return Head(self.marker.batch, self.marker.token)

    def write(
        self, payloads: list[Any], erasures: list[Erasure], entries: Mapping[int, Entry]
    ) -> list[Refusal]:
        pieces = [piece for payload in payloads for piece in payload]
        if erasures:  # they are about published parts, and are published at once
            self._roll()
            self._require_unchanged(erasures)
            pieces.insert(0, Piece("", self.consumer.roll_size, erasures=tuple(erasures)))
        marker = self.marker
        parts = [os.path.join(self.workshop.folder, piece.part) for piece in pieces if piece.part]
        if not (
            self._file.is_in_place()
            and os.path.isdir(self.workshop.folder)
            and all(map(os.path.exists, parts))
        ):
            raise DestinationError(f"{self.folder} was replaced or changed under this run", "run it again")
        with open(self._work(marker.serial, "journal"), "ab") as journal:
            if journal.tell() < marker.size:
                raise self.parts.tampered()
            journal.truncate(marker.size)  # drops what a killed run wrote and did not commit
            for data in map(msgspec.msgpack.encode, pieces):
                append_frame(journal, data)
            journal.flush()
            os.fsync(journal.fileno())
            size = os.fstat(journal.fileno()).st_size
        if self.workshop.folder != self.folder and (parts or not marker.size):
            sync(self.workshop.folder)
        started = marker.started if marker.size else int(time.time() * 1000)
        weight = marker.weight + sum(piece.size for piece in pieces)
        self.marker = marker._replace(size=size, weight=weight, started=started)
        return []

    def _store(self, **changes: Any) -> None:
        self.marker = self.marker._replace(**changes)
        self._file.store(self.marker)

    @property
    def _manifest(self) -> str:
        return manifest_path(self.workshop.folder, self.prefix, self.marker)

    def has_manifest(self) -> bool:
        return is_whole(self._manifest, self.marker)

    def inspection(self) -> AbstractContextManager[Inspection]:
        return nullcontext(FolderInspection(self.consumer))

    def _note(self, frame: Frame) -> None:
        """It counts once the marker is stored."""
        size = self.marker.manifest_size * self.has_manifest()
        with open(self._manifest, "ab") as file:
            file.truncate(size)
            append_frame(file, packed(frame))
            file.flush()
            os.fsync(file.fileno())
            self.marker = self.marker._replace(manifest_size=os.fstat(file.fileno()).st_size)
        if not size:
            sync(self.workshop.folder)

    def inherit(self, parts: Iterable[Sequence[FileFacts]]) -> None:
        is_new = not self.has_manifest()  # so it is not known which files hold their rows
        for files in parts:
            self._note(Frame(self.consumer.name, files, (), [own.entry.stream for own in files if is_new]))
        self._store()

    def _compact(self) -> None:
        """A follower notes a growing log again with each batch."""
        if self.marker.manifest_size > 2 * self.marker.manifest_base + _COMPACT_FROM:
            path, found = self._manifest, read_manifest(self._manifest, self.marker)
            self.marker = self.marker._replace(
                manifest_serial=self.marker.manifest_serial + 1, manifest_size=0
            )
            parts = list(starmap(PartFacts, found.parts.items()))
            self._note(Frame(self.consumer.name, list(found.files.values()), parts, list(found.untraced)))
            self._store(manifest_base=self.marker.manifest_size)
            os.unlink(path)

    def commit(self, head: Head, files: Sequence[FileFacts]) -> None:
        self._note(Frame(self.consumer.name, files))
        # What only repeats streams that are known makes the log worth writing anew.
        news = self.marker.manifest_size - self._file.stored.manifest_size
        is_all_new = not any(own.entry.batch for own in files)
        self._store(
            batch=head.number, token=head.token, manifest_base=self.marker.manifest_base + news * is_all_new
        )
        self.flush_if_due(final=False)

    def has_unpublished(self) -> bool:
        return bool(self.marker.size)

    def flush_if_due(self, *, final: bool) -> None:
        marker, consumer = self.marker, self.consumer
        if (
            final
            or marker.weight >= consumer.roll_size
            or abs(time.time() - marker.started / 1000) >= consumer.roll_age
        ):
            self._roll()
        if final and self._file.is_in_place():
            self._tidy()

    def _roll(self) -> None:
        if (marker := self.marker).size and self._file.is_in_place():
            path = self._work(marker.serial, "journal")
            if not os.path.exists(path) or os.path.getsize(path) < marker.size:
                raise self.parts.tampered()
            os.truncate(path, marker.size)
            self._store(serial=marker.serial + 1, size=0, weight=0)
            self._publish(marker.serial)
            self._compact()

    def _publish(self, serial: int) -> None:
        """Safe to repeat, wherever the last attempt was cut off."""
        journal, plan = self._work(serial, "journal"), self._work(serial, "plan")
        if os.path.exists(journal):
            with open(journal, "rb") as file:
                parts, erasures = (
                    list(self.parts.from_journal(file)),
                    decode_piece(frame_at(file, 0)).erasures,
                )
            if (schema := self.parts.unify(parts, self.marker.schema)) != self.marker.schema:
                self._store(schema=schema)
            parts = [
                replace(part, name=self.parts.part_name(serial, at, part.partition))
                for at, part in enumerate(parts)
            ]
            with open(plan, "wb") as file:
                file.write(msgspec.msgpack.encode([*self.parts.erased(self._cuts(erasures)), *parts]))
                file.flush()
                os.fsync(file.fileno())
            sync(self.workshop.folder)
            os.unlink(journal)
            sync(self.workshop.folder)
        if os.path.exists(plan):
            with open(plan, "rb") as file:
                parts = msgspec.msgpack.decode(file.read(), type=list[Piece])
            self.parts.move_into_place(parts)
            if self.has_manifest():
                self._note(Frame(self.consumer.name, (), [PartFacts(part.name, part.runs) for part in parts]))
                self._store()
            os.unlink(plan)

    def _cuts(self, erasures: Sequence[Erasure]) -> Iterator[Cut]:
        return cuts_for(read_manifest(self._manifest, self.marker).parts if erasures else {}, erasures)

    def _require_unchanged(self, erasures: Sequence[Erasure]) -> None:
        for cut in self._cuts(erasures):
            if os.path.exists(path := os.path.join(self.folder, cut.name)) and count_rows(path) != len(
                cut.stays
            ):
                raise DirscandError(
                    f"{path} was changed, so its rows cannot be told apart", "remove it, and reload"
                )
