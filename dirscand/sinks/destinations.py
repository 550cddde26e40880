"""Open a consumer's destination. Each driver is loaded only when it is used."""

import sys

from dirscand.config.consumer import Consumer
from dirscand.sinks.base import Sink, StreamSink


def open_sink(consumer: Consumer) -> Sink:
    to = consumer.to
    if to.kind == "stdout":
        return StreamSink(sys.stdout.buffer)
    if to.kind == "jsonl":
        from dirscand.sinks.folder import FolderSink

        return FolderSink(consumer)
    if to.kind == "parquet":
        from dirscand.sinks.parquet import ParquetSink

        return ParquetSink(consumer)
    from dirscand.sinks.sql import SqlSink

    if to.kind == "postgresql":
        from dirscand.sinks.postgresql import Postgresql

        return SqlSink(Postgresql(to), consumer)
    if to.kind == "mysql":
        from dirscand.sinks.mysql import Mysql

        return SqlSink(Mysql(to), consumer)
    from dirscand.sinks.sqlite import Sqlite

    return SqlSink(Sqlite(to.target), consumer)
