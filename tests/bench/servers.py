"""A million records into PostgreSQL and MariaDB, against each server's bulk load of the same rows."""

from contextlib import closing

from tests.bench.harness import ours, race_row
from tests.servers import SERVERS


def measure(bench):
    for kind, name in (("postgresql", "PostgreSQL"), ("mysql", "MariaDB")):
        with closing(SERVERS[kind]()) as server:
            race(bench, server, name)


def race(bench, server, name):
    database, dump = server.new_database(), f"{server.folder}/rows.tsv"
    ingest = ours("ingest", bench.tree("C"), "--to", server.url(database), "--table", "c")
    bench.forget()
    bench.run(ingest)
    if server.kind == "postgresql":
        prepare = [f"copy c to '{dump}'", "create table bulk (like c)"]
        load = f"copy bulk from '{dump}'"
    else:
        prepare = [f"select * from c into outfile '{dump}'", "create table bulk like c"]
        load = f"load data infile '{dump}' into table bulk"
    for statement in prepare:
        server.sql(database, statement)

    def empty():
        bench.forget()
        server.sql(database, "drop table if exists c")
        server.sql(database, "truncate bulk")

    def totals(entrant):
        return server.sql(
            database, f"select count(*), sum(memory_mb) from {'c' if entrant == 'dirscand' else 'bulk'}"
        )

    times = bench.race(
        {"its bulk load": lambda: server.sql(database, load), "dirscand": ingest}, empty, totals
    )
    race_row(
        f"C: ingest into {name}",
        times,
        "0.77x its bulk load",
        times["dirscand"] <= 1.3 * times["its bulk load"],
    )
