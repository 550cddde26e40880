"""MariaDB and MySQL as a destination."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

from dirscand.config.consumer import Destination
from dirscand.errors import ConfigError, DirscandError, import_extra
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.rows import tab_separated

_URL_OPTIONS = ("unix_socket", "read_default_file", "ssl_ca", "ssl_cert", "ssl_key", "user", "password")
_LOCAL_FILES_OFF = (1148, 3948, 4166)
_ROW_ERRORS = (1265, 1292, 1364, 1366, 1367, 1411, 1644, 3819, 4025)  # beyond the driver's own classes


def _connection_options(destination: Destination) -> dict[str, Any]:
    """The URL, then the client's variables, then its option file."""
    try:
        url = urlsplit(destination.target)
        port = url.port or int(os.environ.get("MYSQL_TCP_PORT", 0))
    except ValueError:
        raise ConfigError(f"to: {destination!r} has no valid port") from None
    extra = dict(parse_qsl(url.query))
    if set(extra) - set(_URL_OPTIONS):
        raise ConfigError(f"to: a MySQL URL's parameters are {', '.join(_URL_OPTIONS)}")
    options = {
        "host": url.hostname or os.environ.get("MYSQL_HOST"),
        "port": port,
        "user": unquote(url.username or ""),
        "password": unquote(url.password or "") or os.environ.get("MYSQL_PWD"),
        "database": unquote(url.path.lstrip("/")),
        "unix_socket": None if url.hostname else os.environ.get("MYSQL_UNIX_PORT"),
        "read_default_file": os.path.expanduser("~/.my.cnf"),
    }
    return {name: value for name, value in (options | extra).items() if value}


class Mysql(Dialect):
    encode = staticmethod(partial(tab_separated, booleans_as_numbers=True))
    types: ClassVar = {
        **dict.fromkeys(("null", "text", "json"), "longtext"),
        **dict.fromkeys(("int", "long"), "bigint"),
        **{"bool": "boolean", "float": "double", "key": "varchar(255)"},
    }
    max_columns = 190  # more text columns can overflow an InnoDB row

    def __init__(self, destination: Destination) -> None:
        self._driver = pymysql = import_extra("pymysql", "mysql")
        self.errors = pymysql.MySQLError
        try:
            self.connection = pymysql.connect(
                **_connection_options(destination), autocommit=True, charset="utf8mb4", local_infile=True
            )
        except pymysql.MySQLError as error:
            raise DirscandError(f"{destination!r}: {error.args[-1]}") from None
        self.execute("set sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'")
        # Exact comparison, so that keys which differ in case or trailing space stay apart.
        mariadb = "MariaDB" in self.connection.get_server_info()
        self.table_options = f" engine = InnoDB collate = utf8mb4_{'nopad' if mariadb else '0900'}_bin"
        self._bulk = True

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
        with open(os.memfd_create("rows"), "wb") as file, self.connection.cursor() as cursor:
            file.write(data)
            file.flush()
            try:
                cursor.execute(
                    f"load data local infile '/proc/self/fd/{file.fileno()}' into table {self.quote(table)}"
                    f" character set utf8mb4 ({', '.join(map(self.quote, columns))})"
                )
            except self.errors as error:
                if error.args[0] not in _LOCAL_FILES_OFF:
                    raise
                self._bulk = False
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
