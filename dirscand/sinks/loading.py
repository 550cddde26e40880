"""Make batches into rows for one table: `columns`, `constants`, its types and defaults, and keys.

This runs on workers.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from dirscand.dating.zones import zone_named
from dirscand.readers.nested import value_at
from dirscand.records import spellings
from dirscand.records.batch import Batch, Span
from dirscand.records.column import Column
from dirscand.records.fitting import RESCUED
from dirscand.records.kinds import ABSENT
from dirscand.sinks.column_types import ColumnType, Conversion


class Rows(NamedTuple):
    kinds: dict[str, str]  # by field
    added: dict[str, str]  # the same for our own columns, which follow the fields
    data: Any  # as the database's encoder made it
    spans: list[Span]
    keys: list[str]  # with `key`: a hash of each row's
    ranks: list[str]  # and its value of `newest_by`, as text that sorts


def same_name(name: str) -> str:
    """Names that some database or other takes for the same."""
    return "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)).casefold()


def key_hashes(columns: list[Column], types: Mapping[str, ColumnType]) -> list[str]:
    """Equal where the table takes keys for equal. A float's 1.0 is the 1 that its column once had."""
    parts = []
    for column in columns:
        texts = [text or "" for text in column.texts()]
        if column.kind == "float":
            texts = [text.removesuffix(".0") for text in texts]
        if (own := types.get(column.field)) and own.ignores_case:
            texts = [same_name(text).rstrip(" ") for text in texts]
        parts.append(texts)
    return [xxh3_128_hexdigest("\0".join(key).encode()) for key in zip(*parts)]


def rank_of(value: Any) -> str:
    """Hex digits, which sort alike in every collation. "9" comes before "10", and times compare in UTC."""
    if value is None or value == "":
        return "0"
    with suppress(ValueError):
        scaled = int(
            max(Decimal(-(10**30)), min(spellings.exact_number(value, ""), Decimal(10**30))).scaleb(12)
        )
        return f"1{scaled + 2**143:036x}"
    with suppress(ValueError):
        return "2" + "".join(
            filter(
                str.isdigit,
                spellings.any_time(value, None).replace(tzinfo=None).isoformat("T", "microseconds"),
            )
        )
    return "3" + str(value).encode()[:100].hex().ljust(200, "0")


class Loading(NamedTuple):
    encode: Callable[[list[Column]], Any]
    columns: dict[str, str]  # from column to field
    constants: dict[str, Any]
    theirs: dict[str, ColumnType]  # the columns that the user has made, by name
    known: frozenset[str] | None  # the fields that have a column of ours, if new ones are ignored
    file_columns: tuple[str, ...]  # those that go into the table under their own names
    takes_rescued: bool
    key: tuple[str, ...]
    newest_by: str | None
    mark: str
    timezone: str | None

    def __call__(self, batch: Batch) -> list[Rows]:
        if not self.takes_rescued:
            _put_rescued_back(batch)
        sources = self._map(batch)
        batch = batch.without(self._convert(batch, sources))
        own = {column.field: column for column in batch.columns}
        if keyless := self.key and batch.rows and _rows_without(self.key, own, batch.rows):
            batch = batch.without(dict.fromkeys(keyless, f"no value for the key ({', '.join(self.key)})"))
        return list(map(self._rows, self._by_defaults(batch))) if batch.rows else []

    def _map(self, batch: Batch) -> dict[str, str]:
        """Give the batch's columns the table's names. Returns the field that each came from."""
        fields = {column.field: column for column in (*batch.columns, *batch.added)}
        named = {
            name: found._replace(field=name)
            for name, field in self.columns.items()
            if (found := _at(fields, field))
        }
        named |= {name: Column.of(name, [value] * batch.rows) for name, value in self.constants.items()}
        used = {part for field in self.columns.values() for part in (field, field.partition(".")[0])}
        named = {c.field: c for c in batch.columns if c.field not in used} | named
        newest = _at(fields, self.newest_by or "") or named.get(self.newest_by or "")

        spelled = {same_name(name): name for name in self.theirs if name not in named}
        sources, columns = {}, []
        for field, column in named.items():
            name = field if field in self.theirs or not spelled else spelled.pop(same_name(field), field)
            is_new = name not in self.theirs and field not in {*self.columns, *self.constants}
            if not (
                self.theirs[name].is_generated
                if name in self.theirs
                else is_new and self.known is not None and field not in self.known
            ):
                sources[name] = self.columns.get(field, field)
                columns.append(column._replace(field=name))
        batch.columns = columns
        batch.added = [column for column in batch.added if column.field in (*self.file_columns, RESCUED)]
        batch.added += [newest._replace(field="")] if newest and self.key else []
        return sources

    def _convert(self, batch: Batch, sources: dict[str, str]) -> dict[int, str]:
        refused: dict[int, str] = {}
        zone = zone_named(self.timezone) if self.timezone else None
        for at, column in enumerate(batch.columns):
            if to := self.theirs.get(column.field):
                batch.columns[at], own = Conversion(to, self.mark, zone).apply(column, sources[column.field])
                refused = own | refused
        return refused

    def _by_defaults(self, batch: Batch) -> Iterator[Batch]:
        """A column gets its default only where the statement does not name it."""
        gappy = [
            c
            for c in batch.columns
            if c.has_absent and c.field in self.theirs and self.theirs[c.field].default
        ]
        if not gappy:
            yield batch
            return
        groups: dict[tuple[bool, ...], list[int]] = defaultdict(list)
        for row, gaps in enumerate(zip(*([value is ABSENT for value in column.values] for column in gappy))):
            groups[gaps].append(row)
        for gaps, rows in groups.items():
            part, absent = batch.take(rows), {column.field for column, gap in zip(gappy, gaps) if gap}
            part.columns = [column for column in part.columns if column.field not in absent]
            yield part

    def _rows(self, batch: Batch) -> Rows:
        added = [column for column in batch.added if column.field]
        own, keys, ranks = {column.field: column for column in batch.columns}, [], []
        if self.key:
            keys = key_hashes([own[name] for name in self.key], self.theirs)
            ranks = ["0"] * batch.rows
            for values, spread in (column.distinct() for column in batch.added if not column.field):
                ranks = [rank or "0" for rank in spread("", list(map(rank_of, values))).filled()]
        kinds, ours = ({column.field: column.kind for column in part} for part in (batch.columns, added))
        data = self.encode(batch.columns + added) if kinds or ours else b""
        return Rows(kinds, ours, data, batch.spans, keys, ranks)


def _at(fields: dict[str, Column], path: str) -> Column | None:
    """A field, or one inside it, such as "who.type"."""
    outer, dot, inner = path.partition(".")
    if path in fields or not (dot and outer in fields):
        return fields.get(path)
    return Column.of(
        path, [value_at(own, inner) if type(own) is dict else ABSENT for own in fields[outer].listed()]
    )


def _rows_without(key: tuple[str, ...], columns: dict[str, Column], rows: int) -> list[int]:
    if not columns.keys() >= set(key):
        return list(range(rows))
    return [
        row
        for name in key
        if columns[name].has_nulls
        for row, value in enumerate(columns[name].filled())
        if value is None
    ]


def _put_rescued_back(batch: Batch) -> None:
    """The table's own types decide what fits."""
    for rescued in [column for column in batch.added if column.field == RESCUED]:
        batch.added.remove(rescued)
        found = [(row, fields) for row, fields in enumerate(rescued.values) if fields is not ABSENT]
        for at, column in enumerate(batch.columns):
            if own := {row: fields[column.field] for row, fields in found if column.field in fields}:
                batch.columns[at] = Column.of(
                    column.field, [own.get(*pair) for pair in enumerate(column.listed())]
                )
