"""`dirscand ingest`, as a process."""

import contextlib
import gzip
import itertools
import json
import os
import subprocess
import threading
import time

import pytest

from tests.support import COMMAND, eventually, ids, lines


def test_a_year_old_file_is_copied_in(site):
    site.write("a.json", lines(1))
    assert ids(site.records("ingest", site.root)) == [1]
    site.write("old.json", lines(2), mtime="2001-02-03")
    done = site.run("ingest", site.root, "--timezone", "UTC")
    assert json.loads(done.stdout) == {"id": 2}
    assert "window: from 2001-02-03T00:00:00Z" in done.stderr
    assert site.records("ingest", site.root) == []


def test_a_corrupt_gzip_beside_a_good_file(site):
    site.write("good.json", lines(1))
    site.write("bad.json.gz", gzip.compress(lines(2).encode())[:-9], mtime=1)
    runs = [site.run("ingest", site.root, status=3) for _ in range(3)]
    assert [run.stdout.count("\n") for run in runs] == [2, 0, 0]
    assert all("bad.json.gz: failed: corrupt gzip" in run.stderr for run in runs)
    site.write("bad.json.gz", gzip.compress(lines(2, 3).encode()))
    assert ids(site.records("ingest", site.root)) == [3]


def test_a_window_only_narrows_what_is_owed(site):
    site.write("old.json", lines(1), mtime="2018-01-01")
    site.write("new.json", lines(2))
    week = ["ingest", site.root, "--start", "now - 1 week"]
    assert ids(site.records(*week)) == [2]
    assert site.records(*week) == []
    assert site.query(site.root, "--start", "auto") == [str(site.root / "old.json")]
    assert ids(site.records("read", site.root, "--start", "auto")) == [1]
    assert site.run("ingest", site.root, "--dry-run").stdout == f"{site.root}/old.json\n"
    assert ids(site.records("ingest", site.root)) == [1]
    assert ids(site.records(*week, "--replay")) == [2]
    assert ids(site.records("ingest", site.root, "--start", "none", "--replay")) == [1, 2]


def test_undated_files_wait_for_start_none(site):
    site.write("undated.json", lines(1))
    command = ["ingest", site.root, "--last-modified-file-regex", r"\d{8}"]
    assert site.records(*command) == []
    assert ids(site.records(*command, "--start", "none")) == [1]


def test_a_closed_pipe_leaves_the_rest_owed(site):
    site.write("a.json", lines(*range(200_000)))
    with subprocess.Popen(
        [COMMAND, "ingest", site.root], env=site.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        first.stdout.close()
        assert b"Traceback" not in first.stderr.read()
    assert len(site.records("ingest", site.root)) == 200_000


def test_output_that_is_redirected_into_the_tree_is_not_read_back(site):
    site.write("a.json", lines(1))
    for _ in range(3):
        with open(site.root / "all.json", "a") as output:
            subprocess.run([COMMAND, "ingest", site.root], env=site.env, stdout=output, check=True)
    assert ids(map(json.loads, (site.root / "all.json").read_text().splitlines())) == [1]


def test_history_that_was_skipped_comes_after_a_reset_beside_the_daemon(site):
    site.configure(top='[consumers.store]\nsource = "logs"\nto = "out.db"')
    site.write("old/a.json", lines(1), mtime="2018-01-01")
    site.write("new/a.json", lines(2))
    site.run("marks", "skip", "logs", "--before", "2020")
    site.daemon()
    eventually(lambda: site.loaded() == [2])
    site.run("marks", "reset", "logs")
    eventually(lambda: site.loaded() == [1, 2])


def test_a_dry_run_knows_the_floor_that_the_first_run_will_inherit(site):
    site.write("old.json", lines(1), mtime="2018-01-01")
    new = site.write("new.json", lines(2))
    site.run("marks", "skip", site.root, "--before", "2020")
    assert site.run("ingest", site.root, "--to", "out.db", "--dry-run").stdout == f"{new}\n"


@pytest.mark.parametrize("runner", ["follow", "daemon"])
@pytest.mark.parametrize("pattern", ["", r"file_pattern = '^app\d\.log$'"], ids=["all names", "live names"])
def test_a_live_writer_and_logrotate(site, needs, runner, pattern):
    """Each log has its own directives. The writer pauses for copytruncate, which would drop its lines."""
    needs("logrotate")
    schemes = [
        "create; compress; delaycompress",
        "create; compress; delaycompress; extension .log",
        "create; compress; delaycompress; addextension .old; olddir old; createolddir",
        "copytruncate; extension .log",
        "copytruncate; compress; olddir old; createolddir",
        "copy; compress",
    ]
    paths = [site.write(f"app{n}.log") for n in range(len(schemes))]
    site.configure(
        f'handler = "jsonfile"\n{pattern}', top='[consumers.store]\nsource = "logs"\nto = "out.db"'
    )
    process = site.daemon() if runner == "daemon" else site.start("ingest", "--consumer", "store", "--follow")
    eventually(lambda: [c["sequence"] for c in site.status()["consumers"]] not in ([], [None]))
    rounds, numbers, stop = int(os.environ.get("ROTATIONS", 12)), itertools.count(), threading.Event()
    locks = [threading.Lock() for _ in paths]

    def write():
        while not stop.wait(0.002):
            for path, lock in zip(paths, locks):
                with lock, open(path, "a") as file:
                    file.write(lines(next(numbers)))

    (writer := threading.Thread(target=write)).start()
    try:
        for _, (path, lock, scheme) in itertools.product(range(rounds), list(zip(paths, locks, schemes))):
            config = site.folder / "logrotate.conf"
            config.write_text(f"{path} {{\nrotate {rounds + 1}\n" + scheme.replace("; ", "\n") + "\n}\n")
            with lock if "copytruncate" in scheme else contextlib.nullcontext():
                subprocess.run(
                    ["logrotate", "-f", "-s", site.folder / "logrotate.state", config], capture_output=True
                )
            time.sleep(0.02)
    finally:
        stop.set()
        writer.join()
    written = list(range(next(numbers)))
    eventually(lambda: set(site.loaded()) == set(written))
    eventually(lambda: [c["held_files"] + c["backlog_files"] for c in site.status()["consumers"]] == [0])
    process.terminate()
    assert process.wait() == 0
    assert site.sql("select id, group_concat(_file) from logs group by id having count(*) > 1") == []
    site.run("status", "--check")
