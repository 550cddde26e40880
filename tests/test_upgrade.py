"""State that release 0.1.0 really wrote goes on with nothing lost or repeated."""

import compileall
import itertools
import os
import shutil
import subprocess
import sys

import duckdb
import pytest

from dirscand.naming import encoded
from tests.support import PROJECT, compress, ids, lines

FIRST_RELEASE = "7991404"
# With STOP_AT, the old release dies at that step of its commit protocol.
OLD_COMMAND = """
import os, sys
sys.modules.update(pandas=None, numpy=None)  # slow to load
from dirscand import mounts
mounts.MOUNT_TABLE = os.devnull  # that release fails while any test has a mount named like "Åland"
from dirscand.cli.app import run
from dirscand.ingest.ledger import Ledger
from dirscand.sinks import folder, sql
apply = Ledger.apply
if os.environ["STOP_AT"] == "apply":
    Ledger.apply = lambda self, updates, batch=None: os._exit(9) if batch else apply(self, updates)
if os.environ["STOP_AT"] == "commit":
    sql.SqlSink.commit = folder.FolderSink.commit = lambda *_: os._exit(9)
sys.exit(run(sys.argv[1:]))
"""


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "dirscand"], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the project's git history")
    folder = tmp_path_factory.mktemp("first-release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


@pytest.fixture
def old(site, first_release):
    def run(*arguments, stop_at=""):
        env = site.env | {"PYTHONPATH": str(first_release), "STOP_AT": stop_at}
        command = [sys.executable, "-P", "-c", OLD_COMMAND, *map(str, arguments)]
        done = subprocess.run(command, env=env, cwd=site.folder, capture_output=True, text=True)
        assert done.returncode in ((9,) if stop_at else (0, 3)), done.stderr
        return done.stdout

    return run


def play(site, old, to, stop_at, loaded, *flags):
    command = ["ingest", site.root, "--to", to, "--settle", "0", *flags]
    site.write("app.json", lines(1))
    site.write("é 'x'/table.csv", "id,x\n2,a\n")
    site.write("array.json", '[{"id": 3}]')
    site.write("gone.json", lines(4))
    site.write("copied.json", lines(5))
    site.write("bad.json", "bad\n")
    old(*command)
    site.append("app.json", lines(6)).rename(site.root / "app.json.1")
    site.write("app.json", lines(7))
    shutil.copy(site.root / "copied.json", site.root / "copied.json.1")
    (site.root / "gone.json").rename(site.folder / "gone.json")
    old(*command)
    site.append("app.json", lines(8))
    site.append("copied.json", lines(9))
    site.write("new.json", lines(10))
    old(*command, stop_at=stop_at)

    site.run(*command)
    assert loaded() == list(range(1, 11))
    compress((site.root / "app.json.1").rename(site.root / "app.json.2"))
    compress(site.root / "copied.json.1")
    site.append("app.json", lines(11)).rename(site.root / "app.json.1")
    site.append("é 'x'/table.csv", "12,b\n")
    site.write("array.json", '[{"id": 3}, {"id": 13}]')
    (site.folder / "gone.json").rename(site.root / "gone.json")
    site.run(*command)
    assert loaded() == list(range(1, 14))
    assert len(list(site.state.glob("*/*.db"))) == 2
    assert [reject["line"] for reject in site.records("rejects", "--json")] == [1]
    return command


@pytest.mark.parametrize("stop_at", ["", "commit", "apply"])
def test_tables(site, old, db, stop_at):
    def loaded():
        return sorted(int(n) for (n,) in db.sql("select id from logs"))

    only_live = ["--file-pattern", r"\.(json|csv)$"] * (db.kind != "sqlite" or stop_at == "apply")
    site.run(*play(site, old, db.url, stop_at, loaded, *only_live), "--replay", status=3)
    assert loaded() == list(range(1, 14))


@pytest.mark.parametrize("stop_at", ["commit", "apply"])
def test_folders(site, old, stop_at):
    play(site, old, "jsonl:out", stop_at, lambda: sorted(int(record["id"]) for record in site.published()))


def test_a_destination_gains_its_manifest(site, old, db):
    site.write("a.json", lines(1, 2), mtime="2020-01-01")
    old("ingest", site.root, "--to", db.url, "--consumer", "c")
    site.run("ingest", site.root, "--to", db.url, "--consumer", "c")
    assert db.sql("select path, records from _dirscand_files") == [(str(site.root / "a.json"), 2)]
    site.run("verify", site.root, "--to", db.url, "--consumer", "c")
    shutil.rmtree(site.state)
    site.run("marks", "rebuild", site.root, "--to", db.url, "--consumer", "c")
    site.append("a.json", lines(3))
    site.run("ingest", site.root, "--to", db.url, "--consumer", "c")
    assert sorted(n for (n,) in db.sql("select id from logs")) == [1, 2, 3]


def test_parquet(site, old):
    query = (
        f"select id::int from read_parquet('{site.folder}/out/*.parquet', union_by_name = true) order by 1"
    )
    play(site, old, "parquet:out", "apply", lambda: [n for (n,) in duckdb.sql(query).fetchall()])


def test_programs_pipes_and_floors(site, old):
    site.write("old.json", lines(1), mtime="2018-01-01")
    path = site.write("a.json", lines(2), mtime="2024-01-01")
    old("marks", "skip", site.root, "--before", "2020")
    program = ["ingest", site.root, "--exec", 'echo "it\'s" {}']
    assert (old(*program), old("ingest", site.root)) == (f"it's {path}\n", lines(2))
    path.rename(site.root / "b.json")
    new = site.write("c.json", lines(3), mtime="2024-01-01")
    assert site.run(*program).stdout == f"it's {new}\n"
    assert ids(site.records("ingest", site.root)) == [3]
    assert ids(site.records("ingest", site.root, "--consumer", "later")) == [2, 3]


def test_stored_names_are_spelled_as_they_always_were():
    texts = ["".join(three) for three in itertools.product("a'\"\\\n\0é\x85\u2028😀\udcff", repeat=3)]
    for value in (texts, [os.fsencode(text) for text in texts], [("a", ()), ("b", ("c",)), ("d", -1)]):
        assert encoded(value) == repr(value)
