"""MariaDB and MySQL as a destination."""

import re
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from dirscand.config.consumer import Destination
from dirscand.errors import DestinationError, DirscandError, reason
from dirscand.imports import import_extra
from dirscand.sinks.column_types import ColumnType
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.mysql_options import connection_options
from dirscand.sinks.rows import tab_separated

_LOCAL_FILES_OFF = (1148, 3948, 4166)
_ROW_ERRORS = (1265, 1292, 1364, 1366, 1367, 1411, 1644, 3819, 4025)  # beyond the driver's own classes


class Mysql(Dialect):
    encode = staticmethod(partial(tab_separated, is_for_mysql=True))
    types: ClassVar = {
        **dict.fromkeys(("null", "string", "text", "json"), "longtext"),
        **dict.fromkeys(("int", "long"), "bigint"),
        **{"bool": "boolean", "float": "double", "key": "varchar(255)"},
        **{"date": "date", "timestamp": "datetime(6)", "instant": "datetime(6)"},
    }
    only_defaults = "() values ()"
    upserts_by_any_index = True
    max_columns = 190  # more text columns can overflow an InnoDB row

    def __init__(self, destination: Destination) -> None:
        self._driver = pymysql = import_extra("pymysql", "mysql")
        self.errors = pymysql.MySQLError
        options = connection_options(destination)
        connect = import_extra("dirscand.sinks.mysql_connection", "mysql").Connection
        try:
            self.connection = connect(**options, autocommit=True, charset="utf8mb4", local_infile=True)
            self.execute("set sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'")
        except (
            Exception
        ) as error:  # the driver has no one class for what a server can do wrong in a handshake
            raise DestinationError(
                f"{destination.label}: {error.args[-1] if error.args else reason(error)}"
            ) from None
        # Exact comparison, so that keys which differ in case or trailing space stay apart.
        mariadb = "MariaDB" in self.connection.get_server_info()
        self._collation = f"utf8mb4_{'nopad' if mariadb else '0900'}_bin"
        self.table_options = f" engine = InnoDB collate = {self._collation}"
        # A statement takes more room than its values, and a row is also stored as JSON.
        self.max_row_bytes = self.execute("select @@max_allowed_packet")[0][0] * 9 // 20
        self._bulk = True

    def type_of(self, kind: str) -> str:
        """A column that is added to the user's table would else compare as that does."""
        own = super().type_of(kind)
        return f"{own} collate {self._collation}" if own.startswith(("longtext", "varchar")) else own

    def types_in(self, table: str) -> list[ColumnType]:
        found = self.execute(
            "select column_name, column_type, column_default, extra, collation_name, datetime_precision"
            " from information_schema.columns where table_schema = database() and table_name = \0",
            [table],
        )
        # A TIMESTAMP is taken to be in the session's zone, and so is the default of a DATETIME.
        has_local_default = any(
            own.startswith("datetime") and "current" in str(default).lower() for _, own, default, *_ in found
        )
        if any(own.startswith("timestamp") for _, own, *_ in found) and not has_local_default:
            self.execute("set time_zone = '+00:00'")
        return [
            ColumnType(
                name,
                own + "(0)" * (digits == 0),
                "default" if default not in (None, "NULL") or "auto_increment" in extra else None,
                is_generated=bool(re.search("VIRTUAL|STORED|PERSISTENT", extra)),
                is_serial="auto_increment" in extra,
                ignores_case=(collation or "").endswith("_ci"),
            )
            for name, own, default, extra, collation, digits in found
        ]

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def columns(self, table: str) -> list[str]:
        rows = self.execute(
            "select column_name, (select transactions from information_schema.engines where engine ="
            " (select engine from information_schema.tables where table_schema = database()"
            " and table_name = \0))"
            " from information_schema.columns where table_schema = database() and table_name = \0"
            " order by ordinal_position",
            [table, table],
        )
        if rows and rows[0][1] == "NO":
            raise DirscandError(
                f"table {table} has no transactions, so a crash could repeat rows",
                f"run: alter table {self.quote(table)} engine = InnoDB",
            )
        return [name for name, _ in rows]

    def indexes(self, table: str) -> list[tuple[list[str], bool]]:
        found: dict[str, tuple[list[str], bool]] = {}
        for _, repeats, name, _, column, *_ in self.execute(f"show index from {self.quote(table)}"):
            found.setdefault(name, ([], not repeats))[0].append(column)
        return list(found.values())

    def widen(self, table: str, column: str, new_type: str) -> None:
        self.execute(f"alter table {self.quote(table)} modify {self.quote(column)} {new_type}")

    def lock_definitions(self) -> None:
        self.execute("select get_lock('dirscand', 86400)")

    def unlock_definitions(self) -> None:
        self.execute("select release_lock('dirscand')")

    def load(self, table: str, columns: Sequence[str], data: bytes) -> bool:
        if not self._bulk:
            return False
        cursor = self.connection.cursor()
        self.connection.offered = data
        try:
            cursor.execute(
                f"load data local infile 'batch' into table {self.quote(table)}"
                f" character set utf8mb4 ({', '.join(map(self.quote, columns))})"
            )
        except self.errors as error:
            if error.args[0] not in _LOCAL_FILES_OFF:
                raise
            self._bulk = False
        finally:
            self.connection.offered = None
        # LOCAL turns errors into warnings, and skips or cuts the rows.
        return self._bulk and not cursor.warning_count

    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        changes = ", ".join(f"{name} = values({name})" for name in map(self.quote, others or key))
        return f" on duplicate key update {changes}"

    def refusal(self, error: Exception) -> str | None:
        about_row = isinstance(error, self._driver.DataError | self._driver.IntegrityError)
        if not (about_row or (error.args and error.args[0] in _ROW_ERRORS)):
            return None
        return re.sub(
            r"(value:|entry) '.*' for| at row \d+",
            lambda m: f"{m[1]} for" if m[1] else "",
            error.args[-1],
            flags=re.S,
        )
