"""The visible files of a folder: make them from its journal, cut rows out of them, and move them into place.

This is for JSON lines. `parquet.py` has what differs for Parquet.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from dirscand.config.consumer import Consumer
from dirscand.errors import DestinationError, DirscandError
from dirscand.sinks.base import Packing
from dirscand.sinks.folder_erasing import Cut
from dirscand.sinks.folder_manifest import frame_at, frames_in
from dirscand.sinks.marker import sync
from dirscand.sinks.parts import Piece, Workshop, encode_lines, pack_lines

decode_piece = msgspec.msgpack.Decoder(Piece).decode


def pieces_in(journal: IO[bytes], size: int) -> Iterator[tuple[int, Piece]]:
    """With their places."""
    return ((at, decode_piece(data)) for at, data in frames_in(journal, size))


class PartFiles:
    suffix = ".jsonl"

    def __init__(self, consumer: Consumer, prefix: str) -> None:
        """The names of our hidden files start with `prefix`."""
        self.consumer, self.folder, self.prefix = consumer, consumer.to.target, prefix
        self.workshop = Workshop(self.work_folder(), prefix)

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

    def tampered(self) -> DirscandError:
        return DirscandError(
            f"hidden files of dirscand in {self.workshop.folder} were changed or removed",
            f"move {self.folder} away, and it is filled again",
        )

    def erased(self, cuts: Iterable[Cut]) -> Iterator[Piece]:
        """What takes the place of each part that loses rows."""
        for cut in cuts:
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

    def from_journal(self, journal: IO[bytes]) -> Iterator[Piece]:
        """In the order of their records, within each partition."""
        small: dict[str, list[int]] = defaultdict(list)  # their places in the journal

        def joined(partition: str) -> Iterator[Piece]:
            places = small.pop(partition, [])
            return (
                self.join(partition, lambda: (decode_piece(frame_at(journal, at)) for at in places))
                if places
                else iter(())
            )

        for at, piece in pieces_in(journal, os.fstat(journal.fileno()).st_size):
            if piece.part:
                if not os.path.exists(os.path.join(self.workshop.folder, piece.part)):
                    raise self.tampered()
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

    def unify(self, parts: list[Piece], published: str) -> str:
        """Give these parts and the published ones the same columns, and return their digest.

        `published` is that digest so far.
        """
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
