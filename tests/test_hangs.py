"""Every wait is bounded or announced, no failure gives a traceback, and nothing grows faster than its job."""

import json
import os
import resource
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from dirscand.readers import jsondocument
from dirscand.records import decisions
from tests.support import eventually, ids, lines, slow_mount


def limited(kind, amount):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (amount, amount))}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("victims", [1, 2])
def test_a_killed_workers_task_runs_again(site, victims):
    for n in range(30):
        site.write(f"{n}.json", lines(*range(n * 100, n * 100 + 100)), mtime=n)
    # The filter holds each task until the test lets go, so that the kill hits work in flight.
    wait = f"echo $PPID >> {site.folder}/busy; while [ ! -e {site.folder}/go ]; do sleep 0.05; done; cat"
    site.configure(
        "workers = 2\nhandler ="
        f" {{type = 'jsonfile', filters = [{{path = 'sh', arguments = ['-c', '{wait}']}}]}}"
    )
    site.write("../busy")
    process = site.start("ingest", "logs", "--to", "out.db")
    workers = eventually(lambda: len(busy := (site.folder / "busy").read_text().split()) == 2 and busy)
    for worker in workers[:victims]:
        assert f"PPid:\t{process.pid}\n" in Path(f"/proc/{worker}/status").read_text()
        os.kill(int(worker), signal.SIGKILL)
    (site.folder / "go").touch()
    assert process.wait() == 0
    assert site.loaded() == list(range(3000))


@pytest.mark.parametrize("name", ["архив", "Åland"])
def test_a_mount_with_any_name(site, slowfs, name):
    site.write("a.json", lines(1))
    with slow_mount(slowfs, site.root, site.folder / name):
        site.daemon(site.root)
        assert ids(site.records("ingest", site.root)) == [1]


def announces(process, words):
    eventually(lambda: f"waiting for {words}" in process.log.read_text())
    process.terminate()
    return process.wait() in (0, -signal.SIGTERM)


def test_a_query_beside_a_suspended_scan(site):
    for n in range(50):
        site.write(f"{n}/a")
    scan = site.start("scan", site.root, "--max-ops-per-second", "2")
    eventually(lambda: any(path.read_text().strip() for path in site.state.glob("run/*.lock")))
    scan.send_signal(signal.SIGSTOP)
    assert announces(site.start("query", site.root), f"process {scan.pid}")


@pytest.mark.parametrize("place", ["", "mount"])
def test_an_ingest_on_a_hung_mount(site, slowfs, place):
    site.write("../server/a.json", lines(1))
    with slow_mount(slowfs, site.folder / "server", site.root / place) as server:
        server.send_signal(signal.SIGSTOP)
        assert announces(site.start("ingest", site.root), "the file system")


def test_a_long_settle(site):
    site.write("a.csv", "id\n1")
    assert announces(
        site.start("ingest", site.root, "--settle", "1h"), "1 file to be unchanged for 60 minutes"
    )


@pytest.mark.parametrize("follow", [[], ["--follow"]])
def test_sigterm_while_sqlite_is_locked(site, follow):
    site.write("a.json", lines(1))
    site.load()
    site.append("a.json", lines(2))
    with closing(sqlite3.connect(site.folder / "out.db")) as other_program:
        other_program.execute("begin immediate")
        process = site.start("ingest", site.root, "--to", "out.db", *follow)
        assert announces(process, f"{site.folder}/out.db")
        assert "database is locked" not in process.log.read_text()  # it did not sit out SQLite's time-out
    site.load()
    assert site.loaded() == [1, 2]


def test_110_sources_within_1024_descriptors(site):
    folders = [site.write(f"{n}/a").parent for n in range(110)]
    daemon = site.daemon(*folders, **limited(resource.RLIMIT_NOFILE, 1024))
    eventually(lambda: daemon.log.read_text().count("up to date with 1 file") == 110)
    assert "cannot" not in daemon.log.read_text()
    assert (
        "ulimit -n" in site.run("daemon", *folders, status=2, **limited(resource.RLIMIT_NOFILE, 256)).stderr
    )


def test_the_units_allow_the_mode_that_sharing_needs(site):
    site.run("units", "units")
    for unit in site.folder.glob("units/*.service"):
        assert "\nRestrictSUIDSGID=" not in unit.read_text()


def test_ever_new_field_names_into_parquet(site):
    site.write("a.json", "".join(json.dumps({"id": n, f"field {n}": n}) + "\n" for n in range(12_000)))
    for more in ("", lines(12_000)):
        site.append("a.json", more)
        site.run("ingest", site.root, "--to", "parquet:out")
    parts = [duckdb.sql(f"from '{path}'") for path in site.folder.glob("out/*.parquet")]
    assert max(len(part.columns) for part in parts) <= 1000
    assert sorted(n for part in parts for (n,) in part.project("id").fetchall()) == list(range(12_001))
    assert [
        part.project('max("field 7777")').fetchall()[0] for part in parts if "field 7777" in part.columns
    ] == [(7777,)]


def test_fields_past_the_limit_of_a_parquet_folder_are_rescued(site, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_FIELDS", 3)
    site.write("a.json", "".join(json.dumps({"id": n, f"f{n}": n}) + "\n" for n in range(4)))
    assert site.load(f"parquet:{site.folder}/out").rescued.total() == 2
    assert duckdb.sql(f"select id, f1, _rescued from '{site.folder}/out/*.parquet'").fetchall() == [
        *[(0, None, None), (1, 1, None)],
        *[(2, None, '{"f2":2}'), (3, None, '{"f3":3}')],
    ]


@pytest.mark.parametrize(
    "user", [" [" * 100_000, "a " * 100_000, r"\x41" * 40], ids=["brackets", "spaces", "escapes"]
)
def test_a_web_log_line_that_invites_backtracking(site, user):
    line = f'10.0.0.1 - {user} [01/Jul/2021:03:17:06 +0000] "GET / HTTP/1.1" 200 1 "-" "curl/8.0"\n'
    site.write("a.log", line + line.replace(" 200 ", " OK "))
    cpu = limited(resource.RLIMIT_CPU, 60)  # backtracking would take days
    done = site.run("read", site.root, "--handler", "webserverlog", status=3, **cpu)
    assert [record["status"] for record in map(json.loads, done.stdout.splitlines())] == ["200"]


@pytest.mark.parametrize("shape", ['{"id": 1}\n{"a": [%s[]]}\n{"id": 2}\n', '[{"id": 1}, {"id": 2}, %s[]]'])
def test_one_line_of_millions_of_empty_values(site, shape):
    site.write("a.json", shape % ("[]," * 10_000_000), mtime=1)
    done = site.run(
        "ingest", site.root, "--to", "out.db", status=None, **limited(resource.RLIMIT_DATA, 400 * 2**20)
    )
    assert site.loaded() == [1, 2]
    assert ("more than 500,000 arrays and objects" in done.stderr) == shape.startswith("{")


def test_many_rejects_take_little_room(site):
    site.write("a.json", ("bad\n" + lines(1)) * 50_000, mtime=1)
    assert site.load().rejects == 50_000
    (ledger,) = site.state.glob("ledger/*.db")
    assert ledger.stat().st_size < 200_000
    assert site.records("rejects", "--json")[-1]["line"] == 99_999


@pytest.mark.parametrize(
    ("name", "start", "end"), [("a.json", lines(1), "bad\n"), ("a.csv", "id,x\n1,a\n", "bad\n")]
)
def test_blank_lines_are_counted_and_not_parsed(site, name, start, end):
    site.write(name, start + "\n" * 100_000_000 + end, mtime=1)
    done = site.run("ingest", site.root, status=3, **limited(resource.RLIMIT_CPU, 30))
    assert f"line {100_000_001 + start.count(chr(10))}: rejected" in done.stderr


def test_an_array_that_gains_an_element_is_not_parsed_again(site, monkeypatch):
    def write(*more):
        site.write("a.json", json.dumps([*({"id": n} for n in range(50_000)), *more], indent=1))

    write()
    site.take()
    parsed, read = [], jsondocument.DocumentReader.read
    monkeypatch.setattr(
        jsondocument.DocumentReader, "read", lambda self: (parsed.append(p) or p for p in read(self))
    )
    write({"id": -1}, 5)
    assert (site.take(), site.take()) == ([-1], [])
    assert sum(len(part.items) for part in parsed) == 2
    assert [(r["record"], r["line"]) for r in site.records("rejects", "--json")] == [(50_001, 150_005)]
    site.write("a.json", (site.root / "a.json").read_text().replace("25000", "99999"))
    assert 99_999 in site.take()


def test_a_create_and_a_delete_list_no_directory(site, monkeypatch):
    paths = [site.write(f"{n}.json", lines(n), mtime=1) for n in range(3)]
    site.daemon(site.root, "--file-pattern", "json$")
    with site.follower(source={"file_pattern": "json$"}) as catch_up:
        catch_up()
        monkeypatch.setattr(os, "scandir", None)
        site.write("new.json", lines(3))
        paths[0].unlink()
        catch_up()
        monkeypatch.undo()
    assert site.loaded() == [0, 1, 2, 3]
