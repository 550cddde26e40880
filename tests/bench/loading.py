"""A million records into JSON lines and SQLite."""

import json
import sqlite3
import sys
from pathlib import Path

import msgspec

from tests.bench.harness import ours, race_row
from tests.bench.peers import duckdb

TOTALS = "count(*), sum(memory_mb), count(distinct instance_id)"


def measure(bench):
    tree, folder = bench.tree("C"), bench.site.folder
    files = f"read_json('{tree}/**/*.json')"

    def sample(name):
        # The same in any order and spacing. DuckDB respells times, so they are left out.
        paths = {"dirscand": folder.glob("out/*.jsonl"), "jq": [bench.output]}.get(
            name, [folder / "out.json"]
        )
        records = (
            record for path in paths for record in msgspec.json.Decoder().decode_lines(path.read_bytes())
        )
        return sum(
            hash((r["instance_id"], r["load"], r["host"], r["image"]["size_gb"], len(r))) for r in records
        )

    entrants = {"DuckDB": duckdb(f"copy (from {files}) to 'out.json'")}
    entrants |= {
        "jq": f"find {tree} -type f -print0 | xargs -0 jq -c .",
        "dirscand": ours("ingest", tree, "--to", "jsonl:out"),
    }
    times = bench.race(entrants, bench.forget, sample)
    race_row("C: ingest to JSON lines", times, "2x DuckDB", times["DuckDB"] >= 2 * times["dirscand"])

    records = [json.loads(line) for path in tree.rglob("*.json") for line in path.read_bytes().splitlines()]
    columns, rows = (
        list(records[0]),
        [tuple((r | {"image": json.dumps(r["image"])}).values()) for r in records],
    )
    del records

    def bare():
        with sqlite3.connect(folder / "out.db") as connection:
            connection.execute(f"create table C ({', '.join(columns)})")
            connection.executemany(f"insert into C values ({', '.join('?' * len(columns))})", rows)
        connection.close()

    def totals(_):
        return bench.site.sql(f"select {TOTALS} from C")

    times = bench.race(
        {"executemany of parsed rows": bare, "dirscand": ours("ingest", tree, "--to", "out.db")},
        bench.forget,
        totals,
    )
    expected, utility = totals(None), Path(sys.executable).with_name("sqlite-utils")
    insert = f"find {tree} -type f -print0 | xargs -0 cat | {utility} insert out.db C - --nl"
    times |= bench.race({"sqlite-utils insert": insert}, bench.forget, repeats=1)
    assert totals(None) == expected
    met = times["sqlite-utils insert"] >= 2 * times["dirscand"] <= 3 * times["executemany of parsed rows"]
    race_row("C: ingest into SQLite", times, "2x sqlite-utils; 0.67x executemany", met)
