"""Flags that narrow a source use the index that is there, and indexes that nothing uses go."""

import os
import random
import shutil

import pytest

from tests.support import eventually, ids, lines

CHOICES = {
    "file_pattern": [None, r"\.log$", "^a"],
    "directory_pattern": [None, "/x", "/^(?!.*y)/"],
    "exclude": [None, ["b*"], ["y/", "*.1"], ["*.log", "!a.log", "x/y/"], ["!*.tmp"]],
    "recursion_depth": [None, 0, 1],
}


def indexes(site):
    return len(list(site.state.glob("index/*.db")))


def test_the_answers_and_records_are_those_of_an_index_of_its_own(site):
    rng, numbers = random.Random(1), iter(range(10**6))
    folders, names = ("", "x/", "y/", "x/y/", "x/y/z/"), ("a.log", "b.log", "a.json", "c.tmp")
    for name in (folder + name for folder in folders for name in names):
        site.write(name, lines(next(numbers)))
    site.names()
    cases = [{key: rng.choice(own) for key, own in CHOICES.items()} for _ in range(25)]
    for _ in range(2):
        for at, options in enumerate(cases):
            own = {"state_dir": site.folder / f"own{at}"}
            assert site.names(**options) == site.names(**options, **own), options
            options = options | {"handler": "jsonfile", "consumer": f"c{at}"}
            assert site.take(**options) == site.take(**options, **own), options
        for folder in folders:
            site.append(folder + "a.log", lines(next(numbers))).rename(site.root / folder / "a.log.1")
            site.write(folder + "a.log", lines(next(numbers)))
    widening = {repr(own) for own in cases if any(glob.startswith("!") for glob in own["exclude"] or ())}
    assert indexes(site) <= 1 + len(widening)


def test_a_consumer_whose_pattern_widens_gets_what_it_had_not_selected(site):
    site.write("a.json", lines(1)), site.write("b.json", lines(2))
    site.names()
    assert [site.take(file_pattern=own, consumer="c") for own in ("^a", "^b", None)] == [[1], [2], []]


def test_with_the_daemon_there_is_no_crawl_and_no_second_index(site):
    site.configure()
    wanted = site.write("a.json", lines(1))
    site.write("b.json", lines(2)), site.write("deep/a.json", lines(3))
    site.daemon()
    flags = ["logs", "--file-pattern", "^a", "--recursion-depth", "0"]
    assert site.query(*flags) == [str(wanted)]
    assert site.run("query", *flags, "--count").stdout == "1\n"
    site.start("ingest", *flags, "--to", "out.db", "--follow")
    site.append("a.json", lines(4))
    eventually(lambda: site.loaded() == [1, 4])
    eventually(lambda: [own["backlog_files"] for own in site.status()["consumers"]] == [0])
    assert indexes(site) == 1


@pytest.mark.parametrize("by", ["a command", "the daemon"])
def test_an_index_that_nothing_has_used_goes(site, by):
    site.configure()
    other = shutil.copytree(site.root, site.folder / "other")
    site.run("scan", other, "--retention", "2d")
    site.run("scan", other, "--retention", "4d", "--layout", "%Y")
    for used in site.state.glob("run/*.used"):
        os.utime(used, (used.stat().st_mtime - 3 * 86400,) * 2)
    site.run("scan") if by == "a command" else site.daemon()
    eventually(lambda: indexes(site) == 2)
    assert sorted(own["options"] != "" for own in site.status()["sources"]) in ([False], [False, True])


def test_status_answers_from_the_wider_index(site):
    site.write("a.json"), site.write("b.json")
    site.run("scan", site.root)
    found = site.status(site.root, "--file-pattern", "^a")
    assert found["ok"] and found["sources"][0]["files"] == 1


def test_a_stopped_timer_still_shows_once_its_index_has_gone(site):
    site.write("a.json", lines(1), "2020-01-01")
    site.run("ingest", site.root, "--to", "out.db", "--max-lag", "0.01s")
    shutil.rmtree(site.state / "index")
    assert "nothing has looked" in site.run("status", "--check", status=3).stdout


@pytest.mark.parametrize("running", [False, True], ids=["alone", "beside the daemon"])
def test_verify_and_reload_keep_to_the_narrowed_files(site, running):
    site.configure('[consumers.c]\nsource = "logs"\nto = "jsonl:out"\nroll_age = 0\non_rewrite = "append"')
    for first in (1, 3):
        site.write("a.json", lines(first), first), site.write("b.json", lines(first + 1), first)
        site.run("ingest", "--consumer", "c", status=None)
    daemon = running and site.daemon()
    narrowed = ["--consumer", "c", "--file-pattern", "^a"]
    assert "b.json" not in site.run("verify", *narrowed, status=3).stdout
    site.run("reload", *narrowed, "--start", "none")
    site.run("verify", *narrowed)
    if daemon:
        daemon.terminate(), daemon.wait()
    site.run("ingest", "--consumer", "c")
    assert ids(site.published()) == [2, 3, 4]


@pytest.mark.parametrize("command", [["reload"], ["ingest", "--replay"]])
def test_a_file_that_was_away_during_a_replay_is_not_replayed_on_its_return(site, command):
    site.write("a.json", lines(1), 1)
    away = site.write("b.json", lines(2), 1)
    site.run("ingest", site.root, "--to", "jsonl:out")
    away.rename(site.folder / "away")
    site.run(*command, site.root, "--to", "jsonl:out", "--start", "none")
    (site.folder / "away").rename(away)
    site.run("ingest", site.root, "--to", "jsonl:out")
    assert ids(site.published()).count(2) == 1


def test_a_narrowed_replay_repeats_no_other_file(site):
    site.write("a.json", lines(1), 1), site.write("b.json", lines(2), 1)
    for flags in ([], ["--replay", "--file-pattern", "^a"], []):
        site.run("ingest", site.root, "--to", "jsonl:out", *flags)
    assert ids(site.published()) == [1, 1, 2]


def test_a_floor_cannot_be_set_for_only_some_files(site):
    site.write("a.json", lines(1), 1), site.write("b.json", lines(2), 1)
    skip = ["marks", "skip", site.root, "--before", "2020-01-01", "--file-pattern", "^a"]
    assert "all of a consumer's files" in site.run(*skip, status=2).stderr
    site.run("ingest", site.root, "--to", "out.db", "--file-pattern", "^a")
    site.run(*skip)
    assert site.loaded() == [1]
