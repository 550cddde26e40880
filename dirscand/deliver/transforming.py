"""Pass records through a caller's function on their way to a destination."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from dirscand.clock import Clock
from dirscand.config.consumer import Consumer
from dirscand.deliver.messages import Parcel
from dirscand.deliver.parcels import note_refused, note_rescued
from dirscand.deliver.sink_target import SinkTarget
from dirscand.deliver.stats import RunStats
from dirscand.errors import DirscandError
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Reject
from dirscand.readers.parquetfile import from_arrow
from dirscand.records import arrow, origins
from dirscand.records.auto import Auto
from dirscand.records.batch import Batch, Span
from dirscand.records.column import Column
from dirscand.records.decisions import Decisions
from dirscand.records.fitting import RESCUED, Fitting
from dirscand.sinks.base import Packing
from dirscand.state.folder import State

Transform = Callable[[Any], Any]


class TransformingTarget(SinkTarget):
    """The function runs in the caller's thread, in order, on records of one file at a time."""

    def __init__(
        self,
        consumer: Consumer,
        ledger: Ledger,
        state: State,
        clock: Clock,
        transform: Transform,
        *,
        replay: bool,
    ) -> None:
        self._transform = transform
        self._before = Decisions.unpacked(ledger.meta.source_columns)
        super().__init__(consumer, ledger, state, clock, replay=replay)

    @property
    def reading(self) -> tuple[Packing, Decisions]:
        return Packing(as_columns=True, keeps_types=True, needs_arrow=True), self._before

    def save_decisions(self) -> None:
        super().save_decisions()
        self.ledger.meta.source_columns = self._before.packed()

    def add(self, parcel: Parcel, stats: RunStats) -> Iterator[None]:
        refused: list[tuple[Span, int, str]] = []
        encoded = []
        parcel.rescued.clear()
        for batch in parcel.payload or ():
            records = arrow.as_record_batch(batch)
            for span, start, end in batch.ranges():
                if made := self._made_of(records.slice(start, end - start), span, parcel):
                    made.refused = refused
                    encoded.append(self.packing.encode(made))
                    note_rescued(made, parcel)
        note_refused(refused, parcel)
        parcel.payload = self.packing.pack(encoded, self.decisions)
        return super().add(parcel, stats)

    def _made_of(self, records: Any, span: Span, parcel: Parcel) -> Batch | None:
        result = self._transform(records)
        if not isinstance(result, pa.RecordBatch | pa.Table):
            raise DirscandError(f"transform returned {type(result).__name__}, and not a pyarrow.RecordBatch")
        rows, update = len(result), parcel.updates[span.step]
        if dropped := len(records) - rows:
            change = Reject(span.numbers[0], 0, "", dropped)
            parcel.updates[span.step] = replace(
                update, records=update.records - dropped, rejects=(*update.rejects, change)
            )
        if not rows:
            return None
        # Which record a row came from is not known. Rows take the records' numbers, so a replay finds them.
        span = replace(
            span, numbers=[*span.numbers[:rows], *[span.numbers[-1]] * -dropped] if dropped else span.numbers
        )
        arrays = (own.combine_chunks() if isinstance(own, pa.ChunkedArray) else own for own in result.columns)
        columns = {name: from_arrow(name, own) for name, own in zip(result.schema.names, arrays)}
        earlier = columns.pop(RESCUED, None)
        batch = Batch([span], rows, [self._as_json(column) for column in columns.values()])
        fitting = Fitting(batch, self.decisions, Auto(batch, "", False), earlier)
        if self.packing.keeps_types:
            batch.columns = [fitting.fitted(column, is_auto=False) for column in batch.columns]
        batch.added = origins.file_columns(batch, self.packing.file_columns, self._clock.now(), native=True)
        batch.added += filter(None, [fitting.rescued()])
        return batch

    def _as_json(self, column: Column) -> Column:
        """Nested values were given as JSON text, and go on as what they were."""
        if column.kind != "string" or self._before.get(("kind", column.field)) != "json":
            return column
        try:
            return Column.of(column.field, [own and json.loads(own) for own in column.listed()])
        except ValueError:
            return column
