"""Into Parquet, beside Polars and DuckDB; and `verify`, beside hashing."""

import json
import random
import sys

import duckdb as duck

from tests.bench.harness import ours, race_row
from tests.bench.peers import duckdb, polars
from tests.bench.wide import files_of, tiny_files

COMBINED = r'^(\S+) (\S+) (\S+) \[([^\]]+)\] "(\S+) (\S+) ([^"]+)" (\d+) (\S+) "([^"]*)" "([^"]*)"'
HASH_ALL = """
import pathlib, sys, xxhash
for path in pathlib.Path(sys.argv[1]).rglob("*.json"):
    xxhash.xxh3_128_digest(path.read_bytes())
"""


def sales(folder):
    rng = random.Random(3)
    for file in range(200):
        rows = (
            f"{file * 10_000 + n},2025-03-{rng.randint(1, 28):02},node{rng.randrange(500)},"
            f"user{rng.randrange(99)},{rng.randrange(64)},{rng.random() * 100:.3f},"
            f"{rng.choice(['ok', 'failed'])}\n"
            for n in range(10_000)
        )
        (folder / f"{file}.csv").write_text("id,day,host,user,cpus,hours,state\n" + "".join(rows))


def verify(bench, work, tree):
    bench.forget()
    bench.run(ours("ingest", tree, "--to", "parquet:out"))
    entrants = {"a loop that hashes the files": [sys.executable, "-c", HASH_ALL, tree]}
    times = bench.race(entrants | {"dirscand": ours("verify", tree, "--to", "parquet:out")})
    race_row(f"{work}: verify", times, "1x the loop", times["dirscand"] <= min(times.values()))


def measure(bench):
    def race(work, tree, peers, target, is_met, handler=None, repeats=None):
        def count(name):
            pattern = {"dirscand": "out/*.parquet", "GoAccess": None}.get(name, "out.parquet")
            return pattern and duck.sql(f"select count(*) from '{bench.site.folder}/{pattern}'").fetchall()

        flags = ["--handler", json.dumps(handler)] if handler else []
        entrants = peers | {"dirscand": ours("ingest", tree, "--to", "parquet:out", *flags)}
        times = bench.race(entrants, bench.forget, count, repeats)
        ratios = {name: times[name] / times["dirscand"] for name in peers}
        race_row(f"{work}, to Parquet", times, target, is_met(ratios))

    def both(pattern, scan, read):
        return {
            "Polars": polars(f"pl.{scan}('{pattern}')"),
            "DuckDB": duckdb(f"copy (from {read}('{pattern}')) to 'out.parquet'"),
        }

    tree = bench.tree("C")
    peers = both(f"{tree}/**/*.json", "scan_ndjson", "read_json")
    race("C", tree, peers, "ahead of both", lambda r: min(r.values()) >= 1)
    verify(bench, "C", tree)

    def tenfold(folder):
        for n, path in enumerate(tree.rglob("*.json")):
            (folder / f"{n}.json").write_bytes(path.read_bytes() * 10)

    verify(bench, "C with files ten times as long", bench.made("C-tenfold", tenfold))

    def joined(folder):
        with open(folder / "all.json", "wb") as file:
            file.writelines(path.read_bytes() for path in sorted(tree.rglob("*.json")))

    one = bench.made("C-in-one", joined)
    peers = both(f"{one}/all.json", "scan_ndjson", "read_json")
    race("C in one file", one, peers, "0.7x the faster", lambda r: min(r.values()) >= 0.7)

    table = bench.made("sales", sales)
    race(
        '2 million CSV rows in 200 files, `types = "auto"`',
        table,
        both(f"{table}/*.csv", "scan_csv", "read_csv"),
        "0.7x Polars; 1x DuckDB",
        lambda r: r["Polars"] >= 0.7 and r["DuckDB"] >= 1,
        {"type": "csvfile", "types": "auto"},
    )

    web, names = bench.made("web", files_of("access.log", 25, 5)), list("abcdefghijk")
    lines = f"read_csv('{web}/*', columns={{'line': 'text'}}, delim='\x01', quote='', auto_detect=false)"
    fields = f"select unnest(regexp_extract(line, '{COMBINED}', {names})) from {lines}"
    peers = {
        "GoAccess": f"goaccess {web}/* --log-format=COMBINED --no-progress -o out.json",
        "a regex in DuckDB": duckdb(f"copy ({fields}) to 'out.parquet'"),
    }
    race(
        "500,000 web log lines",
        web,
        peers,
        "10x GoAccess; 1x DuckDB",
        lambda r: r["GoAccess"] >= 10 and r["a regex in DuckDB"] >= 1,
        {"type": "webserverlog"},
    )

    tiny = bench.made("tiny", tiny_files(100, 1000))
    peers = {"Polars": polars(f"pl.scan_ndjson('{tiny}/*/*.json')")}
    race("100,000 one-record files", tiny, peers, "5x Polars", lambda r: r["Polars"] >= 5, repeats=1)
