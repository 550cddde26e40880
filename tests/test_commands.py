"""What the commands print, in a pipe and on a terminal."""

import csv
import io
import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from dirscand import DirscandError, __version__
from tests.support import COMMAND, ids, lines

UTC = ["--timezone", "UTC"]


def on_terminal(site, *arguments):
    ours, theirs = pty.openpty()
    env = site.env | {"TERM": "xterm", "COLUMNS": "80"}
    process = subprocess.Popen([COMMAND, *map(str, arguments)], env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as screen:
        while data := screen.read(65536):
            shown += data
    process.wait()
    return shown.decode()


def test_query_formats(site):
    new, old = site.write("a,b.json", "12", mtime="2019-01-01"), site.write("z.json", "1", mtime="2018-01-01")
    done = site.run("query", site.root, *UTC, "--start", "2018", "--end", "2020")
    assert done.stdout == f"{old}\n{new}\n"
    assert done.stderr == "logs: 2 files; window: 2018-01-01T00:00:00Z to 2020-01-01T00:00:00Z\n"
    assert site.run("query", site.root, "--count", "--end", "2018-06").stdout == "1\n"
    row = {"path": str(old), "last_modified": "2018-01-01T00:00:00Z", "size": 1}
    assert site.records("query", site.root, *UTC, "--format", "jsonl", "--limit", "1") == [row]
    table = csv.DictReader(io.StringIO(site.run("query", site.root, "--format", "csv").stdout))
    assert [(row["path"], row["size"]) for row in table] == [(str(old), "1"), (str(new), "2")]
    assert (
        "2018-01-01T00:00:00Z       1 B  /" in site.run("query", site.root, *UTC, "--format", "table").stdout
    )


def test_a_terminal_gets_escaped_names_and_moves_no_mark(site):
    site.write("\x1b[2Jevil.json", lines(1) + '{"id": "\\u009b\\u001b"}\nbad\n', mtime=1)
    for command in (
        ["query"],
        ["query", "--format", "csv"],
        ["ingest", "--files"],
        ["ingest", "--dry-run"],
        ["check"],
        ["ingest"],
    ):
        shown = on_terminal(site, *command, site.root)
        assert "\\x1b[2Jevil" in shown
        assert "\x1b[2J" not in shown
        assert "\x9b" not in shown
    assert "no mark was moved" in shown
    assert len(site.records("ingest", site.root, status=3)) == 2
    assert "\x1b[2J" not in on_terminal(site, "rejects")


def test_long_work_shows_progress_on_a_terminal_only(site):
    for n in range(40):
        site.write(f"{n}/a")
    slow = ["scan", site.root, "--full", "--max-ops-per-second", "100"]
    assert "scanning, directories" in on_terminal(site, *slow)
    assert site.run(*slow).stderr.count("\n") == 1


def test_timeline_marks_gaps(site):
    for name, moment in {"a/1": "01T10", "a/2": "01T12", "b/1": "01T10", "a/3": "05T00"}.items():
        site.write(name, "xx", mtime=f"2018-01-{moment}:00:00")
    span = [site.root, *UTC, "--end", "2018-01-05"]
    rows = [line.split() for line in site.run("timeline", *span).stdout.splitlines()]
    assert rows == [
        ["2018-01-01", "3", "6", "B", "#" * 40],
        ["2018-01-02", "0", "gap", "of", "3", "days"],
        ["2018-01-05", "1", "2", "B", "#" * 14],
    ]
    hours = json.loads(site.run("timeline", *span, "--by", "hour", "--json").stdout)
    assert [(slot["hours"], slot["files"]) for slot in hours] == [(1, 2), (1, 0), (1, 1), (83, 0), (1, 1)]
    groups = site.run("timeline", *span, "--group-by", "logs/(.)/").stdout.splitlines()
    assert [line.split()[:3] for line in groups] == [["a", "3", "#...#"], ["b", "1", "#...."]]
    assert "\x1b[" in on_terminal(site, "timeline", site.root)


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("skip/2018-01-01.json", "is excluded by exclude"),
        ("2018-01-01.txt", "does not match file_pattern"),
        ("a/b/2018-01-01.json", "deeper than recursion_depth"),
        ("2018-02-30.json", "is not a date on the calendar"),
        ("plain.json", "its name does not match last_modified_file_regex"),
        ("2017-01-01.json", "out: the window is from 2018"),
        ("2018-01-01.json", "2 records read (14 B); delivered in full"),
        ("2018-01-01.json", "line 2 rejected: not JSON"),
        ("../outside.json", "is not under"),
    ],
)
def test_explain(site, name, finding):
    site.configure(
        "exclude = 'skip/'\nfile_pattern = 'json'\nrecursion_depth = 1\nlast_modified_start = '2018'\n"
        "last_modified_file_regex = '[\\d-]{10}'"
    )
    path = site.write(name, lines(1) + "bad\n")
    site.run("ingest", "logs", status=None)
    assert finding in site.run("explain", "logs", path).stdout


def test_check_previews_names_and_the_order_of_filters(site):
    site.write("x/2018-01-01.json")
    site.configure(
        "timezone = 'UTC'\nlast_modified_file_regex = '[\\d-]+'\n"
        "handler = {type = 'jsonfile', filters = [{path = 'cat'}, {path = 'sort'}]}"
    )
    shown = site.run("check").stdout
    assert "sort | cat | jsonfile" in shown
    assert "2018-01-01T00:00:00Z from its name" in shown
    assert not site.state.exists()


def test_auto_needs_a_consumer_where_there_are_several(site):
    site.write("a.json", lines(1))
    site.take(consumer="one")
    site.write("b.json", lines(2))
    site.take(consumer="two")
    assert "several consumers: one, two" in site.run("query", site.root, "--start", "auto", status=2).stderr
    assert ids(site.records("read", site.root, "--start", "auto", "--consumer", "one")) == [2]
    assert [
        mark["name"] for mark in json.loads(site.run("--state-dir", site.state, "marks", "--json").stdout)
    ] == ["one", "two"]


def test_version_and_completion(site):
    assert site.run("--version").stdout == f"dirscand {__version__}\n"
    site.env |= {
        "_DIRSCAND_COMPLETE": "complete_bash",
        "COMP_WORDS": "dirscand ingest --dry",
        "COMP_CWORD": "2",
    }
    assert site.run().stdout.split() == ["--dry-run"]


def test_a_query_loads_nothing_heavy(site):
    site.daemon(site.root)
    site.run("ingest", site.root)
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    for command in ("query", "ingest"):
        loaded = {
            line.rpartition("|")[2].strip() for line in site.run(command, site.root).stderr.splitlines()
        }
        assert not loaded & {
            "sqlite_utils",
            "rich",
            "watchdog",
            "multiprocessing",
            "dateutil.parser",
            "pyarrow",
        }


def test_marks_and_rejects_take_a_source(site):
    site.write("a.json", "bad\n", mtime=1)
    assert "window: any time" in site.run("ingest", site.root, status=3).stderr
    assert "a.json" in site.run("rejects", site.root).stdout
    assert len(json.loads(site.run("marks", site.root, "--json").stdout)) == 1


def test_mistakes_are_named_truly(site):
    site.configure(top='[consumers.store]\nsource = "logs"\nto = "out.db"')
    assert "did you mean 'store'" in site.run("ingest", "--consumer", "stroe", status=2).stderr
    for date, words in (("31/12/2016", "does not start with its year"), ("01/12/2016", "is ambiguous")):
        assert words in site.run("query", "logs", "--start", date, status=2).stderr
    with site.scanner(start="auto") as scanner:
        list(scanner)
        with pytest.raises(DirscandError, match="already open in this program"):
            site.take()


def test_status_tells_the_indexes_of_one_root_apart(site):
    for flags in (["--file-pattern", "a"], ["--exclude", "b"], []):
        site.run("query", site.root, *flags)
    assert sorted(source["name"] for source in site.status()["sources"]) == [
        "logs",
        "logs (exclude b)",
        "logs (file_pattern a)",
    ]


def test_a_programs_last_words_are_its_reason_and_it_needs_no_reader(site):
    path = site.write("a.index", mtime=1)
    shown = on_terminal(
        site, "ingest", site.root, "--exec", "sh -c 'sleep 1; printf \"no room\" >&2; exit 4' {}"
    )
    assert ("no room\r\n" in shown, "ingesting" in shown) == (True, False)
    explained = site.run("explain", site.root, path).stdout
    assert ("sh exited with status 4: no room" in explained, "handler" in explained) == (True, False)


@pytest.mark.parametrize(
    "content", [b"PK\3\4\x14\0\0\0\x08\0" + b"\0" * 30, "id,x\n1,a\n".encode("utf-16-le")]
)
def test_a_file_that_is_no_text_fails_and_is_not_held(site, content):
    site.write("a.csv", content, mtime=1)
    said = site.run("ingest", site.root, status=3).stderr
    assert ("workbook" in said or "utf-16" in said, "held" in said) == (True, False)


def test_marks_and_timelines_fit_80_columns(site):
    for day in range(1, 29, 2):
        site.write(
            f"a-host-with-a-rather-long-name.rack-{day % 3}.example.org/{day}.json", mtime=f"2018-01-{day:02}"
        )
    site.run("ingest", site.root, "--to", "out.db")
    for command, heading in (
        (["timeline", site.root, "--by", "hour", "--group-by", "logs/([^/]+)/"], "group"),
        (["timeline", site.root], "files"),
        (["marks"], "mark"),
    ):
        shown = re.sub(r"\x1b\[[\d;]*m", "", on_terminal(site, *command)).splitlines()
        assert heading in shown[0]
        assert max(len(line) for line in shown if str(site.folder) not in line) <= 80
