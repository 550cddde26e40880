"""Open a consumer's destination. Each driver is loaded only when it is used."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from dirscand.config.consumer import Consumer
from dirscand.errors import DestinationError
from dirscand.sinks.base import Sink, StreamSink
from dirscand.waits import waiting_for

if TYPE_CHECKING:
    from dirscand.sinks.dialect import Dialect
    from dirscand.sinks.manifest import Inspection


def open_sink(consumer: Consumer) -> Sink:
    to = consumer.to
    if to.kind == "stdout":
        return StreamSink(sys.stdout.buffer, consumer.file_columns)
    if to.kind == "jsonl":
        from dirscand.sinks.folder import FolderSink

        return FolderSink(consumer)
    if to.kind == "parquet":
        from dirscand.sinks.folder import FolderSink
        from dirscand.sinks.parquet import ParquetFiles

        return FolderSink(consumer, ParquetFiles)
    from dirscand.sinks.sql import SqlSink

    return SqlSink(partial(_connect, consumer), consumer)


@contextmanager
def inspected(consumer: Consumer) -> "Iterator[Inspection]":
    """For a table or a folder."""
    to = consumer.to
    if not to.has_tables or (to.path and not os.path.exists(to.path)):
        from dirscand.sinks.folder_manifest import FolderInspection

        yield FolderInspection(consumer)  # which finds nothing where there is nothing
        return
    from dirscand.sinks.sql_manifest import SqlInspection

    with waiting_for(f"{to.label} to answer"):
        db = _connect(consumer)
    try:
        yield SqlInspection(db, consumer)
    except db.errors as error:
        raise DestinationError(f"{to.label}: {str(error.args[-1]).splitlines()[0]}") from None
    finally:
        db.close()


def _connect(consumer: Consumer) -> "Dialect":
    to = consumer.to
    if to.kind == "postgresql":
        from dirscand.sinks.postgresql import Postgresql

        return Postgresql(to, consumer.table)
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
        with waiting_for(f"{to.label} to answer"), closing(_connect(consumer)) as db:
            try:
                if to.kind == "mysql" and db.execute("select database()") == [(None,)]:
                    raise DestinationError(f"{to.label}: the URL names no database")
                if db.columns(consumer.table):
                    db.execute(f"select 1 from {db.quote_table(consumer.table)} limit 0")
                    from dirscand.sinks.tables import Table

                    Table(db, consumer).loading()
            except db.errors as error:
                raise DestinationError(f"{to.label}: {str(error.args[-1]).splitlines()[0]}") from None
