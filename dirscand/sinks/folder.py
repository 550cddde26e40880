"""A folder of JSON-lines files, each of which appears whole.

A batch is appended to a journal, and committed by the marker. The journal holds small pieces of records,
and the names of the parts that workers have written. When it is due, its pieces are joined, and all are
moved into place.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import compress, starmap
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from dirscand.config.consumer import Consumer
from dirscand.errors import DestinationError, DirscandError
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Entry, Erasure
from dirscand.sinks.base import Packing, Refusal, Sink
from dirscand.sinks.folder_erasing import Cut, cuts_for
from dirscand.sinks.folder_manifest import (
    FolderInspection,
    Frame,
    PartFacts,
    append_frame,
    count_rows,
    frame_at,
    frames_in,
    is_whole,
    manifest_path,
    packed,
    read_manifest,
)
from dirscand.sinks.manifest import FileFacts, Inspection
from dirscand.sinks.marker import MarkerFile, sync
from dirscand.sinks.parts import Piece, Workshop, encode_lines, pack_lines

_PARCEL_BYTES = 32 * 2**20  # of input, for one part
_decode_piece = msgspec.msgpack.Decoder(Piece).decode
_COMPACT_FROM = 2**20


class FolderSink(Sink):
    suffix = ".jsonl"
    can_withdraw, withdraws_unasked = True, False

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

    @staticmethod
    def _places(journal: IO[bytes], size: int) -> Iterator[tuple[int, Piece]]:
        return ((at, _decode_piece(data)) for at, data in frames_in(journal, size))

    def _tidy(self) -> None:
        """Remove what workers wrote and nobody committed, and what has expired."""
        path, size = self._work(self.marker.serial, "journal"), self.marker.size
        wanted = {os.path.basename(path)} if size else set()
        oldest = time.time() - self.consumer.source.retention
        with suppress(FileNotFoundError, msgspec.DecodeError), open(path, "rb") as journal:
            wanted.update(piece.part for _, piece in self._places(journal, size))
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
                raise self._tampered()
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

    def _tampered(self) -> DirscandError:
        return DirscandError(
            f"hidden files of dirscand in {self.workshop.folder} were changed or removed",
            f"move {self.folder} away, and it is filled again",
        )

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
                raise self._tampered()
            os.truncate(path, marker.size)
            self._store(serial=marker.serial + 1, size=0, weight=0)
            self._publish(marker.serial)
            self._compact()

    def _publish(self, serial: int) -> None:
        """Safe to repeat, wherever the last attempt was cut off."""
        journal, plan = self._work(serial, "journal"), self._work(serial, "plan")
        if os.path.exists(journal):
            with open(journal, "rb") as file:
                parts, erasures = list(self._as_parts(file)), _decode_piece(frame_at(file, 0)).erasures
            if (schema := self.unify(parts)) != self.marker.schema:
                self._store(schema=schema)
            parts = [
                replace(part, name=self.part_name(serial, at, part.partition))
                for at, part in enumerate(parts)
            ]
            with open(plan, "wb") as file:
                file.write(msgspec.msgpack.encode([*self._erased(erasures), *parts]))
                file.flush()
                os.fsync(file.fileno())
            sync(self.workshop.folder)
            os.unlink(journal)
            sync(self.workshop.folder)
        if os.path.exists(plan):
            with open(plan, "rb") as file:
                parts = msgspec.msgpack.decode(file.read(), type=list[Piece])
            self.move_into_place(parts)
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

    def _erased(self, erasures: Sequence[Erasure]) -> Iterator[Piece]:
        """What takes the place of each part that loses rows."""
        for cut in self._cuts(erasures):
            path, part = os.path.join(self.folder, cut.name), Piece("", 0)
            if 1 in cut.is_withdrawn and os.path.exists(path):
                aside = self.written(self.workshop.write("", partial(self.copy_rows, path, cut.is_withdrawn)))
                name = f"{self.prefix}_withdrawn-{time.time_ns()}"
                os.rename(
                    os.path.join(self.workshop.folder, aside.part), os.path.join(self.workshop.folder, name)
                )
            if cut.runs and os.path.exists(path):
                part = self.written(self.workshop.write("", partial(self.copy_rows, path, cut.stays)))
            yield replace(part, name=cut.name, runs=cut.runs)

    def copy_rows(self, path: str, wanted: bytes, file: IO[bytes]) -> None:
        """`wanted` has a 1 or a 0 for each row."""
        with open(path, "rb") as lines:
            file.writelines(compress(lines, wanted))

    def _as_parts(self, journal: IO[bytes]) -> Iterator[Piece]:
        """In the order of their records, within each partition."""
        small: dict[str, list[int]] = defaultdict(list)  # their places in the journal

        def joined(partition: str) -> Iterator[Piece]:
            places = small.pop(partition, [])
            return (
                self.join(partition, lambda: (_decode_piece(frame_at(journal, at)) for at in places))
                if places
                else iter(())
            )

        for at, piece in self._places(journal, os.fstat(journal.fileno()).st_size):
            if piece.part:
                if not os.path.exists(os.path.join(self.workshop.folder, piece.part)):
                    raise self._tampered()
                yield from joined(piece.partition)
                yield piece
            elif piece.data:
                small[piece.partition].append(at)
        for partition in list(small):
            yield from joined(partition)

    def written(self, piece: Piece | None) -> Piece:
        if not piece:
            raise DestinationError(
                f"{self.workshop.folder} cannot be written to", "what is not committed stays owed"
            )
        return piece

    def join(self, partition: str, pieces: Callable[[], Iterator[Piece]]) -> Iterator[Piece]:
        """Write parts of the small pieces that `pieces` gives, each time that it is called."""
        runs: list[bytes] = []

        def fill(file: IO[bytes]) -> None:
            for piece in pieces():
                file.write(piece.data)
                runs.append(piece.runs)

        yield replace(self.written(self.workshop.write(partition, fill)), runs=b"".join(runs))

    def unify(self, parts: list[Piece]) -> str:
        """Give these parts and the published ones the same columns, and return their digest."""
        return ""

    def part_name(self, serial: int, place: int, partition: str) -> str:
        number, moment = (
            f"{serial:08}" + f".{place:05}" * bool(place),
            time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()),
        )
        return os.path.join(partition, f"part-{number}-{moment}-{self.consumer.folder_id}{self.suffix}")

    def move_into_place(self, parts: list[Piece]) -> None:
        folders = {self.folder}
        for part in parts:
            path, *above = os.path.join(self.folder, part.name), *Path(part.name).parents
            with suppress(FileNotFoundError):  # an earlier attempt has come this far
                if part.part:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.rename(os.path.join(self.workshop.folder, part.part), path)
                elif not part.runs:
                    os.unlink(path)
                folders.update(os.path.join(self.folder, own) for own in above)
        for folder in filter(os.path.isdir, folders):
            sync(folder)
