"""Tables that the user made, and keyed tables, on each database."""

import json
from datetime import datetime
from decimal import Decimal

import pytest

from tests.servers import PASSWORD

OLD = "2020-01-01"


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def only(db, *kinds):
    if db.kind not in kinds:
        pytest.skip(f"not a case on {db.kind}")


@pytest.fixture
def load(site, db):
    def run(options="", *flags, status=0):
        site.configure(f'[consumers.c]\nsource = "logs"\nto = "{db.url}"\ntable = "t"\n{options}')
        return site.run("ingest", "--consumer", "c", *flags, status=status)

    return run


def rows(db, columns):
    return sorted(map(tuple, db.sql(f"select {columns} from t")), key=str)


def test_an_unknown_field_is_refused_before_anything_is_written(site, db, load):
    db.sql("create table t (id integer)")
    site.write("a.json", jsonl({"id": 1}, {"id": 2, "extra": "x"}), OLD)
    assert "no column for extra" in load(status=None).stderr
    assert rows(db, "*") == []
    load('new_columns = "ignore"')
    assert rows(db, "*") == [(1,), (2,)]


def test_columns_constants_and_defaults(site, db, load):
    db.sql("create table t (who varchar(20), site varchar(20), n integer not null default 7, day date)")
    site.write("a.json", jsonl({"user": "a", "n": 1, "day": ""}, {"user": "b", "day": "2018-12-27"}), OLD)
    load('columns = { who = "user" }\nconstants = { site = "north" }')
    assert [(*own, day and str(day)) for *own, day in rows(db, "who, site, n, day")] == [
        ("a", "north", 1, None),
        ("b", "north", 7, "2018-12-27"),
    ]


def test_values_are_converted_and_never_rounded(site, db, load):
    moment = "timestamp" if db.kind == "postgresql" else "datetime"
    db.sql(f"create table t (id integer, n integer, moment {moment}, exact numeric(30,10))")
    site.write("a.csv", "id,n,moment\n1,,2018-12-27T11:12:22Z\n2,1.7,\n", OLD)
    said = load(status=3).stderr
    assert "1.7" in said
    ((number, empty, found),) = rows(db, "id, n, moment")
    assert (number, empty) == (1, None)
    assert datetime.fromisoformat(str(found)).replace(tzinfo=None) == datetime(2018, 12, 27, 11, 12, 22)
    (reject,) = site.records("rejects", "--consumer", "c", "--json", status=None)
    assert (str(reject["value"]), reject["content"]) == ("1.7", "2,1.7,")


def test_a_long_number_stays_exact(site, db, load):
    only(db, "postgresql", "mysql")
    db.sql("create table t (exact numeric(30,10))")
    site.write("a.json", '{"exact": 1234567890.1234567891}\n', OLD)
    load()
    assert rows(db, "exact") == [(Decimal("1234567890.1234567891"),)]


def test_a_misfit_in_our_own_table_is_rescued(site, db, load):
    site.write("a.json", jsonl({"n": 1}), OLD)
    load()
    db.sql("create view v as select n from t")
    site.write("b.json", jsonl({"n": "N/A"}, {"n": 2}), OLD)
    load(status=None)
    assert [n for (n,) in rows(db, "n")] == [1, 2, None]
    assert "N/A" in str(rows(db, "_rescued"))


def test_infinity_in_our_own_table(site, db, load):
    site.write("a.csv", "id,x\n1,1.5\n2,NaN\n3,Infinity\n", OLD)
    load("", "--handler", '{"type": "csvfile", "types": "auto"}')
    assert rows(db, "id") == [(1,), (2,), (3,)]


def test_an_orphan_under_a_foreign_key_is_set_aside(site, db, load):
    db.sql("create table parents (id integer primary key)")
    db.sql("insert into parents values (1)")
    deferred = "" if db.kind == "mysql" else "deferrable initially deferred"
    db.sql(f"create table t (parent integer, foreign key (parent) references parents (id) {deferred})")
    site.write("a.json", jsonl({"parent": 1}, {"parent": 2}, {"parent": 1}), OLD)
    load(status=3)
    assert rows(db, "parent") == [(1,), (1,)]


def test_a_strict_table(site, db, load):
    only(db, "sqlite")
    db.sql("create table t (n integer) strict")
    site.write("a.json", jsonl({"n": 1}, {"n": "many"}, {"n": "3"}), OLD)
    load(status=3)
    assert rows(db, "n") == [(1,), (3,)]


@pytest.mark.parametrize(
    "guard",
    [
        "create function guard() returns trigger language plpgsql as"
        " 'begin if new.n = 2 then raise exception ''no''; end if; return new; end';"
        " create trigger guard before insert on t for each row execute function guard()",
        "alter table t enable row level security; alter table t force row level security;"
        " create policy p on t using (true) with check (n <> 2)",
    ],
    ids=["trigger", "row-level security"],
)
def test_postgresql_guards_and_computed_columns(site, db, load, guard):
    only(db, "postgresql")
    db.sql(
        "create table t (id integer generated always as identity, n integer,"
        " twice integer generated always as (n * 2) stored)"
    )
    db.sql(guard)
    site.write("a.json", jsonl({"n": 1}, {"n": 2}, {"n": 3}), OLD)
    as_plain_user(db)
    load(status=3)
    assert rows(db, "n, twice") == [(1, 2), (3, 6)]


def as_plain_user(db, schema="public"):
    """A superuser passes by policies and rights."""
    role = "plain_" + db.url.rpartition("/")[2]
    db.sql(f"create role {role} login password '{PASSWORD}'")
    db.sql(f"grant usage, create on schema {schema} to {role}")
    db.sql(f"grant all on all tables in schema {schema} to {role}")
    db.url = db.url.replace("loader", role)


def test_a_table_in_a_schema_needs_no_right_to_public(site, db):
    only(db, "postgresql")
    db.sql("create schema own; create table own.t (id integer); revoke all on schema public from public")
    as_plain_user(db, "own")
    for n in (1, 2):
        site.write(f"{n}.json", jsonl({"id": n}), OLD)
        site.run("ingest", site.root, "--to", db.url, "--table", "own.t")
    assert db.sql("select id from own.t order by id") == [(1,), (2,)]


def test_a_mistyped_field_is_named(site, db, load):
    db.sql("create table t (id integer, who text)")
    site.write("a.json", jsonl({"id": 1, "user": "a"}), OLD)
    assert "no record so far has usr" in load('new_columns = "ignore"\ncolumns = { who = "usr" }').stderr


def test_a_refused_value_is_shown(site, db, load):
    db.sql("create table t (id integer, share real)")
    site.write("a.json", jsonl({"id": 1, "share": "plenty"}, {"id": 1.7, "share": 1}), OLD)
    load(status=3)
    shown = site.run("rejects", "--consumer", "c").stdout
    assert all(word in shown for word in ("share", "plenty", "1.7"))


def test_450_text_columns(site, db, load):
    only(db, "sqlite", "postgresql")
    site.write("a.json", jsonl({f"c{n}": f"value {n:>14}" for n in range(450)}), OLD)
    load(status=None)
    assert rows(db, "c0") == [(f"value {0:>14}",)]


def test_a_second_unique_index_does_not_merge_rows(site, db, load):
    db.sql("create table t (id integer primary key, mail varchar(20) unique)")
    site.write("a.json", jsonl({"id": 1, "mail": "m"}, {"id": 2, "mail": "m"}), OLD)
    load('key = ["id"]', status=3)
    assert rows(db, "id, mail") == [(1, "m")]


def test_keys_that_differ_in_case_are_two(site, db, load):
    site.write("a.json", jsonl({"k": "abc"}, {"k": "ABC"}), OLD)
    load('key = ["k"]')
    assert rows(db, "k") == [("ABC",), ("abc",)]


def test_a_record_too_large_for_the_server_is_rejected(site, db, load):
    only(db, "mysql")
    site.write("a.json", jsonl({"id": 1, "text": "x" * 17_000_000}, {"id": 2, "text": "y"}), OLD)
    load('key = ["id"]', status=3)
    assert rows(db, "id") == [(2,)]


def test_the_newest_version_stays_and_an_older_one_comes_back(site, db, load):
    options = 'key = ["id"]\non_rewrite = "replace"'
    site.write("tuesday.json", jsonl({"id": 1, "v": "tue"}, {"id": 2, "v": "tue"}), "2020-01-07")
    load(options)
    site.write("monday.json", jsonl({"id": 1, "v": "mon"}, {"id": 2, "v": "mon"}), "2020-01-06")
    load(options)
    load(options, "--replay", "--start", "2020-01-06", "--end", "2020-01-06T12:00")
    assert rows(db, "id, v") == [(1, "tue"), (2, "tue")]
    site.write("tuesday.json", jsonl({"id": 2, "v": "fix"}), "2020-01-07T01:00")
    load(options)
    assert rows(db, "id, v") == [(1, "mon"), (2, "fix")]


def test_newest_by_a_field(site, db, load):
    site.write("a.json", jsonl({"id": 1, "rev": 10}, {"id": 1, "rev": 9}), OLD)
    site.write("b.json", jsonl({"id": 1, "rev": 2}), "2021-01-01")
    load('key = ["id"]\nnewest_by = "rev"')
    assert rows(db, "id, rev") == [(1, 10)]


def test_a_failed_after_program_is_owed(site, db, load):
    options = f'after = ["sh", "-c", "test -e {site.folder}/go && echo ran >> {site.folder}/ran"]'
    site.write("a.json", jsonl({"id": 1}), OLD)
    assert load(options, status=None).returncode != 0
    (site.folder / "go").touch()
    load(options)
    load(options)
    assert (site.folder / "ran").read_text() == "ran\n"


@pytest.mark.parametrize("first", ["a.json", "a.csv"])
def test_a_key_from_json_and_from_csv_is_one(site, db, load, first):
    contents = {"a.json": jsonl({"id": 1, "v": "json"}), "a.csv": "id,v\n1,csv\n"}
    site.write(first, contents.pop(first), OLD)
    ((second, content),) = contents.items()
    site.write(second, content, "2021-01-01")
    load('key = ["id"]')
    assert [(int(key), value) for key, value in rows(db, "id, v")] == [(1, second[2:])]
