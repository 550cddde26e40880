"""Rows that a correction withdraws are kept aside for `retention`, in `_dirscand_withdrawn`."""

from collections.abc import Iterator, Sequence
from typing import Any

from dirscand.records.column import JSON, text_of
from dirscand.sinks.bookkeeping import WITHDRAWN
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.inserting import insert_ours

_PAGE = 20_000


def as_given(value: Any) -> Any:
    """A value from the driver, in a form that JSON holds and the database takes back."""
    if isinstance(value, bytes | memoryview):
        return "\\x" + bytes(value).hex()
    return value if value is None or type(value) in (str, int, float, bool) else text_of(value).strip('"')


def rows_of_stream(
    db: Dialect, table: str, columns: Sequence[str], stream: int
) -> Iterator[list[dict[str, Any]]]:
    """In pages, from a table that has `_stream` and `_record`."""
    own = f"from {db.quote_table(table)} where _stream = \0"
    (last,), listed = db.execute(f"select max(_record) {own}", [stream])[0], ", ".join(map(db.quote, columns))
    for first in range(0, -1 if last is None else last + 1, _PAGE):
        found = db.execute(
            f"select {listed} {own} and _record >= \0 and _record < \0", [stream, first, first + _PAGE]
        )
        yield [dict(zip(columns, map(as_given, row))) for row in found]


def keep_aside(
    db: Dialect, table: str, stream: int, rows: Sequence[tuple[int, dict[str, Any]]], now: float
) -> None:
    texts = [JSON.encode(row).decode() for _, row in rows]
    count = len(texts)
    insert_ours(
        db, WITHDRAWN, [[table] * count, [stream] * count, [n for n, _ in rows], [int(now)] * count, texts]
    )


def expire(db: Dialect, table: str, before: float) -> None:
    where = f"from {db.ours(WITHDRAWN)} where withdrawn_at < \0 and table_name = \0"
    if db.execute(f"select 1 {where} limit 1", [int(before), table]):
        db.execute(f"delete {where}", [int(before), table])
