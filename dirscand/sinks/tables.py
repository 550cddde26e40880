"""Keep a table's columns in step with the records' fields. A user's table is not altered unasked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from zlib import crc32

from dirscand.config.consumer import Consumer
from dirscand.errors import ConfigError, DirscandError
from dirscand.records.fitting import RESCUED
from dirscand.records.kinds import wider
from dirscand.records.origins import FILE_COLUMNS, ORIGIN_COLUMNS
from dirscand.sinks import bookkeeping
from dirscand.sinks.bookkeeping import FIELDS
from dirscand.sinks.column_types import ColumnType
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.loading import Loading, same_name

_THEIRS = "theirs"  # in place of a kind: the user made this column, and records have filled it
_RESERVED = (*FILE_COLUMNS, RESCUED)


class Table:
    def __init__(self, db: Dialect, consumer: Consumer) -> None:
        self.name, self._db, self._consumer = consumer.table, db, consumer
        self._quoted = db.quote_table(self.name)
        self._indexed: set[tuple[str, ...]] = set()
        self._read()

    def _read(self) -> None:
        db = self._db
        self.columns = db.columns(self.name)
        query = f"select field, column_name, kind from {db.ours(FIELDS)} where table_name = \0"
        rows = db.execute(query, [self.name]) if self.columns and bookkeeping.exists(db, FIELDS) else []
        rows = [row for row in rows if row[1] in self.columns]
        self._made = {field: (column, kind) for field, column, kind in rows if kind != _THEIRS}
        self._filled = {column for _, column, kind in rows if kind == _THEIRS}
        made = {column for column, _ in self._made.values()}
        # We made it, or will, if its first column is one that we chose the type of.
        self.is_ours = (
            not self.columns or self.columns[0] in made or (bool(made) and self.columns[0] in FILE_COLUMNS)
        )
        others = db.types_in(self.name) if set(self.columns) - made - set(_RESERVED) else []
        self._theirs: dict[str, ColumnType] = {
            own.name: own for own in others if own.name not in (*made, *_RESERVED)
        }

    @property
    def file_columns(self) -> tuple[str, ...]:
        """Those that the table has are filled, whether or not they are asked for."""
        wanted = self._consumer.file_columns
        wanted = tuple(ORIGIN_COLUMNS) if wanted is None and not self.columns else wanted or ()
        there = set(self.columns).difference(column for column, _ in self._made.values())
        return tuple(name for name in FILE_COLUMNS if name in there or name in wanted)

    @property
    def key(self) -> tuple[str, ...]:
        """By the names that rows have. The consumer may name a field or a column."""
        names = {field: column for column, field in self._consumer.columns}
        given = [
            name if name in dict(self._consumer.columns) else names.get(name, name)
            for name in self._consumer.key
        ]
        spelled = {same_name(name): name for name in self._theirs}
        return tuple(
            name if name in (*self._theirs, *self._made) else spelled.get(same_name(name), name)
            for name in given
        )

    @property
    def key_columns(self) -> list[str]:
        return [self.column(name) or name for name in self.key]

    @property
    def _new_columns(self) -> str:
        return (self._consumer.new_columns if self.columns else None) or ("add" if self.is_ours else "refuse")

    @property
    def has_decimals(self) -> bool:
        return any(own.category == "decimal" for own in self._theirs.values())

    def loading(self) -> Loading:
        consumer, theirs = self._consumer, set(map(same_name, self._theirs))
        for option, names in (
            ("columns", dict(consumer.columns)),
            ("constants", dict(consumer.constants)),
            ("key", self.key),
        ):
            unknown = [name for name in names if name not in self._made and same_name(name) not in theirs]
            if unknown and self._new_columns != "add":
                raise ConfigError(
                    f"{option}: table {self.name} has no column {unknown[0]}",
                    f"it has {', '.join(self.columns)}",
                )
        marks = {handler.decimal for handler in consumer.source.handlers}
        return Loading(
            *(self._db.encode, dict(consumer.columns), dict(consumer.constants), self._theirs),
            known=frozenset(self._made) if self._new_columns == "ignore" else None,
            file_columns=self.file_columns,
            takes_rescued=self.is_ours,
            key=self.key,
            newest_by=consumer.newest_by,
            mark=marks.pop() if len(marks) == 1 else "",
            timezone=consumer.source.selection.timezone,
        )

    def kinds(self) -> dict[str, str]:
        """By the records' fields. A column that a view uses cannot widen."""
        fixed, fields = self._db.fixed_columns(self.name), dict(self._consumer.columns)
        kinds = dict.fromkeys(self._theirs, "text")
        for name, (column, kind) in self._made.items():
            kinds[name] = {"int": "long", "null": "text"}.get(kind, kind) if column in fixed else kind
        return {name: kind for name, kind in kinds.items() if name not in fields} | {
            fields[name]: kinds[name] for name in fields if name in kinds
        }

    def own_column(self, name: str) -> str:
        """A table from before there was a `_rescued` may have given that name to a field."""
        return f"{name}_" if any(name == column for column, _ in self._made.values()) else name

    @property
    def filled_columns(self) -> list[str]:
        """Those that records have had values for. An upsert leaves the others as they are."""
        ours = [name for name in map(self.own_column, _RESERVED) if name in self.columns]
        return [*(column for column, _ in self._made.values()), *sorted(self._filled), *ours]

    def column(self, field: str) -> str | None:
        return self._made[field][0] if field in self._made else field if field in self._theirs else None

    @contextmanager
    def _changing(self) -> Iterator[None]:
        # Outside the batch's transaction, because MySQL commits at every change of a table.
        self._db.lock_definitions()
        self._read()
        yield
        self._db.unlock_definitions()

    def fit(self, kinds: Mapping[str, str], ours: Mapping[str, str]) -> None:
        """Make or widen columns for these fields, and for ours. Fields beyond the limit get none."""
        if self._new_columns != "add":
            if new := [field for field, kind in kinds.items() if not self.column(field) and kind != "null"]:
                named = ", ".join(new[:10]) + " and others" * (len(new) > 10)
                raise DirscandError(
                    f"table {self.name} has no column for {named}",
                    'name their columns in `columns`, or set new_columns to "ignore" or "add"',
                )
            kinds = {field: kind for field, kind in kinds.items() if self.column(field)}
        lacks_ours = any(self.own_column(name) not in self.columns for name in ours)
        if lacks_ours or any(self._change_for(field, kind) for field, kind in kinds.items()):
            with self._changing():
                self._add_columns(
                    {field: kind for field, kind in kinds.items() if not self.column(field)}, ours
                )
                for field, kind in kinds.items():
                    if self.column(field) and (new_kind := self._change_for(field, kind)):
                        self._widen(field, new_kind)
        if self.key and self.is_ours:
            self.require_index(self.key_columns, unique=True)

    def _change_for(self, field: str, kind: str) -> str | None:
        if field not in self._made:
            return kind if field not in self._theirs else None if field in self._filled else _THEIRS
        old = self._made[field][1]
        return None if old == wider(old, kind) else wider(old, kind)

    def _widen(self, field: str, kind: str) -> None:
        column, old = self._made.get(field, (field, kind))
        if self._type(field, kind) != self._type(field, old):
            self._db.widen(self.name, column, self._type(field, kind))
        self._remember(field, column, kind)

    def _type(self, field: str, kind: str) -> str:
        return self._db.type_of(
            "key" if field in self.key and kind in ("null", "string", "text", "json") else kind
        )

    def _add_columns(self, kinds: Mapping[str, str], ours: Mapping[str, str]) -> None:
        db, types = self._db, {}
        taken = {same_name(name) for name in (*self.columns, *_RESERVED, *db.reserved_columns)}
        room = max(0, db.max_columns - len({*self.columns, *ours, RESCUED}))
        if not self.columns:
            db.execute(f"delete from {db.ours(FIELDS)} where table_name = \0", [self.name])
        for field in [field for field in kinds if "\0" not in field][:room]:
            self._remember(field, name := self._new_name(field, taken), kinds[field])
            types[name] = self._type(field, kinds[field])
        types |= {
            own: db.type_of(kind)
            for name, kind in ours.items()
            if (own := self.own_column(name)) not in self.columns
        }
        if self.columns:
            for name, own in types.items():
                db.add_column(self.name, name, own)
        else:
            definitions = ", ".join(f"{db.quote(name)} {own}" for name, own in types.items())
            db.execute(f"create table {self._quoted} ({definitions}){db.table_options}")
        self.columns = db.columns(self.name)

    def _new_name(self, field: str, taken: set[str]) -> str:
        plain = "".join(c if c.isprintable() and c <= "\uffff" else "_" for c in field)
        stem = plain.encode()[: self._db.max_name_bytes].decode(errors="ignore").strip() or "column"
        name, number = stem, 1
        while same_name(name) in taken:
            number += 1
            name = f"{stem}_{number}"
        taken.add(same_name(name))
        return name

    def _remember(self, field: str, column: str, kind: str) -> None:
        db = self._db
        where = "table_name = \0 and (field = \0 or column_name = \0)"
        db.execute(f"delete from {db.ours(FIELDS)} where {where}", [self.name, field, column])
        db.execute(f"insert into {db.ours(FIELDS)} values (\0, \0, \0, \0)", [self.name, field, column, kind])
        if kind == _THEIRS:
            self._filled.add(column)
        else:
            self._made[field] = column, kind

    def require_index(self, columns: Sequence[str], *, unique: bool) -> None:
        if tuple(columns) in self._indexed:
            return
        with self._changing():
            indexes = self._db.indexes(self.name)
            if not any(set(own) == set(columns) and is_unique >= unique for own, is_unique in indexes):
                name = f"dirscand_{crc32(repr((self.name, columns)).encode()):08x}"
                try:
                    self._db.add_index(self.name, name, columns, unique)
                except self._db.errors as error:
                    if not self._db.refusal(error):
                        raise
                    message = (
                        f"key: table {self.name} already has several rows with the same {', '.join(columns)}"
                    )
                    raise DirscandError(message) from None
        self._indexed.add(tuple(columns))
