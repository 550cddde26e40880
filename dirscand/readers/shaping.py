"""Join the chunks that readers give into batches, and apply the handlers' and the consumer's options."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any, NamedTuple

import msgspec

from dirscand.dating.zones import zone_named
from dirscand.readers.nested import flattened, value_at
from dirscand.readers.reader import Reader
from dirscand.readers.records import Bad, Columns, Deferred
from dirscand.records import origins
from dirscand.records.auto import Auto, without_texts
from dirscand.records.batch import Batch, Span
from dirscand.records.column import Column
from dirscand.records.decisions import Decisions, folded
from dirscand.records.declared import Declared
from dirscand.records.fitting import Fitting

_BASIC_TYPES = ("integer", "number", "boolean", "string")


class Shape(NamedTuple):
    """What the source and the destination ask of records."""

    as_columns: bool = False
    keeps_types: bool = False  # a column's, from batch to batch
    path_fields: str | None = None
    file_columns: tuple[str, ...] = ()
    timezone: str | None = None
    caps_fields: bool = False  # those past MAX_FIELDS go into `_rescued`
    native: bool = False  # the job is worth loading pyarrow for

    @property
    def needs_columns(self) -> bool:
        return self.as_columns or bool(self.path_fields or self.file_columns)


class Piece(msgspec.Struct, gc=False):
    records: Any
    reader: Reader
    span: Span
    context: Any  # the format's


def _kin(piece: Piece) -> object:
    """Equal for pieces that can be joined. Files with different headers are not."""
    records = piece.records
    if type(records) is not list:
        return piece.reader, records.kin
    if piece.reader.has_header:
        return piece.reader, tuple(records[0]), piece.context and piece.context[0]
    return piece.reader, type(records[0])


class Shaper:
    def __init__(self, shape: Shape, decisions: Decisions, now: float) -> None:
        self._shape, self._decisions, self._now = shape, decisions, now
        self.refused: list[tuple[Span, int, str]] = []  # shared by all batches

    def batches(self, pieces: Iterable[Piece]) -> Iterator[Batch]:
        for _, run in groupby(self._without_bad(pieces), _kin):
            own = list(run)
            for batch in self._shaped(self._joined(own), own[0]):
                if batch.rows:
                    yield batch

    def _without_bad(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """A piece that is nothing but bad records must not keep its neighbours apart."""
        for piece in pieces:
            if type(piece.records) is list and Bad in map(type, piece.records):
                pairs = list(zip(piece.span.numbers, piece.records))
                self.refused += [(piece.span, n, item.reason) for n, item in pairs if type(item) is Bad]
                if not (pairs := [pair for pair in pairs if type(pair[1]) is not Bad]):
                    continue
                piece.span.numbers, piece.records = map(list, zip(*pairs))
            yield piece

    def _joined(self, pieces: list[Piece]) -> Batch:
        spans, first = [piece.span for piece in pieces], pieces[0].records
        parts = [piece.records for piece in pieces]
        found: Any = (
            first.joined(parts)
            if isinstance(first, Deferred)
            else first
            if len(parts) == 1
            else list(chain.from_iterable(parts))
        )
        rows, refused = sum(map(len, parts)), dict[int, str]()
        if isinstance(found, Columns):
            batch, refused = Batch(spans, rows, found.columns), found.refused
        elif type(found[0]) is bytes:
            batch = Batch(spans, rows, [], b"\n".join([*found, b""]))
        elif isinstance(found[0], msgspec.Struct):
            columns = map(
                Column.of,
                found[0].__struct_encode_fields__,
                map(list, zip(*map(msgspec.structs.astuple, found))),
            )
            batch = Batch(spans, rows, [own for own in columns if not _is_absent(own)])
        else:
            batch = Batch(spans, rows, [], found)
            refused = _bad_rows(found) if isinstance(first, Deferred) else {}
        batch.refused = self.refused
        return batch.without(refused)

    def _shaped(self, batch: Batch, first: Piece) -> Iterator[Batch]:
        reader, handler = first.reader, first.reader.handler
        if handler.flatten:
            batch = _with_records(batch, list(map(flattened, batch.records())))
        for own in batch.tabulated() if reader.converts else [batch]:
            own = self._cleaned(own, reader)
            own = self._checked(own, reader) if reader.schema else own
            own = _with_chosen_fields(own, reader) if reader.chooses_fields else own
            names = self._spellings(own) if reader.has_header and own.rows else {}
            if not (names or reader.converts or self._shape.needs_columns):
                yield own
                continue
            for table in own.tabulated() if own.rows else ():
                table.columns = [
                    column._replace(field=names.get(column.field, column.field)) for column in table.columns
                ]
                has_semicolons = reader.has_header and bool(first.context) and first.context[0][0] == ";"
                yield self._typed(table, reader, has_semicolons)

    def _cleaned(self, batch: Batch, reader: Reader) -> Batch:
        if reader.derive and batch.rows:
            batch = reader.derive(batch, zone_named(self._shape.timezone), self._now)
        if nulls := reader.handler.null_values:
            batch.columns = [without_texts(column, nulls) for column in batch.columns]
        return batch

    def _checked(self, batch: Batch, reader: Reader) -> Batch:
        """A schema knows JSON's types only, so dates and decimals are still text for it."""
        assert reader.schema
        batch = self._declared(batch, reader, _BASIC_TYPES)
        records = batch.records()
        records = msgspec.to_builtins(records) if reader.is_binary else records
        items = list(map(reader.schema.check, records))
        return _with_records(batch, items).without(_bad_rows(items))

    def _spellings(self, batch: Batch) -> dict[str, str]:
        """For a header's cells that earlier files have spelled in another case, or with other spaces."""
        fields = (
            [column.field for column in batch.columns] if batch.content is None else list(batch.records()[0])
        )
        folds, names = list(map(folded, fields)), dict[str, str]()
        twins = {fold for fold in folds if folds.count(fold) > 1} if len(set(folds)) < len(folds) else ()
        for field, fold in zip(fields, folds):
            known = self._decisions.get(("name", fold))
            if fold in twins or self._decisions.get(("kind", field)):
                self._decisions.settle(("name", fold), known or field)
                continue
            self._decisions.settle(("name", fold), name := known or field)
            names |= {field: name} if name != field else {}
        return names

    def _declared(self, batch: Batch, reader: Reader, only: tuple[str, ...] | None = None) -> Batch:
        handler, zone, refused = reader.handler, self._shape.timezone, dict[int, str]()
        types = {field: own for field, own in handler.types if own != "auto" and (not only or own in only)}
        for at, column in enumerate(batch.columns):
            if column.field in types:
                declared = Declared(types[column.field], handler.decimal, zone_named(zone), zone is not None)
                kind = self._decisions.get(("kind", column.field))
                batch.columns[at], own = declared.apply(self._natively(column), kind)
                refused = own | refused
        return batch.without(refused)

    def _natively(self, column: Column) -> Column:
        """Native code converts text faster, even if that has to be copied for it."""
        if not self._shape.native or column.kind != "string" or column.is_native or len(column.values) < 1000:
            return column
        from dirscand.records import arrow

        return arrow.as_native(column)

    def _typed(self, batch: Batch, reader: Reader, has_semicolons: bool) -> Batch:
        shape, types = self._shape, dict(reader.handler.types)
        if shape.path_fields:
            batch.columns = origins.with_path_fields(batch, shape.path_fields, native=shape.native)
        batch = self._declared(batch, reader)
        if (types or shape.keeps_types) and batch.rows:
            fitting = Fitting(batch, self._decisions, Auto(batch, reader.handler.decimal, has_semicolons))
            columns = []
            for column in batch.columns:
                is_checked = reader.schema and reader.schema.types(column.field)
                wanted = types.get(column.field) or (None if is_checked else types.get(None))
                is_surplus = shape.caps_fields and not self._decisions.has_room_for(("kind", column.field))
                if is_surplus and column.field not in types:
                    fitting.rescue(column)
                    continue
                if wanted == "auto":
                    is_text = self._decisions.get(("kind", column.field)) in ("string", "text")
                    column = fitting.fitted(column if is_text else self._natively(column), is_auto=True)
                elif wanted:
                    column = fitting.declared(column)
                elif shape.keeps_types:
                    # A CSV file has only text, which may spell what a workbook or JSON has put in its column.
                    kind = self._decisions.get(("kind", column.field))
                    is_typed = kind not in (None, "null", "string", "text", "json")
                    column = fitting.fitted(column, is_auto=reader.has_header and is_typed)
                columns.append(column)
            batch.columns, batch.added = columns, list(filter(None, [fitting.rescued()]))
            batch = batch.without(fitting.refused)
        if shape.file_columns and batch.rows:
            batch.added = (
                origins.file_columns(batch, shape.file_columns, self._now, native=shape.native) + batch.added
            )
        return batch


def _is_absent(column: Column) -> bool:
    """From all rows. Their class has the fields of other files too."""
    return column.kind == "null" and column.has_absent and None not in column.values


def _bad_rows(items: list[Any]) -> dict[int, str]:
    return (
        {row: item.reason for row, item in enumerate(items) if type(item) is Bad}
        if Bad in map(type, items)
        else {}
    )


def _with_records(batch: Batch, records: list[Any]) -> Batch:
    other = Batch(batch.spans, batch.rows, [], records)
    other.refused = batch.refused
    return other


def _with_chosen_fields(batch: Batch, reader: Reader) -> Batch:
    names = reader.handler.field_names
    if batch.content is not None or reader.needs_dicts:
        value = value_at if reader.needs_dicts else dict.get
        return _with_records(
            batch, [{name: value(record, name) for name in names} for record in batch.records()]
        )
    own = {
        c.field: c._replace(values=c.filled(), has_absent=False) if c.has_absent else c for c in batch.columns
    }
    batch.columns = [
        own.get(name) or Column(name, "null", [None] * batch.rows) for name in dict.fromkeys(names)
    ]
    return batch
