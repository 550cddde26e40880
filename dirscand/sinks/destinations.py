"""Open a consumer's destination. Each driver is loaded only when it is used."""

import os
import sys
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from dirscand.config.consumer import Consumer, Destination
from dirscand.errors import DestinationError
from dirscand.sinks.base import Sink, StreamSink
from dirscand.waits import waiting_for

if TYPE_CHECKING:
    from dirscand.sinks.dialect import Dialect


def open_sink(consumer: Consumer) -> Sink:
    to = consumer.to
    if to.kind == "stdout":
        return StreamSink(sys.stdout.buffer, consumer.file_columns)
    if to.kind == "jsonl":
        from dirscand.sinks.folder import FolderSink

        return FolderSink(consumer)
    if to.kind == "parquet":
        from dirscand.sinks.parquet import ParquetSink

        return ParquetSink(consumer)
    from dirscand.sinks.sql import SqlSink

    return SqlSink(partial(_connect, to), consumer)


def _connect(to: Destination) -> "Dialect":
    if to.kind == "postgresql":
        from dirscand.sinks.postgresql import Postgresql

        return Postgresql(to)
    if to.kind == "mysql":
        from dirscand.sinks.mysql import Mysql

        return Mysql(to)
    from dirscand.sinks.sqlite import Sqlite

    return Sqlite(to.target)


def try_destination(consumer: Consumer) -> None:
    """Raise what a run would on opening the destination, and change nothing there."""
    to = consumer.to
    if to.path:
        folder = (
            os.path.dirname(to.path) if to.has_tables else to.path
        )  # SQLite keeps a journal beside its file
        while not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
            raise DestinationError(f"{to.label}: {folder} is not a folder that this user can write to")
        if os.path.exists(to.path) and not os.access(to.path, os.W_OK):
            raise DestinationError(f"{to.label}: this user cannot write to it")
    if to.has_tables and not (to.path and not os.path.exists(to.path)):
        with waiting_for(f"{to.label} to answer"), closing(_connect(to)) as db:
            try:
                if to.kind == "mysql" and db.execute("select database()") == [(None,)]:
                    raise DestinationError(f"{to.label}: the URL names no database")
                if db.columns(consumer.table):
                    db.execute(f"select 1 from {db.quote_table(consumer.table)} limit 0")
            except db.errors as error:
                raise DestinationError(f"{to.label}: {str(error.args[-1]).splitlines()[0]}") from None
