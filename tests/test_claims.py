"""Exit 0 and a green status are claims, and are made only when they are true."""

import bz2
import gzip
import json
import lzma
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from dirscand import DirscandError
from dirscand.dating.patterns import Pattern
from dirscand.ledger.blocks import zstd
from dirscand.storage import mounts
from tests.support import eventually, free_port, ids, lines, slow_mount, walk

STORE = '[consumers.store]\nsource = "logs"\nto = "out.db"\n'
on_servers = pytest.mark.parametrize("db", ["postgresql", "mysql"], indirect=True)


def problems(site):
    return " ".join(site.status()["problems"])


def loaded(db):
    try:
        return [n for (n,) in db.sql("select id from logs order by id")]
    except Exception:  # each driver has its own error for a missing table
        return None


@pytest.mark.parametrize("elsewhere", [{"to": "b.db"}, {"table": "other"}])
def test_a_named_consumer_goes_elsewhere_once(site, elsewhere):
    for n, flags in enumerate([{}, elsewhere, {}, elsewhere, {}]):
        site.write(f"{n}.json", lines(n))
        site.load(name="one", **flags)
    assert site.loaded() == [0, 1, 2, 3, 4]


def test_a_folder_that_missed_loads_is_refused(site):
    for n, folder in enumerate("ab"):
        site.write(f"{n}.json", lines(n))
        site.load(f"jsonl:{site.folder}/{folder}", name="one")
    with pytest.raises(DirscandError, match="missed loads that went elsewhere"):
        site.load(f"jsonl:{site.folder}/a", name="one")


def test_another_ledgers_destination_with_the_same_number_of_loads(site):
    site.write("a.json", lines(1))
    site.load()
    site.run("ingest", site.root, "--to", "other.db", "--state-dir", "other state", "--consumer", "one")
    site.load("own.db", name="one")
    shutil.copy(site.folder / "other.db", site.folder / "own.db")
    with pytest.raises(DirscandError, match="the ledger knows of 1 others"):
        site.load("own.db", name="one")


@pytest.mark.parametrize("busy", [False, True])
def test_the_sqlite_file_is_deleted_under_a_follower(site, busy):
    site.write("a.json", lines(1))
    site.start("ingest", site.root, "--to", "out.db", "--follow")
    eventually(lambda: (site.folder / "out.db").exists() and site.loaded())
    for path in site.folder.glob("out.db*"):
        path.unlink()
    site.append("a.json", lines(2) * busy)
    eventually(lambda: (site.folder / "out.db").exists() and site.loaded() == [1, 2][: 1 + busy])


def test_the_table_is_emptied_or_dropped_under_a_follower(site, db):
    site.write("a.json", lines(1))
    follower = site.start("ingest", site.root, "--to", db.url, "--follow")
    eventually(lambda: loaded(db))
    db.sql("delete from logs")
    site.append("a.json", lines(2))
    eventually(lambda: "table logs was emptied" in problems(site))
    assert "table logs is empty" in follower.log.read_text()
    site.run("rejects", "clear")
    eventually(lambda: not problems(site))
    db.sql("drop table logs")
    eventually(lambda: loaded(db) == [1, 2])


@on_servers
def test_a_connection_that_was_dropped_is_opened_again(site, db):
    follower = site.start("ingest", site.root, "--to", db.url, "--follow")
    for n in range(3):
        site.append("a.json", lines(n))
        eventually(lambda n=n: loaded(db) == list(range(n + 1)))
        if n == 1:
            db.server.crash()
            eventually(lambda: "its last run failed" in problems(site))
            db.server.start()
        elif db.kind == "mysql":  # as wait_timeout does
            for (session,) in db.sql(
                "select id from information_schema.processlist"
                " where db = database() and id != connection_id()"
            ):
                db.sql(f"kill {session}")
        else:
            db.sql(
                "select pg_terminate_backend(pid) from pg_stat_activity where"
                " datname = current_database() and pid != pg_backend_pid()"
            )
    eventually(lambda: not problems(site))
    assert follower.poll() is None
    assert "Traceback" not in follower.log.read_text()


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_timers_ingest_fails_to_connect(site, scheme):
    site.configure(
        top=f'[consumers.store]\nsource = "logs"\nto = "{scheme}://u:secret@127.0.0.1:{free_port()}/d"'
    )
    assert "consumer store" in site.run("check", status=1).stderr
    site.run("ingest", "--consumer", "store", status=1)
    shown = site.run("status", "--check", status=3).stdout
    assert ("its last run failed" in shown, "secret" in shown) == (True, False)
    site.configure(top=STORE)
    site.run("ingest", "--consumer", "store")
    site.run("status", "--check")


def test_check_tries_each_destination_and_changes_nothing(site, db):
    site.configure(
        top=f'[consumers.c]\nsource = "logs"\nto = "{db.url}"\n'
        '[consumers.d]\nsource = "logs"\nto = "jsonl:x/y"'
    )
    site.run("check")
    assert sorted(os.listdir(site.folder)) == ["dirscand.toml", "logs"]
    assert db.kind == "sqlite" or not db.sql(
        "select 1 from information_schema.tables where table_name = 'logs' and table_schema = 'public'"
    )
    site.write("../x", "a file where a folder is needed")
    assert "consumer d" in site.run("check", status=1).stderr


def test_a_consumer_is_suspended_killed_or_kept_waiting(site):
    site.configure(top=STORE)
    site.write("a.json", lines(1))
    follower = site.start("ingest", "--consumer", "store", "--follow")
    eventually(lambda: site.loaded() and site.status()["ok"])
    with closing(sqlite3.connect(site.folder / "out.db", timeout=60)) as other_program:
        other_program.execute("begin immediate")
        site.append("a.json", lines(2))
        eventually(lambda: "locked by another program" in problems(site))
        assert "waiting for" in follower.log.read_text()
    eventually(lambda: site.status()["ok"])
    follower.send_signal(signal.SIGSTOP)
    eventually(lambda: "is suspended" in problems(site))
    follower.kill()
    eventually(lambda: "was killed" in problems(site))
    site.run("ingest", "--consumer", "store")
    site.run("status", "--check")


def test_a_backlog_older_than_max_lag(site):
    site.configure(top=STORE + "max_lag = 1")
    site.run("ingest", "--consumer", "store")

    def grows_and_lags():
        site.append("a.json", lines(1))
        site.run("scan")
        return "max_lag is 1 second" in problems(site)

    eventually(grows_and_lags)
    site.configure(top=STORE + 'max_lag = "1h"')
    site.run("status", "--check")


def test_a_python_caller_that_fails(site):
    with pytest.raises(KeyError), site.scanner(start="auto", consumer="mine") as scanner:
        list(scanner)
        raise KeyError("a secret")
    assert problems(site).endswith(": KeyError")
    site.take(consumer="mine")
    site.run("status", "--check")


def test_files_that_nothing_reads_and_ends_that_stay_held(site):
    path = site.write("a.pdf", "x")
    site.run("ingest", site.root)
    assert "no reader takes 1 file" in site.run("status", "--check", status=3).stdout
    path.unlink()
    site.write("b.json", lines(1) + "\0" * 20)
    site.run("ingest", site.root, "--max-lag", "0.1")
    assert eventually(lambda: problems(site)).count("has been held") == 1


def test_a_backlog_of_files_that_were_never_statted(site):
    site.configure("last_modified_file_regex = '\\d{8}'", top=STORE)
    site.run("ingest", "--consumer", "store")
    site.write("20270101.json", lines(1))
    site.run("query", "logs")
    assert [(c["backlog_files"], c["backlog_bytes"]) for c in site.status()["consumers"]] == [(1, None)]


@pytest.mark.parametrize("immutable", ["", "immutable = true"])
def test_a_query_during_a_throttled_start_on_an_index_that_a_window_left(site, immutable):
    site.configure(f"layout = '%Y'\n{immutable}")
    for n in range(40):
        site.write(f"2020/{n}/a")
    site.run("query", "logs", "--start", "2020", "--end", "2020-06")
    for n in range(40):
        site.write(f"2020/{n}/b")
    site.daemon("--max-ops-per-second", "5", until="ready")
    done = site.run("query", "logs", "--start", "2020")
    assert done.stdout.count("\n") == 80 or "catching up" in done.stderr


def test_an_immutable_daemon_and_a_caller_that_is_not(site):
    site.write("a.json", lines(1), mtime=1)
    assert ids(site.records("ingest", site.root)) == [1]
    site.write("a.json", lines(2), mtime=1, mode="a")
    site.daemon(site.root, "--immutable")
    assert "takes files to be immutable" in site.run("ingest", site.root, "--dry-run").stderr
    assert ids(site.records("ingest", site.root, "--refresh")) == [2]


def test_refresh_is_exact_on_a_polled_mount(site, slowfs):
    site.write("../server/old.json", lines(1), mtime=1)
    site.write("../server/new.json", lines(2))
    with slow_mount(slowfs, site.folder / "server", site.root, SLOWFS_CACHE="3600"):
        site.daemon(site.root)
        assert site.take() == [1, 2]
        site.clock.ahead += 10  # on a network mount, only a second look shows that a file has come to rest
        assert site.take() == []
        site.append("../server/old.json", lines(3))
        site.append("../server/new.json", lines(4))
        site.write("../server/sub/more.json", lines(5))
        said = site.run("ingest", site.root).stderr
        assert ("polled, as of" in said, "writes to older files: as of" in said) == (True, True)
        done = site.run("ingest", site.root, "--refresh")
        assert (ids(map(json.loads, done.stdout.splitlines())), "as of" in done.stderr) == ([3, 4, 5], False)


def test_one_hung_directory_holds_up_no_other(site, slowfs):
    for name in ("a", "b"):
        site.write(f"../{name}/sub/first")
    with (
        slow_mount(slowfs, site.folder / "a", site.root / "a") as hanging,
        slow_mount(slowfs, site.folder / "b", site.root / "b"),
    ):
        site.daemon(site.root, "--poll-interval", "0.2")
        hanging.send_signal(signal.SIGSTOP)
        eventually(lambda: "logs/a: the file system does not answer" in problems(site))
        site.write("../a/sub/late")
        for n in range(3):
            site.write(f"../b/sub/{n}")
            eventually(lambda n=n: f"b/sub/{n}" in site.names(cached=True))
        hanging.send_signal(signal.SIGCONT)
        eventually(lambda: not problems(site) and site.query(site.root) == walk(site.root))


def test_only_known_file_systems_are_local_whatever_their_names():
    rows = [
        ("ext4", "/архив"),
        ("cvfs", "/Åland"),
        ("vxfs", "/a\\040b"),
        ("nfs4", "/x\x0by"),
        ("fuse.sshfs", "/c"),
    ]
    table = "".join(f"{n} 1 0:{n} / {point} rw - {kind} none rw\n" for n, (kind, point) in enumerate(rows))
    found = [(mount.point.decode(), mount.is_local) for mount in mounts.parse(table.encode())]
    assert found == [("/архив", True), ("/Åland", False), ("/a b", False), ("/x\x0by", False), ("/c", False)]


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd()], ids=lambda module: module.__name__)
def test_damage_in_a_later_stream_fails_the_file_after_its_good_lines(site, module):
    first, second = module.compress(lines(1).encode()), module.compress(lines(2).encode())
    site.write("a.json", first + b"junk" + second[4:], mtime=1)
    done = site.run("ingest", site.root, status=3)
    assert (done.stdout, "failed: corrupt" in done.stderr) == (lines(1), True)
    site.write("a.json", first + b"\0" * 8 + second + b"\0" * 4, mtime=1)
    assert site.run("ingest", site.root).stdout == lines(2)


def test_a_truncated_gzip_gives_its_good_lines(site):
    packed = gzip.compress(lines(*range(50_000)).encode())
    site.write("a.json.gz", packed[:-100], mtime=1)
    assert len(site.records("ingest", site.root, status=3)) > 49_900


def test_zstd_with_a_long_window(site):
    packer = zstd().ZstdCompressor(options={zstd().CompressionParameter.window_log: 28})
    site.write("a.json.zst", packer.compress(lines(1).encode()) + packer.flush())
    assert site.take() == [1]


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"/\x{e9}/u", "é", "e"),
        (r"/^[\x{410}-\x{44f}]+$/u", "архив", "x"),
        (r"/a\x9b/", "a\x9b", "a\tb"),
        (r"/\Q\x41\E|\\x42/", r"\x41", "A"),
        (r"{\.json$}i", "a.JSON", "a.jsonl"),
        (r"(\.json$)i", "a.JSON", "a.jsonl"),
        (r"<^a\d{2}>", "a12", "a1"),
        ("(a|b)s", "as", "a"),
    ],
)
def test_patterns_mean_what_they_do_in_php(pattern, matching, other):
    assert (
        bool(Pattern(pattern).search(matching.encode("latin-1" if "9b" in pattern else "utf-8"))),
        bool(Pattern(pattern).search(other.encode())),
    ) == (True, False)


@pytest.mark.parametrize("start", [None, "auto"])
def test_files_may_be_listed_in_the_middle_of_a_loop(site, start):
    for n in range(3):
        site.write(f"{n}.json", lines(*range(n * 90_000, (n + 1) * 90_000)), mtime=n)
    with site.scanner(start=start) as scanner:
        listed = [len(scanner.files()) for record in scanner if record["id"] % 100_000 == 0]
        assert (listed, scanner.records_parsed) == ([3, 2, 1] if start else [3, 3, 3], 270_000)
    site.write("0.json", lines(1, 2), mtime=0)
    with site.scanner(end="@0") as scanner, pytest.raises(DirscandError, match="a later loop has taken over"):
        for _ in scanner:
            next(iter(scanner))


def test_timeline_shows_the_true_gaps(site):
    # In a zone where it is about noon, so that no day ends during the test.
    now = datetime.now(UTC)
    zone = f"{12 - now.hour:+03}:00"
    for days in (2, 3, 4, 6):
        site.write(f"{now + timedelta(days=-days, hours=12 - now.hour):%Y-%m-%d}.log")
    command = [
        "timeline",
        site.root,
        "--timezone",
        zone,
        "--last-modified-file-regex",
        r"[\d-]{10}",
        "--json",
    ]
    for start, expected in (
        ([], [1, 0, 1, 1, 1, 0]),
        (["--start", "-4 days"], [1, 1, 1, 0]),
        (["--start", "-1 day"], [0]),
    ):
        assert [slot["files"] for slot in json.loads(site.run(*command, *start).stdout)] == expected


@pytest.mark.parametrize("restore", [shutil.copyfile, os.replace])
@pytest.mark.parametrize("killed", [False, True])
def test_a_backup_is_put_over_a_followers_sqlite_file(site, restore, killed):
    site.write("a.json", lines(0))
    site.load()
    shutil.copyfile(site.folder / "out.db", site.folder / "backup.db")
    site.append("a.json", lines(*range(1, 2000)))
    site.load()
    follower = site.start("ingest", site.root, "--to", "out.db", "--follow")
    site.append("a.json", lines(2000))
    eventually(lambda: len(site.loaded()) == 2001)
    site.append("a.json", lines(2001))  # in case that the test's own reading kept the WAL from being emptied
    eventually(lambda: site.status()["consumers"][0]["backlog_files"] == 0)
    assert (site.folder / "out.db-wal").stat().st_size == 0
    follower.send_signal(signal.SIGKILL if killed else signal.SIGSTOP)
    os.waitid(os.P_PID, follower.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
    restore(site.folder / "backup.db", site.folder / "out.db")
    site.append("a.json", lines(2002))
    if killed:
        site.load()
    else:
        follower.send_signal(signal.SIGCONT)
        eventually(lambda: site.status()["consumers"][0]["backlog_files"] == 0)
    eventually(lambda: site.loaded() == list(range(2003)))


def test_a_timer_that_never_ran_or_has_stopped(site):
    site.configure(top=STORE + 'max_lag = "1ms"\n')
    site.write("a.json", lines(1))
    site.run("scan")
    eventually(lambda: "store: its backlog is" in problems(site))
    site.run("ingest", "--consumer", "store")
    assert "nothing has looked for new files" in problems(site)


def test_a_file_that_is_compressed_twice_fails(site):
    site.write("a.json.gz", gzip.compress(gzip.compress(b'{"id": 1}\n')))
    site.load()
    assert "1 file failed" in problems(site)


@pytest.mark.parametrize("padding", [0, 1000], ids=["held back", "read twice"])
def test_nothing_is_delivered_of_a_stream_with_a_wrong_checksum(site, padding):
    text = "".join(f'{{"id": {n}{" " * padding}}}\n' for n in range(20_000)).encode()
    damaged = gzip.compress(text, 0).replace(b'"id": 77', b'"id": 99', 1)
    site.write("a.json.gz", gzip.compress(text, 1) + damaged, mtime=1)
    assert site.load().failed == 1
    assert site.loaded() == list(range(20_000))


def test_a_run_by_hand_keeps_the_timers_max_lag(site):
    site.write("a.json", lines(1))
    site.load(max_lag="1ms")
    site.load()
    assert "max_lag" in problems(site)
