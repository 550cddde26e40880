"""Other shapes of tree, and every reader, through the command and through Python."""

import gzip
import json
import os
import random
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

from tests.bench.harness import EMPTY_TYPER, ours, race_row
from tests.bench.make_tree import event
from tests.bench.peers import duckdb, find_by_stat

WEB_LINE = (
    '10.0.{0}.{1} - - [01/Jul/2021:03:{0:02}:{1:02} -0500] "GET /p/{2} HTTP/1.1" 200 381 "-" "curl/8.{0}"\n'
)


def events():
    rng = random.Random(2)
    return [event(rng, "node001", datetime(2025, 1, 1, tzinfo=UTC)) for _ in range(4000)]


def csv_rows():
    return "".join(
        ",".join(map(str, list(json.loads(line).values())[:-1])) + "\n" for line in events()
    ).encode()


# For each kind of file: its start, a block of 4,000 records to repeat, and its end.
BLOCKS = {
    "lines.json": lambda: (b"", "\n".join([*events(), ""]).encode(), b""),
    "array.json": lambda: (b"[", ",\n".join([*events(), ""]).encode(), b"{}]"),
    "table.csv": lambda: (
        b"host,event_time,event_type,instance_id,account,vcpus,memory_mb,load\n",
        csv_rows(),
        b"",
    ),
    "access.log": lambda: (
        b"",
        "".join(WEB_LINE.format(n // 100, n % 60, n) for n in range(4000)).encode(),
        b"",
    ),
}


def files_of(name, count, blocks, pack=False):
    def make(folder):
        head, block, tail = BLOCKS[name]()
        content = head + block * blocks + tail
        content = gzip.compress(content, 3) if pack else content
        for n in range(count):
            (folder / f"{n}-{name}{'.gz' * pack}").write_bytes(content)

    return make


def tiny_files(folders, each, deep=False):
    def make(root):
        for folder in range(folders):
            os.makedirs(path := root.joinpath(*["d"] * folder) if deep else root / str(folder), exist_ok=True)
            for n in range(each):
                (path / f"job-{n}.json").write_text(f'{{"job": {n}}}\n')

    return make


def measure(bench):
    shapes(bench)
    readers(bench)


def shapes(bench):
    def crawl(work, tree, before=bench.forget, repeats=None, **more):
        def count(name):
            return bench.indexed() if name == "dirscand" else len(bench.printed()) or None

        entrants = {"find -printf": find_by_stat(tree), **more, "dirscand": ours("scan", tree)}
        race_row(f"first crawl: {work}", bench.race(entrants, before, count, repeats))

    def ingest(work, tree, repeats=None):
        entrants = {"cat": f"find {tree} -type f -print0 | xargs -0 cat", "dirscand": ours("ingest", tree)}
        race_row(
            f"first ingest: {work}",
            bench.race(entrants, bench.forget, lambda _: len(bench.printed()), repeats),
        )

    ten = bench.made("ten", tiny_files(1, 10))
    crawl("ten files", ten, **{"empty typer": EMPTY_TYPER})
    race_row(
        "query: ten files, no daemon",
        bench.race({"empty typer": EMPTY_TYPER, "dirscand": ours("query", ten)}),
    )
    crawl("one directory of 500,000", bench.made("flat", tiny_files(1, 500_000)))
    crawl("900 levels deep", bench.made("deep", tiny_files(900, 5, deep=True)))
    ingest("100,000 tiny files", bench.made("tiny", tiny_files(100, 1000)))
    with bench.slow(bench.made("few", tiny_files(3, 5000))) as slow:
        crawl("three directories of 5,000, slow storage", slow, repeats=1)
        ingest("those 15,000 files, slow storage", slow, repeats=1)
    if os.geteuid() == 0:
        with cold_copy(bench, bench.work / "tiny") as (cold, chill):
            crawl("100,000 tiny files, cold cache", cold, chill)


@contextmanager
def cold_copy(bench, tree):
    """A copy on a file system of its own, whose caches can be emptied without touching the machine's."""

    def make(folder):
        subprocess.run(
            ["mkfs.ext4", "-q", "-N", "200000", "-d", tree, folder / "image", "1G"],
            check=True,
            capture_output=True,
        )

    def unmount():
        subprocess.run(["umount", point], capture_output=True)

    def chill():
        bench.forget()
        unmount()
        with open(image, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        subprocess.run(["mount", "-o", "loop,ro", image, point], check=True)

    image, point = bench.made("cold-image", make) / "image", bench.work / "cold"
    point.mkdir(exist_ok=True)
    try:
        yield point, chill
    finally:
        unmount()


def readers(bench):
    schema = bench.work / "schema.json"
    schema.write_text(
        '{"properties": {"vcpus": {"type": "integer"}, "host": {"type": "string"}}, "required": ["host"]}'
    )
    json_lines = bench.made("many-json", files_of("lines.json", 50, 2))
    table = bench.made("many-csv", files_of("table.csv", 50, 2))
    web = bench.made("many-web", files_of("access.log", 50, 2))
    cases = {
        "JSON lines": (json_lines, None, "read_json"),
        "one JSON-lines file": (bench.made("one-json", files_of("lines.json", 1, 100)), None, "read_json"),
        "JSON arrays": (bench.made("many-arrays", files_of("array.json", 50, 2)), None, "read_json"),
        "gzip": (bench.made("many-gzip", files_of("lines.json", 50, 2, pack=True)), None, "read_json"),
        "CSV": (table, None, "read_csv"),
        "CSV with types": (table, {"type": "csvfile", "types": "auto"}, "read_csv"),
        "a schema": (json_lines, {"type": "jsonfile", "record_schema_path": str(schema)}, None),
        "a jq filter": (
            json_lines,
            {"type": "jsonfile", "filters": [{"path": "jq", "arguments": "-c ."}]},
            None,
        ),
        "web logs": (web, {"type": "webserverlog"}, None),
        "text": (web, {"type": "textfile"}, None),
    }
    for work, (tree, handler, function) in cases.items():
        script = (
            f"import dirscand; assert sum(1 for _ in dirscand.DirectoryScanner({str(tree)!r},"
            f" handler={handler!r})) == 400_000"
        )
        entrants = {"our Python interface": [sys.executable, "-c", script]}
        if function:
            entrants["DuckDB"] = duckdb(f"copy (from {function}('{tree}/*')) to 'out.json'")
        entrants["dirscand"] = ours("read", tree, *(["--handler", json.dumps(handler)] if handler else []))
        race_row(f"read 400,000 records: {work}", bench.race(entrants, repeats=1 if "web" in work else None))
        assert len(bench.printed()) == 400_000
