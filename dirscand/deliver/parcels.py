"""Gather the steps of reading into parcels, with their records made ready for the destination."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from dirscand.deliver.messages import Parcel, ReadOptions, SecondLook, Step
from dirscand.ledger.model import Reject
from dirscand.readers.chunk import Chunk
from dirscand.readers.shaping import Piece, Shaper
from dirscand.records.batch import Batch, Span
from dirscand.records.fitting import RESCUED
from dirscand.records.kinds import ABSENT

BATCH_BYTES = 2**20  # of input; parsed, it takes several times that
_PARCEL_FILES = 12_000
_PARCEL_CELLS = 16_000_000  # records that each have a few of many fields take far more room as columns


def in_parcels(steps: Iterable[Step | SecondLook], options: ReadOptions) -> Iterator[Parcel]:
    decisions, packing = options.decisions.copy(), options.packing
    parcel, size = Parcel(None, [], []), 0
    chunks: dict[int, Chunk] = {}  # by the place of their updates
    encoded: list[Any] = []
    cells: list[int] = []  # rows times columns, for each encoded batch

    def encode() -> None:
        shaper = Shaper(options.shape, decisions, options.terms.clock.now())
        for batch in shaper.batches(_pieces(chunks, parcel)):
            encoded.append(packing.encode(batch))
            cells.append(batch.rows * len(batch.columns))
            note_rescued(batch, parcel)
        note_refused(shaper.refused, parcel)
        chunks.clear()

    def finished() -> Parcel:
        encode()
        parcel.payload, parcel.reliance = packing.pack(encoded[:], decisions), decisions.take_reliance()
        encoded.clear()
        cells.clear()
        return parcel

    for step in steps:
        if isinstance(step, SecondLook):
            parcel.second_looks.append(step)
            continue
        update, chunk = step
        if chunk:
            chunks[len(parcel.updates)] = chunk
        parcel.updates.append(update)
        parcel.size += update.size
        is_full = parcel.size >= packing.parcel_bytes or len(parcel.updates) >= _PARCEL_FILES
        if not is_full and parcel.size - size >= BATCH_BYTES * 0.9:
            encode()
            size, is_full = parcel.size, sum(cells) >= _PARCEL_CELLS
        if is_full:
            yield finished()
            parcel, size = Parcel(None, [], []), 0
    if parcel.updates or parcel.second_looks:
        yield finished()


def _pieces(chunks: dict[int, Chunk], parcel: Parcel) -> list[Piece]:
    updates = parcel.updates
    return [
        Piece(
            chunk.records,
            chunk.reader,
            Span(
                chunk.numbers,
                entry.origin or entry.path,
                entry.stream,
                entry.time,
                step,
                chunk.lines,
                chunk.numbers[0],
            ),
            entry.position.context,
        )
        for step, chunk in chunks.items()
        for entry in [updates[step].entry]
    ]


def note_refused(refused: list[tuple[Span, int, str]], parcel: Parcel) -> None:
    rejects: dict[int, list[Reject]] = defaultdict(list)
    for span, number, reason in refused:
        rejects[span.step].append(Reject(number, span.line_of(number), reason))
    for step, own in rejects.items():
        update = parcel.updates[step]
        own.sort(key=lambda reject: reject.number)
        parcel.updates[step] = replace(
            update, records=update.records - len(own), rejects=(*update.rejects, *own)
        )


def note_rescued(batch: Batch, parcel: Parcel) -> None:
    for column in [column for column in batch.added if column.field == RESCUED]:
        parcel.rescued.update(Counter(field for own in column.values if own is not ABSENT for field in own))
