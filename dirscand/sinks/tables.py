"""Keep a destination table's columns in step with the records' fields."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from zlib import crc32

from dirscand.errors import DirscandError
from dirscand.records.fitting import RESCUED
from dirscand.records.kinds import wider
from dirscand.records.origins import FILE_COLUMNS, ORIGIN_COLUMNS
from dirscand.sinks.dialect import Dialect

FIELDS_TABLE = "_dirscand_columns"
_THEIRS = "theirs"  # in place of a kind: the user made this column, and its type is left alone


def _folded(name: str) -> str:
    """Names that some database or other takes for the same."""
    return "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)).casefold()


class Table:
    def __init__(self, db: Dialect, name: str, key: Sequence[str]) -> None:
        self.name = name
        self.key = key
        self._db = db
        self._quoted = db.quote_table(name)
        self._indexed: set[tuple[str, ...]] = set()
        self._read()

    def _read(self) -> None:
        self.columns = self._db.columns(self.name)
        rows = self._db.execute(
            f"select field, column_name, kind from {FIELDS_TABLE} where table_name = \0", [self.name]
        )
        self._known: dict[str, tuple[str, str]] = {
            field: (column, kind) for field, column, kind in rows if column in self.columns
        }

    @property
    def is_ours(self) -> bool:
        """Whether we made it, or will: its first column is then one that we chose the type of."""
        made = {column for column, kind in self._known.values() if kind != _THEIRS}
        return not self.columns or self.columns[0] in made or (bool(made) and self.columns[0] in FILE_COLUMNS)

    def file_columns(self, wanted: Sequence[str] | None) -> tuple[str, ...]:
        """Those that the table has are filled, whether or not they are `wanted`."""
        wanted = [*ORIGIN_COLUMNS] if wanted is None and not self.columns else wanted
        there = set(self.columns).difference(self.data_columns)
        return tuple(name for name in FILE_COLUMNS if name in there or name in (wanted or ()))

    def kinds(self) -> dict[str, str]:
        return {field: "text" if kind == _THEIRS else kind for field, (_, kind) in self._known.items()}

    def own_column(self, name: str) -> str:
        """A table from before there was a `_rescued` may have given that name to a field."""
        return f"{name}_" if name in self.data_columns else name

    @property
    def data_columns(self) -> list[str]:
        return [column for column, _ in self._known.values()]

    def column(self, field: str) -> str | None:
        return self._known[field][0] if field in self._known else None

    @contextmanager
    def _changing(self) -> Iterator[None]:
        # Outside the batch's transaction, because MySQL commits at every change of a table.
        self._db.lock_definitions()
        self._read()
        yield
        self._db.unlock_definitions()

    def fit(self, kinds: Mapping[str, str], ours: Mapping[str, str]) -> None:
        """Make or widen columns for these fields, and for ours. Fields beyond the limit get none."""
        kinds = dict.fromkeys(self.key, "null") | dict(kinds)
        lacks_ours = any(self.own_column(name) not in self.columns for name in ours)
        if lacks_ours or any(self._change_for(field, kind) for field, kind in kinds.items()):
            with self._changing():
                self._add_columns(
                    {field: kind for field, kind in kinds.items() if field not in self._known}, ours
                )
                for field, kind in kinds.items():
                    if field in self._known and (new := self._change_for(field, kind)):
                        column, old = self._known[field]
                        if self._type(field, new) != self._type(field, old):
                            self._db.widen(self.name, column, self._type(field, new))
                        self._remember(field, column, new)
        if self.key:
            self.require_index([self._known[field][0] for field in self.key], unique=True)

    def _change_for(self, field: str, kind: str) -> str | None:
        if field not in self._known:
            return kind
        old = self._known[field][1]
        return None if old in (_THEIRS, wider(old, kind)) else wider(old, kind)

    def _type(self, field: str, kind: str) -> str:
        return self._db.type_of(
            "key" if field in self.key and kind in ("null", "string", "text", "json") else kind
        )

    def _add_columns(self, kinds: Mapping[str, str], ours: Mapping[str, str]) -> None:
        db, reserved = self._db, (*FILE_COLUMNS, RESCUED)
        free = [name for name in self.columns if name not in reserved and name not in self.data_columns]
        taken = {_folded(name) for name in (*self.columns, *reserved, *db.reserved_columns)}
        for same in (lambda name: name, _folded):  # exact names first
            for field in kinds:
                match = next((name for name in free if same(name) == same(field)), None)
                if match and field not in self._known:
                    free.remove(match)
                    self._remember(field, match, _THEIRS)
        definitions = []
        room = max(0, db.max_columns - len({*self.columns, *ours, RESCUED}))
        for field in [field for field in kinds if field not in self._known and self._fits(field)][:room]:
            name = self._new_name(field, taken)
            self._remember(field, name, kinds[field])
            definitions.append(f"{db.quote(name)} {self._type(field, kinds[field])}")
        lacking = {
            self.own_column(name): kind
            for name, kind in ours.items()
            if self.own_column(name) not in self.columns
        }
        definitions += [f"{db.quote(name)} {db.type_of(kind)}" for name, kind in lacking.items()]
        if self.columns:
            for definition in definitions:
                db.execute(f"alter table {self._quoted} add column {definition}")
        else:
            db.execute(f"create table {self._quoted} ({', '.join(definitions)}){db.table_options}")
        self.columns = db.columns(self.name)

    @staticmethod
    def _fits(field: str) -> bool:
        return "\0" not in field

    def _new_name(self, field: str, taken: set[str]) -> str:
        plain = "".join(c if c.isprintable() and c <= "\uffff" else "_" for c in field)
        stem = plain.encode()[: self._db.max_name_bytes].decode(errors="ignore").strip() or "column"
        name, number = stem, 1
        while _folded(name) in taken:
            number += 1
            name = f"{stem}_{number}"
        taken.add(_folded(name))
        return name

    def _remember(self, field: str, column: str, kind: str) -> None:
        self._db.execute(
            f"delete from {FIELDS_TABLE} where table_name = \0 and (field = \0 or column_name = \0)",
            [self.name, field, column],
        )
        self._db.execute(
            f"insert into {FIELDS_TABLE} values (\0, \0, \0, \0)", [self.name, field, column, kind]
        )
        self._known[field] = column, kind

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
