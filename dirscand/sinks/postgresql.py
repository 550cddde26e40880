"""PostgreSQL as a destination."""

import re
from collections.abc import Sequence
from typing import ClassVar
from urllib.parse import unquote

from dirscand.config.consumer import Destination
from dirscand.errors import ConfigError, DestinationError
from dirscand.imports import import_extra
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

    def __init__(self, destination: Destination) -> None:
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
        with self.connection.cursor().copy(statement) as copy:
            copy.write(data)
        return True

    def refusal(self, error: Exception) -> str | None:
        too_large = getattr(error, "sqlstate", None) == "54000"
        if not (too_large or isinstance(error, self._driver.DataError | self._driver.IntegrityError)):
            return None
        return str(error).splitlines()[0].partition(': "')[0]  # the value follows the colon
