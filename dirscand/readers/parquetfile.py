"""Parquet files, a few thousand rows at a time."""

import base64
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import IO, Any

import pyarrow as pa
from pyarrow import parquet

from dirscand.readers.records import Columns, Deferred, Parsed, Unreadable, column_names
from dirscand.records import arrow
from dirscand.records.column import JSON, Column

_CHUNK_BYTES = 2 * 2**20
MAX_ROW_BYTES = 32 * 2**20  # on average, in a row group
_MAX_RATIO, _ALWAYS_ALLOWED = 10_000, 10**9  # values for each byte of the file; and in all
_PLAIN = {pa.bool_(): "bool", pa.null(): "null", pa.date32(): "date"}


def _plain(value: Any) -> Any:
    """A nested or unusual value as JSON has it."""
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return list(map(_plain, value))
    if type(value) is bytes:
        return base64.b64encode(value).decode()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is Decimal:
        return f"{value:f}"
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _with_leaves(own: Any, change: Callable[[Any], Any]) -> Any:
    """A nested type, with `change` applied to each plain type in it."""
    types = pa.types
    if types.is_struct(own):
        return pa.struct([field.with_type(_with_leaves(field.type, change)) for field in own])
    if types.is_map(own):
        return pa.map_(_with_leaves(own.key_type, change), _with_leaves(own.item_type, change))
    if types.is_list(own) or types.is_large_list(own) or types.is_fixed_size_list(own):
        inner = _with_leaves(own.value_type, change)
        return own if inner == own.value_type else pa.large_list(inner)
    return change(own)


def _as_python_takes_them(values: Any) -> Any:
    """With nanoseconds cut, and with a float32's 0.1 as 0.1, at any depth."""

    def changed(own: Any, for_floats: Any) -> Any:
        if pa.types.is_timestamp(own) and own.unit == "ns":
            return pa.timestamp("us", own.tz)
        coarser = {pa.duration("ns"): pa.duration("us"), pa.time64("ns"): pa.time64("us")}
        return for_floats if own == pa.float32() else coarser.get(own, own)

    steps = [
        _with_leaves(values.type, partial(changed, for_floats=own)) for own in (pa.string(), pa.float64())
    ]
    for step in steps:
        values = values if step == values.type else values.cast(step, safe=False)
    return values


def _in_range(times: Any) -> Any:
    """Raises OverflowError for a year that no destination has."""
    arrow.compute().min_max(times).as_py()
    return times


def from_arrow(field: str, values: Any) -> Column:
    own, types = values.type, pa.types
    try:
        if types.is_dictionary(own):
            return from_arrow(field, values.dictionary_decode())
        if own in _PLAIN:
            return Column(field, _PLAIN[own], _in_range(values) if types.is_date(own) else values)
        if types.is_integer(own):
            return arrow.integer_column(field, values.cast(pa.int64()))
        if types.is_floating(own):  # by way of its text, so that a float32's 0.1 stays 0.1
            return Column(
                field,
                "float",
                values
                if own == pa.float64()
                else values.cast(pa.float32()).cast(pa.string()).cast(pa.float64()),
            )
        if types.is_string(own) or types.is_large_string(own) or types.is_string_view(own):
            values.validate(full=True)
            return Column(field, "string", values.cast(pa.string()))
        if types.is_decimal(own) and 0 <= own.scale <= own.precision <= 38:
            kind = f"decimal({own.precision},{own.scale})"
            return Column(field, kind, values.cast(arrow.type_of(kind)))
        if types.is_timestamp(own):
            kind = "instant" if own.tz else "timestamp"
            values = values.cast(arrow.type_of(kind), safe=False)  # nanoseconds are cut
            return Column(field, kind, _in_range(values))
    except pa.ArrowInvalid:
        if not types.is_integer(own):
            raise
    if types.is_time(own):
        return Column(field, "string", values.cast(pa.string()))
    return Column.of(field, _plain(_as_python_takes_them(values).to_pylist(maps_as_pydicts="lossy")))


class ParquetRows(Deferred):
    __slots__ = ("_columns", "_count", "kin")

    def __init__(self, columns: list[Column], count: int) -> None:
        self._columns, self._count, self.kin = columns, count, object()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, part: slice) -> "ParquetRows":
        start, end, _ = part.indices(self._count)
        return ParquetRows([column.part(start, end) for column in self._columns], max(0, end - start))

    def joined(self, all_parts: list["ParquetRows"]) -> Columns:
        return Columns(list(self._columns), {})

    def canonical(self) -> bytes:
        """The same bytes however the rows are grouped. Rows that were delivered are known again by them."""
        texts = [
            arrow.texts(own)
            if own.is_native
            else pa.array([JSON.encode(value) for value in own.values], pa.string())
            for own in self._columns
        ]
        options = {"null_handling": "replace", "null_replacement": "\1"}
        return arrow.joined_bytes(arrow.compute().binary_join_element_wise(*texts, "", "\0", **options))


def read_parquet(file: IO[bytes], wanted: list[str]) -> Iterator[Parsed]:
    try:
        size = file.seek(0, 2)
        source = parquet.ParquetFile(
            file,
            buffer_size=2**20,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # Spark's times; as nanoseconds, the year 9999 would wrap round
        )
        facts, names = source.metadata, column_names(source.schema_arrow.names, wanted)
        if facts.num_rows * facts.num_columns > max(_ALWAYS_ALLOWED, _MAX_RATIO * size):
            raise Unreadable(f"it unpacks to more than {_MAX_RATIO:,} values for each of its bytes")
        for number in range(facts.num_row_groups if names else 0):
            group = facts.row_group(number)
            if group.total_byte_size > MAX_ROW_BYTES * max(1, group.num_rows):
                raise Unreadable(f"its rows are larger than {MAX_ROW_BYTES // 2**20} MiB")
            yield from _chunks(source, number, names)
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        raise Unreadable(
            f"not readable as Parquet: {str(error).splitlines()[0]}", may_be_unfinished=True
        ) from None


def _chunks(source: Any, group: int, names: list[str]) -> Iterator[Parsed]:
    # The stated sizes do not show what a dictionary unpacks to, but the first rows do.
    first = next(source.iter_batches(16, [group], use_threads=False), None)
    row_bytes = max(first.nbytes // len(first), 8 * len(names)) if first else 1
    for rows in source.iter_batches(
        max(1, min(2**15, _CHUNK_BYTES // row_bytes)), [group], use_threads=False
    ):
        yield Parsed(ParquetRows(list(map(from_arrow, names, rows.columns)), len(rows)), [0] * len(rows))
