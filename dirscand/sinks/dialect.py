"""What differs between databases. The logic that they share is in sql.py and tables.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from dirscand.records.column import MAX_COLUMNS, Column
from dirscand.sinks.column_types import ColumnType
from dirscand.sinks.rows import from_tab_separated


class Dialect(ABC):
    """A connection on which each statement commits by itself, unless `begin` came before."""

    connection: Any
    errors: type[Exception]  # all of the driver's
    encode: Callable[[list[Column]], Any]
    types: ClassVar[dict[str, str]]  # for each kind of column; also "key", for text in an index
    takes_arrow = True  # `encode` works on native columns
    placeholder = "%s"
    begin = "begin"
    for_update = " for update"
    table_options = ""
    max_columns = MAX_COLUMNS
    max_name_bytes = 60
    max_texts = MAX_COLUMNS  # that a row has room for, whatever their lengths
    max_row_bytes = 2**62
    reserved_columns: tuple[str, ...] = ()
    schema = ""  # of our bookkeeping, with its dot
    overriding = ""  # lets a record have its own value for an identity column
    only_defaults = "default values"
    upserts_by_any_index = False

    def type_of(self, kind: str) -> str:
        """All databases spell a decimal as we do."""
        return self.types.get(kind, kind)

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def quote_table(self, name: str) -> str:
        return self.quote(name)

    def ours(self, name: str) -> str:
        return self.quote_table(self.schema + name)

    def bind(self, sql: str) -> str:
        """In our statements \\0 stands for a parameter, as it can be part of no name."""
        return (sql.replace("%", "%%") if self.placeholder == "%s" else sql).replace("\0", self.placeholder)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        cursor = self.connection.cursor()
        cursor.execute(self.bind(sql), parameters)
        return list(cursor.fetchall()) if cursor.description else []

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            self.connection.cursor().executemany(self.bind(sql), rows)

    def begin_batch(self, table: str) -> None:
        self.execute(self.begin)

    def deferred_refusal(self) -> str | None:
        """Why the commit would fail, where a constraint cannot be made to say so at once."""
        return None

    def is_in_place(self) -> bool:
        """Whether the database that is open is still the one that its name leads to."""
        return True

    def is_usable(self) -> bool:
        """A server drops connections that idle, and all of them when it restarts."""
        try:
            return bool(self.execute("select 1")) and self.is_in_place()
        except self.errors:
            return False

    def commit(self) -> None:
        self.execute("commit")

    def close(self) -> None:
        with suppress(self.errors):
            self.connection.close()

    @abstractmethod
    def columns(self, table: str) -> list[str]:
        """No columns if there is no such table."""

    @abstractmethod
    def types_in(self, table: str) -> list[ColumnType]: ...

    def fixed_columns(self, table: str) -> set[str]:
        """Those whose type cannot be changed."""
        return set()

    def add_column(self, table: str, name: str, own_type: str) -> None:
        self.execute(f"alter table {self.quote_table(table)} add column {self.quote(name)} {own_type}")

    @abstractmethod
    def indexes(self, table: str) -> list[tuple[list[str], bool]]:
        """Each index's columns, and whether it is unique."""

    def add_index(self, table: str, name: str, columns: Sequence[str], unique: bool) -> None:
        listed = ", ".join(map(self.quote, columns))
        self.execute(
            f"create {'unique ' * unique}index {self.quote(name)} on {self.quote_table(table)} ({listed})"
        )

    @abstractmethod
    def widen(self, table: str, column: str, new_type: str) -> None: ...

    def lock_definitions(self) -> None:
        """Keep other consumers from changing tables until `unlock_definitions`."""
        self.execute(self.begin)

    def unlock_definitions(self) -> None:
        self.commit()

    @abstractmethod
    def load(self, table: str, columns: Sequence[str], data: Any) -> bool:
        """Insert by the bulk path. False: that cannot be relied on here, and must be rolled back."""

    def rows(self, data: Any, width: int) -> list[list[Any]]:
        return from_tab_separated(data)

    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        changes = ", ".join(f"{name} = excluded.{name}" for name in map(self.quote, others or key))
        return f" on conflict ({', '.join(map(self.quote, key))}) do update set {changes}"

    @abstractmethod
    def refusal(self, error: Exception) -> str | None:
        """Why a row was refused, without its values; None if the error is not about a row."""
