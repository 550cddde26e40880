"""Workbooks, Parquet, zip, envelopes and logs into Parquet, beside a library that only parses them."""

import json
import sys
import zipfile

import duckdb
import openpyxl

from tests.bench.harness import ours, race_row
from tests.bench.wide import csv_rows, events

FILES, ROWS = 10, 40_000
EACH = "import glob, sys\nfor path in glob.glob(sys.argv[1] + '/*'):\n    "
STACK = r"(?P<time>\S+ \S+) (?P<level>\w+) (?P<message>.*)"


def workbook(path):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(["id", "host", "hours"])
    for n in range(ROWS):
        sheet.append([n, f"node{n % 500}", n / 8])
    book.save(path)


def parquet(path):
    duckdb.sql(f"copy (select range id, 'node' || range % 500 host from range({ROWS})) to '{path}'")


def archive(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a.csv", b"a,b,c,d,e,f,g,h\n" + csv_rows() * (ROWS // 4000))


def envelope(path):
    path.write_text('{"count": 1, "items": [' + ",".join(events() * (ROWS // 4000)) + "]}")


def log(line):
    return lambda path: path.write_text("".join(line.format(n=n, s=n % 60) for n in range(ROWS)))


def by_regex(pattern):
    extract = f"extract_groups({pattern!r})"
    scan = "pl.scan_csv(path, has_header=False, separator='\\x01', quote_char=None)"
    return "a regex in Polars", f"import polars as pl; {scan}.select(pl.first().str.{extract}).collect()"


# The file's name, what makes it, our handler, and the peer's name and code.
CASES = {
    "workbooks": (
        *("a.xlsx", workbook, None, "calamine"),
        "import python_calamine as c; c.load_workbook(path).get_sheet_by_index(0).to_python()",
    ),
    "Parquet": ("a.parquet", parquet, None, "Polars", "import polars; polars.read_parquet(path)"),
    "CSV in zip": (
        *("a.zip", archive, None, "zipfile and Polars"),
        "import polars, zipfile; polars.read_csv(zipfile.ZipFile(path).read('a.csv'))",
    ),
    "JSON envelopes": (
        *("a.json", envelope, {"type": "jsonfile", "records": "items"}, "msgspec"),
        "import msgspec; msgspec.json.decode(open(path, 'rb').read())",
    ),
    "syslog": (
        *("a.log", log("Jan  2 10:00:{s:02} node1 sshd[{n}]: accepted key\n"), {"type": "syslog"}),
        *by_regex(r"^(\w+ +\d+ \S+) (\S+) ([^\[:]+)\[(\d+)\]: (.*)"),
    ),
    "logfmt": (
        *("a.log", log('level=info n={n} msg="job done" took={s}ms\n'), {"type": "logfmt"}),
        *by_regex(r'^level=(\S+) n=(\S+) msg="([^"]*)" took=(\S+)'),
    ),
    "CRI": (
        *("a.log", log("2025-01-02T10:00:{s:02}.5Z stdout F job {n} done\n"), {"type": "cri"}),
        *by_regex(r"^(\S+) (\S+) (\S+) (.*)"),
    ),
    "stack traces": (
        "a.log",
        log("2025-01-02 10:00:{s:02} ERROR job {n} failed\n  at step one\n"),
        {"type": "textfile", "record_start": r"^\d{4}-", "regex": STACK},
        *by_regex(STACK),
    ),
}


def measure(bench):
    for work, (name, write, handler, peer, code) in CASES.items():

        def make(folder, name=name, write=write):
            write(first := folder / name)
            for n in range(1, FILES):
                (folder / f"{chr(97 + n)}{name}").write_bytes(first.read_bytes())

        tree = bench.made(f"format-{work.replace(' ', '-')}", make)
        flags = ["--handler", json.dumps(handler)] if handler else []
        entrants = {peer: [sys.executable, "-c", EACH + code, tree]}
        entrants["dirscand"] = ours("ingest", tree, "--to", "parquet:out", *flags)
        times = bench.race(entrants, bench.forget)
        ((count,),) = duckdb.sql(f"select count(*) from '{bench.site.folder}/out/*.parquet'").fetchall()
        assert count == FILES * ROWS
        is_met = times[peer] >= times["dirscand"] / 2
        race_row(f"400,000 records of {work}, to Parquet", times, "0.5x the parser", is_met)
