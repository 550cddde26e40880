"""Native code, split files and workers that read ahead all give what record-by-record reading gives."""

import json
import random
import zipfile

import pytest
from pyarrow import parquet

from dirscand.deliver import parcels, pipeline
from dirscand.readers.formats import Unparsed
from dirscand.readers.reader import Reader
from dirscand.readers.rewriting import Rewriter
from tests.support import lines

CELLS = {
    "whole": ["1", "-20", "300", "", "007", "N/A", "2.5", str(2**53 + 1), "0x1F", "-0", " 5"],
    "fraction": ["1.5", "2", "-0.25", "", "1,5", "1e-3", "1.234", "nan", "0.1234567890123456789", "1,234.5"],
    "day": ["2025-02-03", "2024-02-29", "2025-12-31", "", "2025-02-30", "0000-01-01", "3 Feb 2025"],
    "at": [
        "2025-02-03T15:29:46+02:00",
        "2025-02-03 15:29:46.5Z",
        "1970-01-01T00:00:00Z",
        "",
        "2025-02-03T24:00:00Z",
    ],
    "flag": ["true", "false", "TRUE", "", "tRue", "1"],
    "text": ["a", "é 😀", "NA", "", '"Big" house', '"a,b"', '"x""y"', '"two\nlines"', 'in"side', "\\N", "\t"],
}
ODD_LINES = [
    "",
    " ",
    ",,,,,",
    "1,2",
    "1,2,3,4,5,6,7",
    "# a comment",
    "Total,5,,,,",
    ",".join(CELLS),
    "\udcff",
    "\r",
]
VALUES = [
    1,
    2,
    3,
    None,
    1.5,
    "x",
    "2025-02-03",
    2**53 + 1,
    2**70,
    {"a": [1, {"b": None}]},
    [[[[[[1]]]]]],
    True,
]
WEB = '10.0.0.{n} - - [0{d}/Jul/2021:03:17:0{d} -0500] "GET /p/{n} HTTP/1.1" 200 {n} "-" "curl/8.{d} (x; y)"'
ODD_WEB = [
    ("- -", "- a b"),
    ("GET /p", "GET /é"),
    ("curl", '\\"'),
    ("10.0", "1.1, 10.0"),
    (" 200", " x"),
    ("/Jul/", "/Feb/9"),
    ('y)"', 'y)" "-"'),
    ('"GET', '"'),
    ("10.0", " 10.0"),
    ("[0", "[9"),
]
LOGS = {
    "syslog": [
        "Oct  3 12:00:0{d} host app[{n}]: said {n}",
        "<13>Oct 3 12:00:00 host app: x",
        "Oct  3 12:00:00 host no tag",
    ],
    "cri": [
        "2026-10-03T12:00:0{d}.123456789Z stdout F line {n}",
        "2026-10-03T12:00:00Z stdout P a",
        "2026-10-03T12:00:00Z stderr F",
    ],
    "textfile": ["2026-10-03 INFO said {n}", "  at é {n}", "2026-10-03 ERROR "],
}
REGEX = r"^(?P<day>[\d-]+) (?P<level>\w+) (said (?P<n>\d+))?(?P<rest>.*)"
HANDLERS = {
    "csv": {"type": "csvfile"},
    "csv, auto": {"type": "csvfile", "types": "auto", "null_values": "NA"},
    "csv, declared": {
        "type": "csvfile",
        "types": {
            "whole": "integer",
            "fraction": "number",
            "day": "date",
            "at": "timestamp",
            "flag": "boolean",
        },
    },
    "json": {"type": "jsonfile"},
    "json, auto": {"type": "jsonfile", "types": "auto"},
    "web": {"type": "webserverlog"},
    "syslog": {"type": "syslog"},
    "cri": {"type": "cri"},
    "text": {"type": "textfile"},
    "regex": {"type": "textfile", "regex": REGEX},
    "several lines": {"type": "textfile", "regex": REGEX, "record_start": r"^\d"},
}


def content(rng, kind):
    odds = rng.choice([0, 0.003, 0.003, 0.1])

    def pick(choices, usual=3):
        return rng.choice(choices if rng.random() < odds else choices[:usual])

    def line(n):
        if kind == "csvfile":
            return pick([",".join(map(pick, CELLS.values())), *ODD_LINES], 1)
        if kind == "jsonfile":
            record = {name: pick(VALUES) for name in pick(["abc", "ab", "cbad"], 1)}
            text = json.dumps(record)
            return pick(
                [
                    text,
                    "",
                    "{}",
                    "{ }",
                    text[:-1],
                    text + text,
                    f"[{text}]",
                    '{"a": 1, "a": 2}',
                    '{"a": NaN}',
                ],
                1,
            )
        if kind == "webserverlog":
            return WEB.format(n=n % 200 + 1, d=n % 9 + 1).replace(*pick([("", ""), *ODD_WEB], 1))
        return pick([*LOGS[kind], "", "junk"], 1).format(n=n, d=n % 10)

    rows = [",".join(CELLS)] * (kind == "csvfile") + [line(n) for n in range(rng.choice([3, 300, 2000]))]
    end = rng.choice(["\n", "\n", "\r\n"])
    return (end.join(rows) + rng.choice([end, end, ""])).encode(errors="surrogateescape")


def outcome(site, name, handler):
    source = {"handler": handler, "workers": 1}
    site.load(f"{name}.db", source=source, name=name)
    with site.consumer_run(f"{name}.db", source, name) as run:
        rejects = sorted(row._replace(stream=0) for row in run.ledger.rejects.rows())
    columns = [own for (own,) in site.sql("select name from pragma_table_info('logs')", f"{name}.db")]
    listed = ", ".join(f'"{own}"' for own in sorted(columns) if own != "_stream")
    rows = site.sql(f"select {listed} from logs order by _file, _record", f"{name}.db")
    records = [{key: comparable(value) for key, value in own.items()} for own in site.scanner(**source)]
    return rows, rejects, records


def comparable(value):
    """An integer may have become a float one batch sooner. NaN is not equal to itself, and True is to 1."""
    return repr(value) if type(value) in (bool, dict) or value != value else value


@pytest.mark.parametrize("name", HANDLERS)
def test_both_ways_give_the_same_values_rejects_and_numbers(site, monkeypatch, name):
    handler, joined, native_calls = HANDLERS[name], Unparsed.joined, []
    for seed in range(2):
        rng = random.Random(f"{name} {seed}")
        for number in range(6):
            site.write(
                f"{number}.txt", content(rng, handler["type"]), mtime=1_791_100_000 + 10 * seed + number
            )
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, "NATIVE_FROM", 2**40)
            patch.setattr("dirscand.deliver.reading.reader_for", lambda own, _: record_by_record(own))
            expected = outcome(site, f"plain{seed}", handler)
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, "NATIVE_FROM", 0)
            patch.setattr(Unparsed, "joined", lambda *both: native_calls.append(1) or joined(*both))
            found = outcome(site, f"native{seed}", handler)
        for own, other in zip(found, expected):
            assert own == other
    assert native_calls or handler["type"] == "jsonfile"


STRINGS = ["a", "", "null", "é 😀", 'say "hi"', "back\\slash", "a/b", " x ", "$1", "tab\t", "new\nline", "\\"]
NUMBERS = [
    "1.5",
    "-0.25",
    "1e5",
    "1.0E-7",
    "0.10",
    "100.0",
    "0.0001",
    "0.00001",
    "-0.0",
    "12345678.1234567",
    "1e999",
]
WHOLES = ["1", "0", "-7", "null", "-0", "01", str(2**53 + 1), str(2**63 - 1), str(2**63), "1.0", '"1"']


def regular_line(rng, kind, odds):
    def pick(choices, usual):
        return rng.choice(choices if rng.random() < odds else choices[:usual])

    def text(usual):
        return json.dumps(pick(STRINGS, usual), ensure_ascii=rng.random() < odds)

    if kind == "logfmt":
        bare = pick(["1", "", "null", "a=b", "é", 'a"b', "a\\b", "a b"], 4)
        return f"level={bare} msg={text(9)} $1={pick(WHOLES, 4)}"
    members = {
        "s": pick([text(9), text(9), "null", "1"], 3),
        "n": pick(WHOLES, 4),
        "id": pick([str(rng.randrange(2**62)), *WHOLES], 4),
        "f": pick([repr(rng.random() * 1e3), *NUMBERS, *WHOLES], 11),
        "b": pick(["true", "false", "null", "0"], 3),
        "none": pick(["null", "1"], 1),
        "o$": f'{{"s": {text(4)}, "in": {{"f": {pick([repr(round(rng.random() * 10, 4)), *NUMBERS], 3)}}}}}',
    }
    return "{" + ", ".join(f'"{name}": {value}' for name, value in members.items()) + "}"


@pytest.mark.parametrize("kind", ["jsonfile", "logfmt"])
def test_lines_of_one_shape_are_rewritten_for_arrow_with_the_same_result(site, monkeypatch, kind):
    rng, calls, columns = random.Random(kind), [], Rewriter.columns
    for number in range(150):
        odds = rng.choice([0, 0, 0, 0.02])
        site.write(
            f"{number}.txt", "".join(regular_line(rng, kind, odds) + "\n" for _ in range(9)), mtime=number
        )

    def loaded(name):
        site.load(
            f"parquet:{site.folder / name}", source={"handler": {"type": kind}, "workers": 1}, name=name
        )
        table = parquet.read_table(site.folder / name).drop_columns("_stream")
        return {
            name: (table[name].type, list(map(repr, table[name].to_pylist()))) for name in table.column_names
        }

    monkeypatch.setattr(Rewriter, "columns", lambda *both: calls.append(1) or columns(*both))
    monkeypatch.setattr("dirscand.deliver.reading._TINY", 0)
    monkeypatch.setattr("dirscand.readers.rewriting._LONGEST_PAUSE", 0)
    found = loaded("native")
    assert len(calls) > 5
    monkeypatch.setattr("dirscand.deliver.reading.reader_for", lambda own, _: record_by_record(own))
    assert found == loaded("plain")


def test_a_zip_archive_that_was_read_natively_is_known_again_record_by_record(site, monkeypatch):
    def write(members):
        with zipfile.ZipFile(site.root / "a.zip", "w") as archive:
            for name in members:
                odd = '"a ""b""\\",é\n' * (name == "b.csv")
                archive.writestr(name, "id,x\n" + "".join(f"{name}{n},{n}\n" for n in range(200)) + odd * 99)

    for native_from, members in ((0, ["a.csv", "b.csv"]), (2**40, ["a.csv", "b.csv", "c.csv"])):
        monkeypatch.setattr(pipeline, "NATIVE_FROM", native_from)
        write(members)
        site.load("out.db", source={"settle": 0})
    assert site.sql("select count(*), count(distinct _stream) from logs") == [(699, 1)]


def record_by_record(handler):
    reader = Reader(handler)
    reader.parsing, reader._reads_plain_lines, reader.joins_files = type(reader.parsing)(), False, False
    return reader


@pytest.mark.parametrize(
    "flaw", ["", "\n", '0,"two\nlines"\n', "bad\n"], ids=["none", "blank", "quoted", "bad"]
)
def test_one_large_file_is_split_among_the_workers(site, flaw):
    rows = [f"{n},{'x' * 200}\n" for n in range(100_000)]
    site.write("a.csv", "id,text\n" + "".join(rows[:50_000]) + flaw + "".join(rows[50_000:]), mtime=1)
    command = ["ingest", site.root, "--to", "out.db", "--workers", "2"]
    assert "from 1 file" in site.run(*command, status=3 * (flaw == "bad\n")).stderr
    site.append("a.csv", "100000,x\n")
    assert "1 record from 1 file" in site.run(*command).stderr
    shift = flaw not in ("", "\n")
    found = site.sql("select id + 0, _record from logs where text like 'x%' order by _record")
    assert found == [(n, n + shift * (n >= 50_000)) for n in range(100_001)]
    assert site.sql("select count(distinct _stream) from logs") == [(1,)]


def test_ranges_are_guessed_right_for_regular_lines(site):
    from dirscand.deliver.messages import ReadJob
    from dirscand.deliver.reading import read_files
    from dirscand.deliver.run import open_target
    from dirscand.deliver.splitting import goes_on_from, ranges_of
    from dirscand.ledger.worklist import Owed

    path = site.write("a.json", lines(*range(300_000)), mtime=1)
    with site.consumer_run() as run:
        options = run.read_options(target := open_target(run), follows=False)
        owed = Owed(1, bytes(path), options.terms.storage.stat(bytes(path)).stamp)
        jobs = [job for job, _ in ranges_of(ReadJob(owed), options, 2**19)]
        ends = [list(read_files([job], options))[-1].updates[-1].entry for job in jobs]
        target.close()
    assert len(jobs) > 3
    assert all(goes_on_from(job.entry, end) for job, end in zip(jobs[1:], ends))
    assert ends[-1].position.count == 300_000


def test_a_worker_that_read_ahead_with_other_types_reads_again(site):
    for number in range(12):
        value = "01234" if number == 0 else "12345"
        site.write(
            f"{number}.csv",
            "zip,pad\n" + f"{value},{'x' * 1000}\n" * (parcels.BATCH_BYTES // 1000),
            mtime=number,
        )
    site.run("ingest", site.root, "--to", "out.db", "--handler", '{"type": "csvfile", "types": "auto"}')
    assert site.sql("select distinct zip from logs order by 1") == [("01234",), ("12345",)]


def test_small_jobs_and_queries_load_no_pyarrow(site):
    site.write("a.csv", "id,day\n1,2025-02-03\n", mtime=1)
    site.write("../blocked/pyarrow.py", "raise ImportError")
    site.env["PYTHONPATH"] = str(site.folder / "blocked")
    site.query(site.root)
    site.run("ingest", site.root, "--to", "out.db", "--handler", '{"type": "csvfile", "types": "auto"}')
    assert site.sql("select id, day from logs") == [(1, "2025-02-03")]


def test_a_large_file_whose_ranges_were_guessed_wrongly_is_split_again(site):
    site.write("a.json", lines(1) * 20_000 + ("\n" * 10**6 + lines(2)) * 30, mtime=1)
    assert site.run("ingest", site.root, "--workers", "2").stdout.count("\n") == 20_030
