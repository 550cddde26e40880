"""A PyMySQL connection that can send a batch by LOAD DATA LOCAL, and can send nothing else.

In that protocol the server names a file, at any time, and the stock client opens it. This one opens none.
It is the only user of PyMySQL's internals.
"""

from typing import Any

from pymysql import connections, err

_PACKET = 2**19


class _Result(connections.MySQLResult):
    connection: Any

    def _read_load_local_packet(self, _: object) -> None:
        connection = self.connection
        data, connection.offered = connection.offered, None
        if data is None:
            connection._force_close()
            raise err.OperationalError(2068, "the server asked for a local file, unasked")
        for at in range(0, len(data), _PACKET):
            connection.write_packet(data[at : at + _PACKET])
        connection.write_packet(b"")
        self._read_ok_packet(connection._read_packet())  # type: ignore[attr-defined]


class Connection(connections.Connection):
    offered: bytes | None = None  # what the next statement may take as its file

    def _read_query_result(self, unbuffered: bool = False) -> Any:
        self._result = None
        result = _Result(self)
        result.read()
        self._result = result
        if result.server_status is not None:
            self.server_status = result.server_status
        return result.affected_rows
