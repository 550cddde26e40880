"""Records of other shapes than the usual ones, into each local destination, and through Python."""

import gzip
import json
import random
import sys

from tests.bench.harness import duration, ours, row
from tests.bench.peers import duckdb

FILES, ROWS = 20, 10_000
BATCHES = "import dirscand, json, sys\n"
BATCHES += "scanner = dirscand.DirectoryScanner(sys.argv[1], handler=json.loads(sys.argv[2]))\n"
BATCHES += f"assert sum(map(len, scanner.arrow_batches())) > {FILES * ROWS * 0.99}"


def plain(rng, n):
    return {"id": n, "user": f"u{rng.randrange(999)}", "took": rng.random(), "message": f"job {n} is done"}


def nested(rng, n):
    return plain(rng, n) | {"tags": ["a", "b"][: n % 3], "node": {"rack": {"row": n % 9, "cores": [n, 2]}}}


def text(make):
    return lambda rng, n: json.dumps(make(rng, n))


LINES = {
    "plain": text(plain),
    "60 fields": text(lambda rng, _: {f"f{at}": rng.randrange(1000) for at in range(60)}),
    "nested": text(nested),
    "5 of 100 fields": text(lambda rng, n: {f"f{at}": n for at in rng.sample(range(100), 5)}),
    "gzip": text(plain),
    "a schema": text(plain),
    "a bad line in 1,000": lambda rng, n: text(plain)(rng, n)[: -1 if n % 1000 == 500 else None],
}


def measure(bench):
    schema = bench.work / "plain-schema.json"
    schema.write_text('{"properties": {"id": {"type": "integer"}}, "required": ["user"]}')
    for work, line in LINES.items():

        def make(folder, work=work, line=line):
            rng = random.Random(4)
            content = "".join(line(rng, n) + "\n" for n in range(ROWS)).encode()
            for n in range(FILES):
                name, data = (
                    (f"{n}.json.gz", gzip.compress(content, 3)) if work == "gzip" else (f"{n}.json", content)
                )
                (folder / name).write_bytes(data)

        tree = bench.made(f"shape-{work.replace(' ', '-')}", make)
        handler = json.dumps(
            {"type": "jsonfile"} | ({"record_schema_path": str(schema)} if "schema" in work else {})
        )
        entrants = {
            name: ours("ingest", tree, "--to", to, "--handler", handler)
            for name, to in {"Parquet": "parquet:out", "JSON lines": "jsonl:out", "SQLite": "out.db"}.items()
        }
        entrants["Arrow batches in Python"] = [sys.executable, "-c", BATCHES, tree, handler]
        entrants["DuckDB"] = duckdb(f"copy (from read_json('{tree}/*', ignore_errors=true)) to 'out.parquet'")
        times = bench.race(entrants, bench.forget, repeats=1)
        peer = times.pop("DuckDB")
        own = "; ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())
        ratio = peer / times["Parquet"]
        row(f"200,000 JSON records: {work}", own, f"DuckDB to Parquet {duration(peer)} ({ratio:.2f}x)")
