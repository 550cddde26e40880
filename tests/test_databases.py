"""SQLite, PostgreSQL and MariaDB as destinations. Each test runs on all three."""

import json
import shutil
import time

import pytest

from dirscand import DirscandError
from tests.servers import PASSWORD
from tests.support import eventually, lines


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def loaded(db):
    return [n for (n,) in db.sql("select id from logs order by id")]


def columns(db):
    return dict(db.sql("select field, column_name from _dirscand_columns"))


def test_tables_and_columns_are_made_as_needed(site, db):
    path = site.write("a.json", jsonl({"id": 1, "ok": True, "later": None}))
    site.load(db.url)
    site.append("a.json", jsonl({"id": 2, "x": 1.5, "nested": {"a": [1, "\t\\"]}, "later": 7}))
    site.load(db.url)
    first, second = db.sql("select id, ok, x, later, _file, _record, nested from logs order by id")
    assert first == (1, True, None, None, str(path), 0, None)
    assert second[:6] == (2, None, 1.5, 7, str(path), 1)
    assert (second[6] if db.kind == "postgresql" else json.loads(second[6])) == {"a": [1, "\t\\"]}


def test_awkward_names_arrive_unharmed(site, db):
    names = [
        "a",
        "A",
        "á",
        "a_2",
        "_file",
        "_RECORD",
        "select",
        'x"; drop table logs; --',
        "`%s ?",
        "",
        " ",
        "xmin",
        "rowid",
        "😀",
    ]
    names += ["n" * 100, "n" * 101]
    site.write("a.json", jsonl({name: str(n) for n, name in enumerate(names)}))
    for options in ({}, {"key": "a", "table": 'o\'d "%s" `t`'}):
        site.load(db.url, **options)
    mapping = dict(db.sql("select field, column_name from _dirscand_columns where table_name = 'logs'"))
    listed = ", ".join('"' + mapping[name].replace('"', '""') + '"' for name in names)
    assert db.sql(f"select {listed}, _record from logs") == [(*map(str, range(len(names))), 0)]


def test_awkward_values_arrive_unharmed(site, db):
    texts = ["007", "", "\\N", "NULL", "tab\tline\nreturn\r\\", "'); --", "😀 é", "x" * 70_000]
    site.write(
        "a.json",
        jsonl(
            *({"id": n, "text": text, "big": 2**70 + n, "long": 2**62 + n} for n, text in enumerate(texts))
        ),
    )
    site.write(b"\xff.json".decode(errors="surrogateescape"), lines(99))
    site.load(db.url)
    rows = db.sql('select "text", big, "long" from logs where id < 99 order by id')
    assert rows == [(text, str(2**70 + n), 2**62 + n) for n, text in enumerate(texts)]
    assert db.sql("select _file from logs where id = 99")[0][0].endswith("\\xff.json")


def test_a_replay_or_a_reset_doubles_no_row(site, db):
    site.write("a.json", lines(1, 2))
    site.load(db.url)
    (site.root / "a.json").rename(site.root / "a.json.1")
    site.write("a.json", lines(3))
    site.load(db.url)
    assert site.load(db.url, replay=True).records == 3
    site.run("marks", "reset", site.root)
    assert site.load(db.url).records == 3
    assert loaded(db) == [1, 2, 3]


def test_key_upserts(site, db):
    site.write(
        "a.json",
        jsonl(
            {"id": 1, "k": "a", "v": 1}, {"id": 2, "k": "A", "v": 2}, {"id": 3, "k": "a", "v": 3}, {"id": 4}
        ),
    )
    assert site.load(db.url, key="k").rejects == 1
    site.append("a.json", jsonl({"id": 5, "k": "A"}))
    site.load(db.url, key="k")
    assert db.sql("select id, k, v from logs order by id") == [(3, "a", 3), (5, "A", None)]


def test_a_table_that_already_exists(site, db):
    db.sql('create table logs (id integer primary key, "Name" varchar(20) not null, own integer default 9)')
    site.write("a.csv", "id,name\n1,ann\n1,twin\n3,cy\n")
    site.write("b.json", jsonl({"id": 4}, {"id": 5, "name": "eve", "more": "x"}))
    done = site.run("ingest", site.root, "--to", db.url, "--new-columns", "add", status=3)
    assert db.sql("select * from logs order by id") == [
        (1, "ann", 9, None),
        (3, "cy", 9, None),
        (5, "eve", 9, "x"),
    ]
    assert "a.csv, line 3: rejected: the table refused it" in done.stderr
    assert "2 records rejected" in done.stderr
    with pytest.raises(DirscandError, match="would double rows"):
        site.load(db.url, replay=True)


def test_more_fields_than_a_table_can_hold(site, db):
    site.write(
        "a.json",
        jsonl(
            {"id": 1}, {"id": 2} | {f"f{n}": n for n in range(3000)}, {"id": 3, "a\0": 1}, {"id": 4, "new": 1}
        ),
    )
    assert site.load(db.url).rejects == 2
    assert loaded(db) == [1, 4]


def test_a_dropped_table_is_loaded_again(site, db):
    site.write("a.json", lines(1, 2))
    site.load(db.url)
    site.write("../other/b.json", lines(3))
    other = ["ingest", "other", "--to", db.url, "--table", "logs"]
    site.run(*other)
    db.sql("drop table logs")
    assert "was emptied" in site.run("ingest", site.root, "--to", db.url).stderr
    site.run(*other)
    assert loaded(db) == [1, 2, 3]


def test_a_restored_database_gets_what_it_lacks(site):
    site.write("a.json", lines(1))
    site.write("b.json", lines(2))
    site.load()
    site.sql(f"vacuum into '{site.folder}/backup.db'")
    site.append("b.json", lines(3))
    site.load()
    shutil.copy(site.folder / "backup.db", site.folder / "out.db")
    assert site.load().records == 2
    assert site.loaded() == [1, 2, 3]


def test_a_lost_ledger_is_noticed_and_repeats_nothing(site, db):
    site.write("a.json", lines(1))
    site.load(db.url)
    site.run("marks", "backup", "saved")
    shutil.rmtree(site.state / "ledger")
    assert "the ledger knows of 0" in site.run("ingest", site.root, "--to", db.url, status=1).stderr
    shutil.copytree(site.folder / "saved", site.state / "ledger", dirs_exist_ok=True)
    site.append("a.json", lines(2))
    site.load(db.url)
    assert loaded(db) == [1, 2]


def test_rejects_are_listed_and_retried(site, db):
    schema = site.folder / "schema.json"
    schema.write_text('{"properties": {"id": {"maximum": 10}}}')
    source = {"handler": {"type": "jsonfile", "record_schema_path": str(schema)}}
    path = site.write("a.json", lines(1, 20, 3, 40) + "bad\n")
    site.load(db.url, source=source)
    assert [(r["path"], r["line"]) for r in site.records("rejects", "--json")] == [
        (str(path), n) for n in (2, 4, 5)
    ]
    site.run("status", "--check", status=3)
    site.run("rejects", "retry")
    assert site.load(db.url).records == 2
    assert db.sql("select id, _record from logs order by id") == [(1, 0), (3, 2), (20, 1), (40, 3)]
    assert [r["line"] for r in site.records("rejects", "list", "--json")] == [5]
    site.run("rejects", "clear")
    site.run("status", "--check")


@pytest.mark.parametrize("db", ["postgresql", "mysql"], indirect=True)
def test_passwords_reach_neither_messages_nor_state(site, db):
    site.write("a.json", lines(1))
    said = (
        site.run("ingest", site.root, "--to", db.url).stderr
        + site.run("status").stdout
        + site.run("marks").stdout
    )
    for wrong in (
        db.url + "missing",
        db.url.replace("loader", "other"),
        db.url.replace("@", "/x@"),
        db.url + "?%zz=1",
    ):
        done = site.run("ingest", site.root, "--to", wrong, status=None)
        assert done.returncode in (1, 2)
        said += done.stderr
    assert PASSWORD not in said
    assert not any(PASSWORD.encode() in path.read_bytes() for path in site.state.rglob("*") if path.is_file())


@pytest.mark.parametrize("db", ["postgresql", "mysql"], indirect=True)
def test_credentials_from_the_drivers_own_files(site, db):
    site.write("a.json", lines(1))
    (site.folder / ".pgpass").write_text(f"*:*:*:loader:{PASSWORD}\n")
    (site.folder / ".pgpass").chmod(0o600)
    (site.folder / ".my.cnf").write_text(f"[client]\npassword = {PASSWORD}\n")
    site.env["HOME"] = str(site.folder)
    site.run("ingest", site.root, "--to", db.url.replace(f":{PASSWORD}", ""))
    assert loaded(db) == [1]


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
def test_mariadb_without_its_bulk_path_or_transactions(site, db):
    site.write("a.json", jsonl({"id": 1, "t": "a\tb\\"}))
    db.sql("set global local_infile = 0")
    try:
        site.load(db.url)
    finally:
        db.sql("set global local_infile = 1")
    assert db.sql("select id, t from logs") == [(1, "a\tb\\")]
    db.sql("create table old (id int) engine = MyISAM")
    with pytest.raises(DirscandError, match="no transactions"):
        site.load(db.url, table="old")


@pytest.mark.parametrize("db", ["postgresql", "mysql"], indirect=True)
def test_the_server_crashes_in_mid_load(site, db):
    site.write("first.json", lines(0), mtime=1)
    site.load(db.url)
    for n in range(20):
        site.write(
            f"{n}.json",
            "".join(f'{{"id": {n * 10_000 + k + 1}, "pad": "{"x" * 200}"}}\n' for k in range(10_000)),
        )
    # The last file's filter holds the run until the server is down, so the load cannot end first.
    site.write("last.jsonl", lines(200_001), mtime=time.time() + 60)
    wait = f"while [ ! -e {site.folder}/go ]; do sleep 0.05; done; cat"
    gated = {
        "type": "jsonfile",
        "extension": ".jsonl",
        "filters": [{"path": "sh", "arguments": ["-c", wait]}],
    }
    process = site.start("ingest", site.root, "--to", db.url, "--handlers", json.dumps([gated, "jsonfile"]))
    eventually(lambda: db.sql("select batch from _dirscand_batches")[0][0] > 1)
    db.server.crash()
    (site.folder / "go").touch()
    assert process.wait() == 1
    assert "Traceback" not in process.log.read_text()
    db.server.start()
    site.load(db.url)
    assert loaded(db) == list(range(200_002))
