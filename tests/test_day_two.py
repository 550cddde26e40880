"""verify, reload, query --loaded and the marks commands."""

import gzip
import json
import random
import shutil
import sqlite3
import time

import duckdb
import pytest

from tests.support import eventually, lines


@pytest.fixture
def loaded(site, db):
    """Two days' files, loaded by consumer c. Gives the ids in the table."""
    site.write("a.json", lines(1, 2), "2020-01-01T10:00")
    site.write("b.json", lines(3), "2020-01-02T10:00")
    site.configure(f'timezone = "UTC"\n[consumers.c]\nsource = "logs"\nto = "{db.url}"')
    site.run("ingest", "--consumer", "c")
    return lambda: sorted(n for (n,) in db.sql("select id from logs"))


def differing(site, *arguments):
    found = site.records("verify", "--consumer", "c", "--json", *arguments, status=None)
    return [own["path"].rpartition("/")[2] for own in found]


def test_rows_deleted_by_hand_are_found_and_reloaded(site, db, loaded):
    site.run("verify", "--consumer", "c")
    db.sql("delete from logs where id = 2")
    site.run("verify", "--consumer", "c", status=3)
    assert differing(site) == ["a.json"] and differing(site, "--day", "2020-01-02") == []
    site.run("reload", "--consumer", "c", "--day", "2020-01-01", "--dry-run")
    assert loaded() == [1, 3]
    site.run("reload", "--consumer", "c", "--day", "2020-01-01")
    assert loaded() == [1, 2, 3] and differing(site) == []


def test_a_file_altered_under_its_old_stamp_is_found(site, loaded):
    site.write("b.json", lines(4), "2020-01-02T10:00")
    assert differing(site) == ["b.json"]
    site.run("reload", "--consumer", "c", "b.json")
    assert loaded() == [1, 2, 4] and differing(site) == []


def test_rows_from_before_a_correction_can_be_removed(site, loaded):
    site.write("b.json", lines(5, 6), "2020-01-02T11:00")
    site.run("ingest", "--consumer", "c", "--on-rewrite", "append", status=None)
    assert loaded() == [1, 2, 3, 5, 6]
    assert "removes 1 row" in site.run("reload", "--consumer", "c", "--day", "2020-01-02").stderr
    assert loaded() == [1, 2, 5, 6]


@pytest.mark.parametrize("is_seen", [False, True], ids=["by the reload", "by an ingest"])
def test_a_log_that_was_emptied_keeps_its_rows_unless_it_is_named(site, is_seen):
    command = [site.root, "--to", "out.db", "--consumer", "c", "--handler", "jsonfile"]
    site.write("app.log", lines(1, 2), "2020-01-01")
    site.run("ingest", *command)
    site.write("app.log", lines(3), "2020-01-02")
    if is_seen:
        site.run("ingest", *command)
    site.run("reload", *command, "--start", "none")
    site.run("verify", *command)
    assert site.loaded() == [1, 2, 3]
    site.run("reload", *command, "app.log")
    assert site.loaded() == [3]


def test_a_renamed_consumer_stops_until_it_is_told(site, loaded):
    site.config.write_text(site.config.read_text().replace("consumers.c", "consumers.d"))
    assert "marks rename c d" in site.run("ingest", "--consumer", "d", status=None).stderr
    site.run("marks", "rename", "c", "d")
    site.write("c.json", lines(4), "2020-01-03")
    site.run("ingest", "--consumer", "d")
    site.run("verify", "--consumer", "d")
    assert loaded() == [1, 2, 3, 4]


def test_a_lost_ledger_is_rebuilt(site, loaded):
    shutil.rmtree(site.state)
    assert "marks rebuild" in site.run("ingest", "--consumer", "c", status=None).stderr
    site.run("marks", "rebuild", "--consumer", "c")
    site.append("b.json", lines(4))
    site.run("ingest", "--consumer", "c")
    assert loaded() == [1, 2, 3, 4] and differing(site) == []


def test_a_replay_after_a_lost_ledger_repeats_nothing(site, loaded):
    shutil.rmtree(site.state)
    site.run("ingest", "--consumer", "c", "--replay", status=None)
    assert loaded() == [1, 2, 3]


def test_a_copied_root_stops_until_it_is_told(site, db):
    site.write("a.json", lines(1), "2020-01-01")
    site.run("ingest", site.root, "--to", db.url)
    copy = shutil.copytree(site.root, site.folder / "elsewhere/logs")
    assert "marks move" in site.run("ingest", copy, "--to", db.url, status=None).stderr
    site.run("marks", "move", "--from", site.root, "--to", copy)
    (copy / "b.json").write_text(lines(2))
    site.run("ingest", copy, "--to", db.url)
    assert sorted(n for (n,) in db.sql("select id from logs")) == [1, 2]


def test_a_forgotten_consumer_is_gone(site):
    site.write("a.json", lines(1), "2020-01-01")
    site.run("ingest", site.root, "--to", "out.db", "--consumer", "retired")
    site.run("marks", "forget", "retired", "--dry-run")
    assert "retired" in site.run("marks").stdout
    site.run("marks", "forget", "retired")
    assert "retired" not in site.run("marks").stdout


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_folder_is_verified_reloaded_and_rebuilt(site, kind):
    def loaded():
        return sorted(n for (n,) in duckdb.sql(f"select id from '{site.folder}/out/*.{kind}'").fetchall())

    site.write("a.json", lines(1, 2), "2020-01-01")
    site.write("b.json", lines(3), "2020-01-02")
    site.configure(f'[consumers.c]\nsource = "logs"\nto = "{kind}:{site.folder}/out"')
    site.run("ingest", "--consumer", "c")
    assert differing(site) == []
    site.write("a.json", lines(7), "2020-01-01")
    assert differing(site) == ["a.json"]
    site.run("reload", "--consumer", "c", "a.json")
    assert loaded() == [3, 7] and differing(site) == []
    site.write("b.json", lines(8, 9), "2020-01-03")
    site.run("ingest", "--consumer", "c", "--on-rewrite", "replace")
    assert loaded() == [7, 8, 9]
    shutil.rmtree(site.state)
    site.run("marks", "rebuild", "--consumer", "c")
    site.run("ingest", "--consumer", "c")
    assert loaded() == [7, 8, 9] and differing(site) == []


def test_reload_beside_the_daemon(site, db, loaded):
    site.daemon()
    db.sql("delete from logs where id = 2")
    site.run("reload", "--consumer", "c", "a.json")
    eventually(lambda: loaded() == [1, 2, 3])


def test_what_cannot_be_exact_is_refused(site):
    site.sql("create table logs (id integer)")
    site.write("a.json", lines(1), "2020-01-01")
    site.run("ingest", site.root, "--to", "out.db", "--consumer", "c")
    done = site.run("reload", "--consumer", "c", "a.json", status=None)
    assert done.returncode and "key" in done.stderr
    assert site.sql("select id from logs") == [(1,)]


def test_only_files_delivered_in_full_are_safe_to_delete(site):
    for name, content in {
        "whole": lines(1),
        "rejected": lines(2) + "{\n" + lines(3),
        "grown": lines(4),
    }.items():
        site.write(f"{name}.json", content, "2020-01-01")
    assert site.query(site.root, "--loaded", status=None) == []
    site.run("ingest", site.root, "--to", "out.db", status=3)
    site.append("grown.json", lines(5))
    site.write("new.json", lines(6), "2020-01-01")
    assert site.query(site.root, "--loaded") == [str(site.root / "whole.json")]
    site.run("query", site.root, "--to", "files.db")
    assert sqlite3.connect(site.folder / "files.db").execute("select count(*) from files").fetchone() == (4,)


@pytest.mark.parametrize("seed", range(2))
def test_a_keyed_table_agrees_with_its_files(site, db, seed):
    """After loads, corrections, replays and kills, each key has the value of the newest file with it."""
    rng, files = random.Random(seed), {}
    site.configure(
        'last_modified_file_regex = "/[0-9]{4}-[0-9]{2}-[0-9]{2}/"\n'
        f'[consumers.c]\nsource = "logs"\nto = "{db.url}"\nkey = ["id"]\non_rewrite = "replace"'
    )
    for step in range(8):
        for day in rng.sample(range(1, 6), 2):
            files[day] = dict.fromkeys(rng.sample(range(8), rng.randint(1, 5)), step * 10 + day)
            content = "".join(json.dumps({"id": key, "v": value}) + "\n" for key, value in files[day].items())
            site.write(f"2020-01-0{day}.json", content, 1_600_000_000 + step)
        command = ("ingest", "--consumer", "c", *["--replay"] * (rng.random() < 0.25))
        if rng.random() < 0.4:
            process = site.start(*command)
            time.sleep(rng.uniform(0.2, 0.7))
            process.kill()
            process.wait()
        site.run(*command)
        expected = {key: value for day in sorted(files) for key, value in files[day].items()}
        assert sorted(map(tuple, db.sql("select id, v from logs"))) == sorted(expected.items())
    site.run("verify", "--consumer", "c")


def test_nothing_is_safe_to_delete_once_the_table_is_gone(site, db, loaded):
    assert len(site.query("logs", "--loaded")) == 2
    db.sql("drop table logs")
    assert site.query("logs", "--loaded", status=1) == []


def test_reload_keeps_the_rows_of_a_damaged_file_and_of_others(site):
    site.write("a.json.gz", gzip.compress(lines(1, 2, 3).encode()), "2020-01-01")
    site.write("b.json", lines(4), "2020-01-01")
    site.write("c.json", lines(5), "2020-01-01")
    site.run("ingest", site.root, "--to", "out.db", "--consumer", "c")
    site.write("a.json.gz", gzip.compress(lines(1, 2, 3).encode())[:20], "2020-01-01")
    assert "cannot be read again" in site.run("reload", "--consumer", "c", "a.json.gz", status=1).stderr
    assert "1 record from 1 file" in site.run("reload", "--consumer", "c", "b.json").stderr
    assert site.loaded() == [1, 2, 3, 4, 5]


def test_a_program_gets_each_group_in_a_folder_of_links(site):
    for name in ("n1/a.index", "n1/a.meta", "n2/b.index", "n2/b.meta", "n2/lonely.index"):
        site.write(name, "x", "2020-01-01")
    site.write("../show", '#!/bin/sh\necho "$1" $(ls "$2")').chmod(0o755)
    site.configure(
        "file_pattern = 'index$'\ngroup_by = '/(n[0-9])/'\n[consumers.c]\nsource = 'logs'\n"
        "exec = './show {group} {dir}'\ncompanions = ['.meta']"
    )
    printed = site.run("ingest", "--consumer", "c").stdout
    assert sorted(printed.splitlines()) == ["n1 a.index a.meta", "n2 b.index b.meta"]


def test_a_consumer_made_of_flags_is_reloaded_as_it_was_loaded(site):
    site.write("2020/01/02/a.log", lines(1)), site.write("2020/01/02/other.json", lines(2))
    reader, day = ["--handler", "jsonfile"], ["--consumer", "c", "--day", "2020-01-02"]
    selecting = ["--layout", "%Y/%m/%d", "--file-pattern", r"\.log$"]
    site.run("ingest", site.root, "--to", "out.db", "--consumer", "c", *selecting, *reader)
    site.sql("delete from logs")
    assert differing(site) == ["a.log"]
    assert "last ran with --handler" in site.run("reload", *day, status=2).stderr
    site.run("reload", *day, *reader)
    assert site.loaded() == [1] and differing(site) == []
