"""A real daemon keeps the index equal to the disk, or says that it cannot."""

import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import eventually, ids, lines, slow_mount, walk

FAST = ["--poll-interval", "0.2"]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def indexed(site):
    """What the daemon has put in the index, without asking it to."""
    return sorted(file.path for file in site.scanner(cached=True).files())


def fresh(site):
    return {file.path: file.size for file in site.scanner().files()}


def on_disk(site):
    return {path: os.path.getsize(path) for path in walk(site.root)}


def problems(site):
    return " ".join(site.status()["problems"])


def test_events_reach_the_index_unasked(site):
    site.daemon(site.root)
    site.write("a/b/c.json", "1")
    eventually(lambda: indexed(site) == walk(site.root))
    shutil.rmtree(site.root / "a")
    eventually(lambda: indexed(site) == [])
    assert site.status()["sources"][0]["mode"] == "watched"


def test_a_query_sees_every_write_that_returned_before_it(site):
    site.daemon(site.root)
    for n in range(150):
        site.append(f"{n % 7}/{n % 11}/{n % 5}", "x")
        assert fresh(site) == on_disk(site)
    assert sorted(os.listdir(site.root)) == list("0123456")


def test_a_tree_is_renamed_in_and_then_written_to(site):
    site.daemon(site.root)
    for n in range(30):
        site.write(f"../built/x/y/{n}")
        os.rename(site.folder / "built", site.root / str(n))
        os.makedirs(site.root / "t/sub")
        os.rename(site.root / "t", site.root / f"d{n}")
    assert fresh(site) == on_disk(site)
    for n in range(30):
        site.append(f"{n}/x/y/{n}", "more")
        site.write(f"d{n}/sub/new")
    assert fresh(site) == on_disk(site)


def test_directories_are_swapped_and_moved_out(site):
    site.write("a/sub/f", "1")
    site.write("b/sub/f", "22")
    site.daemon(site.root)
    for old, new in (("a", "t"), ("b", "a"), ("t", "b")):
        os.rename(site.root / old, site.root / new)
    assert fresh(site) == on_disk(site)
    site.append("a/sub/f", "333")
    os.rename(site.root / "b", site.folder / "away")
    site.write("../away/sub/g")
    assert fresh(site) == on_disk(site)
    assert site.status()["sources"][0]["watched"] == 3


def test_symlinks(site):
    site.write("real/a", "1")
    site.write("../one/f", "1")
    site.write("../two/g", "1")
    site.write("../target", "1")
    for name, target in (("alias", "real"), ("../hop", "one"), ("out", "../hop"), ("file", "../target")):
        (site.root / name).symlink_to(target)
    site.daemon(site.root)
    site.write("real/b", "1")
    site.append("../one/f", "2")
    site.append("../target", "2")
    sizes = {"real/a": 1, "real/b": 1, "alias/a": 1, "alias/b": 1, "file": 2}
    relative = lambda: {os.path.relpath(path, site.root): size for path, size in fresh(site).items()}  # noqa: E731
    assert relative() == sizes | {"out/f": 2}
    (site.folder / "hop").unlink()
    (site.folder / "hop").symlink_to("two")
    assert relative() == sizes | {"out/g": 1}


def test_a_write_shows_under_all_hard_links(site):
    site.write("b/other")
    os.link(site.write("a/file", "1", mtime=1), site.root / "b/link")
    site.daemon(site.root)
    for name in ("a/file", "b/link", "a/file"):
        site.append(name, "more")
        assert fresh(site) == on_disk(site)


def test_a_root_that_is_a_link_is_retargeted(site):
    site.write("one/a.json", lines(1))
    site.write("two/b.json", lines(2))
    (site.folder / "current").symlink_to("logs/one")
    site.config.write_text('[sources.logs]\npath = "current"\n[consumers.c]\nsource = "logs"\nto = "out.db"')
    site.daemon()
    eventually(site.loaded)
    (site.folder / "new").symlink_to("logs/two")
    (site.folder / "new").rename(site.folder / "current")
    eventually(lambda: site.loaded() == [1, 2])


def test_a_listing_that_fails_at_the_start_hides_nothing_below_it(site, slowfs):
    site.write("../server/d/e/a")
    switch = site.folder / "fault"
    with slow_mount(slowfs, site.folder / "server", site.root, fault=switch):
        site.run("scan", site.root)
        switch.write_text(str(errno.EIO))
        site.daemon(site.root, *FAST)
        switch.unlink()
        eventually(lambda: not problems(site))
        site.write("../server/d/e/new")
        eventually(lambda: indexed(site) == walk(site.root))


def test_the_root_is_deleted_or_replaced(site):
    site.write("a")
    site.daemon(site.root)
    shutil.rmtree(site.root)
    eventually(lambda: "No such file" in problems(site))
    site.write("b")
    eventually(lambda: indexed(site) == walk(site.root))
    os.rename(site.root, site.folder / "old")
    site.write("x/c")
    assert fresh(site) == on_disk(site)
    site.write("x/d")
    assert fresh(site) == on_disk(site)
    site.run("status", "--check")


def test_odd_names_are_indexed_and_printed_intact(site):
    site.daemon(site.root)
    for name in (os.fsdecode(b"\xff/\xfe.json"), "new\nline.json", "-rf.json", "\x1b[2J.json"):
        site.write(name, lines(1))
    assert site.query(site.root) == walk(site.root)
    assert sorted(row["path"] for row in site.records("query", site.root, "--format", "jsonl")) == walk(
        site.root
    )
    assert len(site.records("ingest", site.root)) == 4
    assert site.query(site.root / os.fsdecode(b"\xff")) == walk(site.root)[-1:]


def test_the_queue_overflows_while_the_daemon_is_paused(site):
    daemon = site.daemon(site.root)
    daemon.send_signal(signal.SIGSTOP)
    for n in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1000):
        open(f"{site.root}/{n}", "w").close()
    site.write("late/unwatched")
    daemon.send_signal(signal.SIGCONT)
    assert fresh(site) == on_disk(site)
    assert "overflowed" in daemon.log.read_text()
    site.append("late/unwatched", "x")
    assert fresh(site) == on_disk(site)


def test_at_the_watch_limit_the_most_active_directories_keep_their_watches(site):
    # The limit belongs to a user namespace of the daemon's own, so the machine's stays as it is.
    limited = ["unshare", "-Ur", "sh", "-c", 'echo 5 > /proc/sys/user/max_inotify_watches && exec "$@"', "sh"]
    if subprocess.run([*limited, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    for n in range(20):
        site.write(f"{n}/a")
    daemon = site.daemon(site.root, *FAST, prefix=limited)
    eventually(lambda: [(s["watched"], s["polled"]) for s in site.status()["sources"]] == [(5, 16)])
    assert "fs.inotify.max_user_watches" in problems(site)
    for n in range(20):
        site.write(f"{n}/b")
    eventually(lambda: indexed(site) == walk(site.root))
    assert "polled, as of" in site.run("query", site.root).stderr

    def is_watched(path):
        # Through cat, which goes on if a descriptor is closed meanwhile.
        watches = subprocess.getoutput(f"cat /proc/{daemon.pid}/fdinfo/*")
        return f" ino:{path.stat().st_ino:x} " in watches

    for n in (3, 12):
        eventually(lambda n=n: site.append(f"{n}/a", "x") and is_watched(site.root / str(n)))


def test_a_network_mount_is_polled_with_no_option_set(site, slowfs):
    site.write("local/a")
    site.write("../server/b")
    with slow_mount(slowfs, site.folder / "server", site.root / "mount"):
        daemon = site.daemon(site.root)
        assert site.status()["sources"][0]["mode"] == "watched and polled"
        site.write("../server/c")
        assert "polled, as of" in site.run("query", site.root).stderr
        assert site.query(site.root, "--refresh") == walk(site.root)
        daemon.kill()
        site.daemon(site.root, *FAST)
        site.write("../server/new/d")
        eventually(lambda: indexed(site) == walk(site.root))


def test_the_sweep_finds_what_raised_no_event(site):
    os.link(site.write("a", "1", mtime=1), site.folder / "other name")
    site.daemon(site.root, "--sweep-interval", "0.3")
    site.append("../other name", "2")
    eventually(lambda: fresh(site) == on_disk(site))


def test_an_empty_mount_point_is_an_outage(site, slowfs):
    site.write("../server/x/a.json", lines(1))
    mount = (slowfs, site.folder / "server", site.root)
    with slow_mount(*mount):
        site.daemon(site.root, *FAST)
        assert ids(site.records("ingest", site.root)) == [1]
    eventually(lambda: "is it unmounted?" in problems(site))
    assert site.query(site.root, status=3) == [f"{site.root}/x/a.json"]
    assert site.records("ingest", site.root, "--retention", "0", status=3) == []
    site.write("../server/x/b.json", lines(2))
    with slow_mount(*mount):
        eventually(lambda: not problems(site))
        assert ids(site.records("ingest", site.root, "--refresh")) == [2]


@as_root
def test_a_local_mount_comes_and_goes_under_the_root(site):
    site.write("mount/below")
    site.daemon(site.root)
    if subprocess.run(["mount", "-t", "tmpfs", "none", site.root / "mount"], capture_output=True).returncode:
        pytest.skip("may not mount")
    try:
        site.write("mount/above")
        assert fresh(site) == on_disk(site)
        site.write("mount/more")
        assert fresh(site) == on_disk(site)
    finally:
        subprocess.run(["umount", site.root / "mount"], check=True)
    assert fresh(site) == on_disk(site)


@pytest.mark.parametrize("fault", [errno.EIO, errno.ESTALE, errno.EACCES, "hang"])
def test_listings_fail_or_hang_and_then_recover(site, slowfs, fault):
    site.write("../server/a")
    site.configure('[sources.remote]\npath = "mount"', top="poll_interval = 0.2")
    switch = site.folder / "fault"
    with slow_mount(slowfs, site.folder / "server", site.folder / "mount", fault=switch) as server:
        daemon = site.daemon(until="remote: up to date")
        server.send_signal(signal.SIGSTOP) if fault == "hang" else switch.write_text(str(fault))
        site.write("../server/b")
        eventually(lambda: "remote: " in problems(site))
        assert site.query("remote", status=3) == [f"{site.folder}/mount/a"]
        site.write("c")
        assert site.query("logs") == walk(site.root)
        server.send_signal(signal.SIGCONT) if fault == "hang" else switch.unlink()
        eventually(lambda: not problems(site))
        eventually(lambda: len(site.query("remote")) == 2)
        server.send_signal(signal.SIGSTOP)
        daemon.terminate()
        # Linux lets no thread end whose request FUSE's server has taken up. So only the main one is awaited.
        eventually(lambda: Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z")
        server.send_signal(signal.SIGCONT)
        assert daemon.wait() == 0


def test_a_dead_or_stuck_daemon_gives_no_stale_answer(site):
    daemon = site.daemon(site.root)
    daemon.send_signal(signal.SIGSTOP)
    site.write("a")
    done = site.run("query", site.root)
    assert (done.stdout.split(), "stuck" in done.stderr) == (walk(site.root), True)
    daemon.kill()
    daemon.wait()
    site.write("b")
    assert site.query(site.root) == walk(site.root)
    assert "the daemon has died" in site.run("status", "--check", status=3).stdout


def test_queries_and_scans_work_during_the_first_crawl(site):
    for n in range(60):
        site.write(f"{2000 + n % 3}/{n}/a")
    source = [site.root, "--layout", "%Y"]
    site.daemon(*source, "--max-ops-per-second", "100", until="ready")
    scan = site.start("scan", *source)
    assert len(site.query(*source, "--start", "2002")) == 20
    assert site.query(*source) == walk(site.root)
    assert scan.wait() == 0


def test_an_interrupted_crawl_is_not_begun_again(site, needs):
    needs("strace")
    for n in range(100):
        site.write(f"{n}/file{n}.json", mtime=1)
    daemon = site.daemon(site.root, "--max-ops-per-second", "60", until="ready")
    eventually(lambda: site.status()["sources"][0]["files"] > 10)
    daemon.kill()
    daemon.wait()
    done = site.status()["sources"][0]["files"]
    site.run("scan", site.root, "--immutable", prefix=["strace", "-f", "-e", "trace=%file", "-o", "trace"])
    assert (site.folder / "trace").read_text().count('"file') == 100 - done


def test_after_a_restart_answers_come_at_once_and_changes_are_found(site):
    for n in range(100):
        site.write(f"{n}/a", mtime=1)
    first = site.daemon(site.root)
    site.write("7/noticed")
    first.terminate()
    first.wait()
    site.append("7/a", "in place")
    site.write("7/new")
    site.write("8/new")
    slow = site.daemon(site.root, "--max-ops-per-second", "2", until="ready")
    done = site.run("query", site.root)
    assert done.stdout.count("\n") >= 100
    assert "catching up, as of" in done.stderr
    slow.kill()
    site.daemon(site.root)
    assert fresh(site) == on_disk(site)


def test_a_damaged_or_deleted_index_is_rebuilt(site):
    site.write("a")
    site.run("scan", site.root)
    (index,) = (site.state / "index").glob("*.db")
    index.write_bytes(b"x" * 50_000)
    assert "damaged; rebuilding" in site.daemon(site.root).log.read_text()
    for doomed in (site.state / "index", site.state):
        shutil.rmtree(doomed.rename(site.folder / "doomed"))  # at one go, as the daemon makes it anew
        site.write(doomed.name)
        assert fresh(site) == on_disk(site)
        site.write("more/" + doomed.name)
        eventually(lambda: indexed(site) == walk(site.root))


@as_root
def test_a_full_disk_degrades_the_daemon_until_there_is_room(site):
    site.state.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "none", site.state], capture_output=True
    ).returncode:
        pytest.skip("may not mount")
    try:
        daemon = site.daemon(site.root)
        subprocess.run(["sh", "-c", "cat /dev/zero > filler"], cwd=site.state, capture_output=True)
        for n in range(300):
            site.write(f"{n}/a")
        eventually(lambda: "cannot keep the index" in problems(site))
        (site.state / "filler").unlink()
        eventually(lambda: not problems(site))
        assert indexed(site) == walk(site.root)
        assert daemon.poll() is None
    finally:
        site.close()
        subprocess.run(["umount", "-l", site.state], check=True)


def test_a_file_that_is_written_constantly_costs_few_updates(site):
    site.daemon(site.root)
    (log,) = (site.state / "index").glob("*.db-wal")
    commits = lambda: int.from_bytes(Path(str(log)[:-3] + "shm").read_bytes()[8:12], "little")  # noqa: E731
    before = commits()
    with open(site.root / "busy", "wb", buffering=0) as file:
        for _ in range(200_000):
            file.write(b"x")
    assert fresh(site) == on_disk(site)
    assert 0 < commits() - before < 2000
