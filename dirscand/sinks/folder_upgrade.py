"""Take over a folder of release 0.1, whose marker was a JSON file, and which staged records in one file."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from dirscand.errors import DirscandError
from dirscand.sinks.marker import Marker, MarkerFile, sync
from dirscand.sinks.part_files import PartFiles
from dirscand.sinks.parts import Piece


class _Marker(msgspec.Struct):
    batch: int = 0
    serial: int = 1  # of the staging file; those before it are complete
    size: int = 0
    kinds: dict[str, str] = {}
    token: str = ""


def upgrade(parts: PartFiles, marker: MarkerFile) -> dict[str, str]:
    """Publishes what is staged, and returns the kinds of the folder's columns. Safe to repeat."""
    path = os.path.join(parts.folder, parts.prefix)
    try:
        with open(path, "rb") as file:
            old = msgspec.json.decode(file.read(), type=_Marker)
    except msgspec.DecodeError:
        raise DirscandError(f"{path} is damaged", "restore it from a backup") from None
    if not marker.exists:
        for serial in (old.serial - 1, old.serial):
            staged, ready = f"{path}-{serial}.staged", f"{path}-{serial}.ready"
            if os.path.exists(staged):
                if serial == old.serial:
                    os.truncate(staged, min(old.size, os.path.getsize(staged)))
                _finish(parts, staged, ready)
            for place, own in enumerate(sorted(glob.glob(glob.escape(ready) + "*"))):
                os.rename(own, os.path.join(parts.folder, parts.part_name(serial, place, "")))
        marker.store(Marker(old.batch, old.token, old.serial + 1, schema="unknown" * bool(old.kinds)))
    for name in (path + ".new", path):
        with suppress(FileNotFoundError):
            os.unlink(name)
    return old.kinds


def _finish(parts: PartFiles, staged: str, ready: str) -> None:
    for stale in glob.glob(glob.escape(ready) + "*"):
        os.unlink(stale)
    if parts.suffix == ".jsonl" and os.path.getsize(staged):
        os.rename(staged, ready)
        return
    for place, part in enumerate(parts.join("", lambda: _streams(staged)) if os.path.getsize(staged) else ()):
        os.rename(os.path.join(parts.workshop.folder, part.part), f"{ready}{place}")
    sync(parts.folder)
    os.unlink(staged)


def _streams(staged: str) -> Iterator[Piece]:
    """Parquet was staged as Arrow streams, one after the other."""
    import pyarrow as pa

    with pa.OSFile(staged) as file:
        while (start := file.tell()) < file.size():
            pa.ipc.open_stream(file).read_all()
            yield Piece("", 0, file.read_at((end := file.tell()) - start, start))
            file.seek(end)
