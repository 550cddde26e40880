"""PostgreSQL as a destination."""

import re
from collections.abc import Sequence
from typing import ClassVar
from urllib.parse import unquote

from dirscand.config.consumer import Destination
from dirscand.errors import ConfigError, DestinationError
from dirscand.imports import import_extra
from dirscand.sinks.column_types import ColumnType
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.rows import tab_separated

_DEFINITIONS_LOCK = 0x64697273


class Postgresql(Dialect):
    encode = staticmethod(tab_separated)
    types: ClassVar = {
        **dict.fromkeys(("null", "string", "text", "key"), "text"),
        **dict.fromkeys(("int", "long"), "bigint"),
        **{"bool": "boolean", "float": "double precision", "json": "jsonb"},
        **{"date": "date", "timestamp": "timestamp", "instant": "timestamptz"},
    }
    reserved_columns = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
    overriding = " overriding system value"
    max_texts = 300

    def __init__(self, destination: Destination, table: str) -> None:
        self._driver = psycopg = import_extra("psycopg", "postgresql")
        self.errors = psycopg.Error
        try:
            self.connection = psycopg.connect(
                destination.target, autocommit=True, client_encoding="utf8", prepare_threshold=None
            )
        except psycopg.ProgrammingError:  # its message would quote the URL
            raise ConfigError(f"to: {destination!r} is not a valid PostgreSQL URL") from None
        except psycopg.Error as error:
            cause = str(error).splitlines()[0]
            for password in re.findall(r"(?://[^:/@]*:|password=)([^@&]+)", destination.target):
                cause = cause.replace(unquote(password), "***")
            raise DestinationError(f"{destination!r}: {cause}") from None
        self.execute("set synchronous_commit = on")
        schema, dot, _ = table.partition(".")
        if dot and not self._uses_default_schema(schema):
            self.schema = schema + dot

    def _uses_default_schema(self, schema: str) -> bool:
        """Bookkeeping goes into the table's own schema, unless release 0.1 has begun it elsewhere."""
        query = (
            "select to_regclass(\0) is null and has_table_privilege(oid, 'insert')"
            " and has_schema_privilege(relnamespace, 'create') from pg_class where oid = to_regclass(\0)"
        )
        return self.execute(
            query, [self.quote_table(f"{schema}._dirscand_batches"), "_dirscand_batches"]
        ) == [(True,)]

    def begin_batch(self, table: str) -> None:
        """A deferred constraint would else refuse the whole batch, at its commit."""
        super().begin_batch(table)
        self.execute("set constraints all immediate")

    def types_in(self, table: str) -> list[ColumnType]:
        found = self.execute(
            "select attname, format_type(atttypid, atttypmod), atthasdef, attidentity <> '',"
            " attgenerated <> '', pg_get_expr(adbin, adrelid) like 'nextval(%'"
            " from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)"
            " where attrelid = to_regclass(\0) and attnum > 0 and not attisdropped",
            [self.quote_table(table)],
        )
        return [
            ColumnType(
                name,
                own,
                "default" if has_default or is_identity else None,
                is_generated,
                bool(is_identity or counts),
            )
            for name, own, has_default, is_identity, is_generated, counts in found
        ]

    def fixed_columns(self, table: str) -> set[str]:
        query = (
            "select attname from pg_depend join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid)"
            " where refobjid = to_regclass(\0) and classid in ('pg_rewrite'::regclass, 'pg_policy'::regclass)"
        )
        return {name for (name,) in self.execute(query, [self.quote_table(table)])}

    def quote_table(self, name: str) -> str:
        return ".".join(map(self.quote, name.split(".", 1)))

    def columns(self, table: str) -> list[str]:
        query = (
            "select attname from pg_attribute where attrelid = to_regclass(\0) and attnum > 0"
            " and not attisdropped order by attnum"
        )
        return [name for (name,) in self.execute(query, [self.quote_table(table)])]

    def indexes(self, table: str) -> list[tuple[list[str], bool]]:
        return self.execute(
            "select array(select attname::text from pg_attribute where attrelid = indrelid"
            " and attnum = any(indkey)),"
            " indisunique from pg_index where indrelid = to_regclass(\0) and indpred is null",
            [self.quote_table(table)],
        )

    def widen(self, table: str, column: str, new_type: str) -> None:
        name = self.quote(column)
        self.execute(
            f"alter table {self.quote_table(table)} alter {name} type {new_type} using {name}::{new_type}"
        )

    def lock_definitions(self) -> None:
        super().lock_definitions()
        self.execute(f"select pg_advisory_xact_lock({_DEFINITIONS_LOCK})")

    def load(self, table: str, columns: Sequence[str], data: bytes) -> bool:
        statement = f"copy {self.quote_table(table)} ({', '.join(map(self.quote, columns))}) from stdin"
        try:
            with self.connection.cursor().copy(statement) as copy:
                copy.write(data)
        except (self._driver.errors.FeatureNotSupported, self._driver.errors.WrongObjectType):
            return False  # under row-level security, or into a view
        return True

    def refusal(self, error: Exception) -> str | None:
        state = getattr(error, "sqlstate", None) or ""
        # Too large; from a trigger or a view's check; against a policy.
        is_of_row = (
            state == "54000"
            or state.startswith(("P0", "44", "45"))
            or "row-level security policy" in str(error)
        )
        if not (is_of_row or isinstance(error, self._driver.DataError | self._driver.IntegrityError)):
            return None
        return str(error).splitlines()[0].partition(': "')[0]  # the value follows the colon
