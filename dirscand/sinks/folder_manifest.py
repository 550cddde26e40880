"""The manifest of a folder: a hidden log of what it has had of each stream, and of which part holds it."""

import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import IO

import msgspec

from dirscand.config.consumer import Consumer
from dirscand.ledger.blocks import zstd
from dirscand.ledger.lineage import Head
from dirscand.sinks.manifest import FileFacts, Inspection, Loader
from dirscand.sinks.marker import Marker, markers_in


class PartFacts(msgspec.Struct, frozen=True, array_like=True):
    name: str  # its path within the folder
    runs: bytes  # see `Piece`; none if the part was removed


class Frame(msgspec.Struct, omit_defaults=True):
    """Stored. A later frame's facts replace an earlier one's."""

    consumer: str
    files: Sequence[FileFacts] = ()
    parts: Sequence[PartFacts] = ()
    untraced: Sequence[int] = ()


class Contents(msgspec.Struct):
    consumer: str = ""
    files: dict[int, FileFacts] = {}
    parts: dict[str, bytes] = {}
    untraced: set[int] = set()


def runs_in(runs: bytes) -> Iterator[tuple[int, int, int]]:
    """Each a stream, a first record and a count."""
    numbers = array("q", runs)
    return zip(numbers[0::3], numbers[1::3], numbers[2::3])


def append_frame(file: IO[bytes], data: bytes) -> None:
    file.writelines([len(data).to_bytes(8), data])


def frame_at(file: IO[bytes], at: int) -> bytes:
    file.seek(at)
    return file.read(int.from_bytes(file.read(8)))


def frames_in(file: IO[bytes], size: int) -> Iterator[tuple[int, bytes]]:
    """With their places. Others may seek in the file meanwhile."""
    at = 0
    while at < size:
        data = frame_at(file, at)
        yield at, data
        at += 8 + len(data)


def packed(frame: Frame) -> bytes:
    return bytes(zstd().compress(msgspec.msgpack.encode(frame), 1))


def manifest_path(work_folder: str, prefix: str, marker: Marker) -> str:
    return os.path.join(work_folder, f"{prefix}_manifest-{marker.manifest_serial}")


def is_whole(path: str, marker: Marker) -> bool:
    return (
        bool(marker.manifest_size) and os.path.exists(path) and os.path.getsize(path) >= marker.manifest_size
    )


def read_manifest(path: str, marker: Marker) -> Contents:
    found = Contents()
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for _, data in frames_in(file, marker.manifest_size * is_whole(path, marker)):
            frame = msgspec.msgpack.decode(zstd().decompress(data), type=Frame)
            found.consumer = frame.consumer
            found.files.update((facts.entry.stream, facts) for facts in frame.files)
            found.parts.update((part.name, part.runs) for part in frame.parts)
            found.untraced.update(frame.untraced)
    found.parts = {name: runs for name, runs in found.parts.items() if runs}
    return found


def count_rows(path: str) -> int | None:
    """None if the part is gone, or damaged."""
    try:
        if path.endswith(".parquet"):
            from pyarrow import parquet

            return int(parquet.read_metadata(path).num_rows)
        with open(path, "rb") as file:
            return sum(block.count(b"\n") for block in iter(lambda: file.read(2**20), b""))
    except (FileNotFoundError, ValueError):
        return None


class FolderInspection(Inspection):
    def __init__(self, consumer: Consumer) -> None:
        self._folder = folder = consumer.to.target
        self._loaders: dict[str, tuple[Marker, Contents, str]] = {}
        names = os.listdir(folder) if os.path.isdir(folder) else []
        for prefix in {
            found[0] for name in names if (found := re.match(r"\.dirscand-[0-9a-f]{8}(?=\.)", name))
        }:
            marker = max(markers_in(names, prefix), default=Marker(), key=lambda own: (own.batch, own.serial))
            places = filter(None, (consumer.work_folder, folder))
            work = next((own for own in places if os.path.exists(manifest_path(own, prefix, marker))), folder)
            contents = read_manifest(manifest_path(work, prefix, marker), marker)
            name = contents.consumer or (consumer.name if prefix.endswith(consumer.folder_id) else prefix)
            self._loaders[name] = marker, contents, os.path.join(work, f"{prefix}-{marker.serial}.journal")

    def loaders(self) -> list[Loader]:
        return [
            Loader(name, Head(own.batch, own.token))
            for name, (own, _, _) in self._loaders.items()
            if own.batch
        ]

    def files(self, consumer: str) -> Iterator[FileFacts]:
        return iter(self._loaders[consumer][1].files.values() if consumer in self._loaders else ())

    def why_not_exact(self) -> str | None:
        return None

    def untraced(self, consumer: str) -> set[int]:
        return self._loaders[consumer][1].untraced if consumer in self._loaders else set()

    def rows(self, consumer: str, is_wanted: Callable[[int], bool]) -> dict[int, int]:
        from dirscand.sinks.parts import Piece

        if consumer not in self._loaders:
            return {}
        (marker, contents, journal), found = self._loaders[consumer], Counter[int]()
        whole = [
            runs
            for name, packed_runs in contents.parts.items()
            for runs in [list(runs_in(packed_runs))]
            if any(is_wanted(stream) for stream, _, _ in runs)
            and count_rows(os.path.join(self._folder, name)) == sum(count for _, _, count in runs)
        ]
        with suppress(FileNotFoundError), open(journal, "rb") as file:  # committed, and not yet published
            whole += [
                list(runs_in(msgspec.msgpack.decode(data, type=Piece).runs))
                for _, data in frames_in(file, marker.size)
            ]
        for stream, _, count in (run for runs in whole for run in runs):
            found[stream] += count
        return found
