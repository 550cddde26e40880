"""The daemon as operators meet it: systemd, reloads, consumers, monitoring and permissions."""

import grp
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from dirscand.config.configuration import Configuration
from dirscand.daemon.supervisor import Nursery, Supervised
from tests.support import Site, eventually, free_port, ids, lines

CONSUMER = '[consumers.store]\nsource = "logs"\nto = "out.db"\n'


def test_the_notify_protocol(site):
    site.configure()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0dirscand-test-{os.getpid()}")
        systemd.settimeout(60)
        site.env |= {"NOTIFY_SOCKET": f"@dirscand-test-{os.getpid()}", "WATCHDOG_USEC": "300000"}

        def expect(pattern):
            while not re.match(pattern, systemd.recv(4096).decode()):
                pass

        for n in range(100):
            site.write(f"{n}/a")
        daemon = site.start("daemon", "--max-ops-per-second", "10")
        assert systemd.recv(4096) == b"READY=1"
        for pattern in ("STATUS=logs: crawling", "WATCHDOG=1", "WATCHDOG=1"):
            expect(pattern)
        daemon.send_signal(signal.SIGHUP)
        expect(r"RELOADING=1\nMONOTONIC_USEC=\d+")
        expect("READY=1")
        daemon.terminate()
        expect("STOPPING=1")
        assert daemon.wait() == 0
    assert site.status()["daemon"] == {"running": False}


def test_a_reload_takes_a_good_configuration_and_survives_a_bad_one(site):
    site.configure()
    site.write("../second/a")
    daemon = site.daemon()
    site.configure("recursion_depth = 'deep'")
    daemon.send_signal(signal.SIGHUP)
    eventually(
        lambda: "keeping the old configuration: sources.logs.recursion_depth" in daemon.log.read_text()
    )
    site.configure('[sources.second]\npath = "second"')
    assert [source["mode"] for source in site.status()["sources"]] == ["watched", "not watched"]
    daemon.send_signal(signal.SIGHUP)
    eventually(lambda: [source["mode"] for source in site.status()["sources"]] == ["watched", "watched"])
    assert daemon.log.read_text().count("logs: up to date") == 1


def test_one_daemon_for_each_state_folder(site):
    daemon = site.daemon(site.root)
    assert f"process {daemon.pid}" in site.run("daemon", site.root, status=1).stderr


def test_a_failing_consumer_holds_up_no_other(site):
    site.write("../blocked", "a file where a folder is needed")
    site.configure(top=CONSUMER + '[consumers.broken]\nsource = "logs"\nto = "jsonl:blocked/out"')
    daemon = site.daemon()
    for n in range(3):
        site.append("a.json", lines(n))
        eventually(lambda n=n: site.loaded() == list(range(n + 1)))
    eventually(lambda: any(problem.startswith("broken: ") for problem in site.status()["problems"]))
    (site.folder / "blocked").unlink()
    eventually(lambda: [consumer["backlog_files"] for consumer in site.status()["consumers"]] == [0, 0])
    daemon.terminate()
    assert daemon.wait() == 0
    assert ids(site.published("blocked/out")) == [0, 1, 2]
    assert daemon.log.read_text().count("consumer broken: ") == 1


def test_a_failing_consumer_is_started_again_after_longer_and_longer_pauses(site):
    site.write("../blocked", "a file where a folder is needed")
    configuration = Configuration(str(site.config), state_dir=str(site.state))
    consumer = configuration.consumer(str(site.root), None, {}, {"to": f"jsonl:{site.folder}/blocked/out"})
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    with closing(Nursery()) as nursery:
        supervised, starts = Supervised(consumer, configuration.state, nursery, clock), []
        for clock.seconds in range(16):
            if supervised.is_due():
                supervised.start()
                starts.append(clock.seconds)
                eventually(lambda: supervised.tend() or not supervised.status()["running"])
    assert starts == [0, 1, 3, 7, 15]


def test_consumers_end_with_a_killed_daemon_and_obey_requests(site):
    site.configure(top=CONSUMER)
    site.write("a.json", lines(1))
    daemon = site.daemon()
    eventually(site.loaded)
    site.sql("update logs set id = 99")
    site.run("marks", "reset", "--consumer", "store")
    eventually(lambda: site.loaded() == [1])
    daemon.kill()
    eventually(lambda: site.run("ingest", "--consumer", "store", status=None).returncode == 0)


def test_a_follower_watches_by_itself_and_gives_way_to_a_daemon(site):
    follower = site.start("ingest", site.root, "--to", "out.db", "--follow")

    def delivers(n):
        site.append("a.json", lines(n))
        eventually(lambda: site.loaded() == list(range(n + 1)))

    delivers(0)
    daemon = site.daemon(site.root)
    delivers(1)
    daemon.kill()
    delivers(2)
    follower.send_signal(signal.SIGINT)
    assert follower.wait() == 0


def test_a_follower_with_a_window_leaves_the_rest_owed(site):
    site.write("old/a.json", lines(1), mtime="2018-01-01")
    site.write("new/a.json", lines(2))
    window = ["--start", "2020", "--end", "now"]
    follower = site.start("ingest", site.root, "--to", "out.db", "--follow", *window)
    eventually(lambda: site.loaded() == [2])
    site.write("../soon/a.json", lines(3), mtime=time.time() + 2).parent.rename(site.root / "soon")
    eventually(lambda: site.loaded() == [2, 3])
    follower.terminate()
    follower.wait()
    assert site.load().records == 1


def test_one_silent_host_among_a_hundred(site):
    for n in range(100):
        site.write(f"node{n}/a.json", mtime=time.time() - (3 * 86400 if n == 42 else 60))
    site.write("node42/wrong clock.json", mtime="2099-01-01")
    site.configure("group_by = '/(node\\d+)/'\nexpect_every = '1 day'")
    site.run("scan")
    assert "node42 is silent since" in site.run("status", "--check", status=3).stdout
    (source,) = site.status()["sources"]
    assert (len(source["groups"]), [group["name"] for group in source["groups"] if group["silent"]]) == (
        100,
        ["node42"],
    )
    site.write("node42/b.json")
    site.run("scan")
    site.run("status", "--check")


def test_metrics(site):
    from prometheus_client.parser import text_string_to_metric_families as parse

    site.write('odd"\n{host}/a.json', lines(1))
    port = free_port()
    site.configure(
        "group_by = '/logs/([^/]+)/'", top=f'[metrics]\nport = {port}\ntextfile = "out.prom"\n{CONSUMER}'
    )
    site.daemon()
    eventually(site.loaded)
    written = site.folder / "out.prom"
    eventually(lambda: written.exists() and "dirscand_group" in written.read_text())  # after the first crawl
    served = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics"
    )
    for text in (served.read().decode(), (site.folder / "out.prom").read_text()):
        samples = {sample.name: sample for family in parse(text) for sample in family.samples}
        assert (samples["dirscand_ok"].value, samples["dirscand_source_files"].value) == (1, 1)
        assert samples["dirscand_group_files"].labels == {"source": "logs", "group": 'odd"\\n{host}'}


def test_lines_for_the_journal_carry_their_priority(site):
    with open(site.folder / "journal", "w") as journal:
        found = os.fstat(journal.fileno())
        site.env["JOURNAL_STREAM"] = f"{found.st_dev}:{found.st_ino}"
        site.start("daemon", "missing", stderr=journal).wait()
    assert (site.folder / "journal").read_text().startswith("<3>error: path: ")


def test_the_units_are_valid_and_hardened(site, needs):
    needs("systemd-analyze")
    site.run("units", "units")
    folder = site.folder / "units"
    for unit in (
        "dirscand.service",
        "dirscand-ingest@.service",
        "dirscand-ingest@.timer",
        "user/dirscand.service",
    ):
        done = subprocess.run(["systemd-analyze", "verify", folder / unit], capture_output=True, text=True)
        assert (done.returncode, [line for line in done.stderr.splitlines() if "dirscand" in line]) == (0, [])
    for unit in ("dirscand.service", "dirscand-ingest@.service"):
        command = ["systemd-analyze", "security", "--offline=true", "--threshold=20", folder / unit]
        assert subprocess.run(command, capture_output=True).returncode == 0
    users = ["systemd-sysusers", "--dry-run", "--root", site.folder, folder / "dirscand.sysusers"]
    assert subprocess.run(users, capture_output=True).returncode == 0
    assert "exists" in site.run("units", "units", status=2).stderr


@pytest.fixture
def shared_site():
    """A site that other users can reach, and a way to run the command as one of them."""
    if os.geteuid() != 0 or not shutil.which("setpriv"):
        pytest.skip("needs root and setpriv")
    site = Site(tempfile.mkdtemp())
    site.folder.chmod(0o777)
    # Python may live in a private folder. A mount namespace opens a way to it, for that process alone.
    script = "set -e"
    for home in map(Path, (sys.base_prefix, sys.prefix, Path(__file__).parent.parent)):
        if private := next((p for p in reversed((home, *home.parents)) if not p.stat().st_mode & 1), None):
            pytest.skip("the project is in a private folder") if home != Path(sys.base_prefix) else None
            spare = tempfile.mkdtemp(dir=site.folder)
            script += f"; mount --bind {home} {spare}; mount -t tmpfs -o mode=755 none {private}"
            script += f"; mkdir -p {home}; mount --bind {spare} {home}"

    def user(uid, *groups):
        joined = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
        drop = ["setpriv", f"--reuid={uid}", f"--regid={uid}", joined]
        return {"prefix": ["unshare", "-m", "sh", "-c", f'{script}; exec "$@"', "sh", *drop]}

    if site.run("--version", status=None, **user(61001)).returncode:
        pytest.skip("cannot run as another user")
    yield site, user
    site.close()
    shutil.rmtree(site.folder)


def test_the_group_can_query_and_ingest_and_others_can_read_nothing(shared_site):
    site, user = shared_site
    group = grp.getgrgid(pwd.getpwnam("nobody").pw_gid)
    site.configure(top=f'group = "{group.gr_name}"')
    path = site.write("a.json", lines(1))
    service, member, other_member = (user(uid, group.gr_gid) for uid in (61001, 61002, 61003))
    daemon = site.daemon(**service)
    assert site.query("logs", **member) == [str(path)]
    assert ids(site.records("ingest", "logs", **member)) == [1]
    site.run("status", "--check")  # as root, which must leave nothing that the others cannot use
    daemon.terminate()
    daemon.wait()
    site.append("a.json", lines(2))
    assert ids(site.records("ingest", "logs", **other_member)) == [2]
    site.daemon(**service)
    outsider = user(61004)
    assert "Permission denied" in site.run("query", "logs", "--cached", status=1, **outsider).stderr
    assert subprocess.run([*outsider["prefix"], "ls", site.state], capture_output=True).returncode


def test_unreadable_directories_and_files_lose_nothing(shared_site):
    site, user = shared_site
    someone = user(61001)
    site.write("open/a.json", lines(1))
    site.write("shut/b.json", lines(2))
    site.write("half/c.json", lines(3))
    assert len(site.query(site.root, **someone)) == 3
    site.write("open/secret.json", lines(4)).chmod(0o600)
    (site.root / "shut").chmod(0o700)
    (site.root / "half").chmod(0o744)
    done = site.run("ingest", site.root, status=3, **someone)
    assert done.stdout == lines(1)
    assert all(
        re.search(f"{name}.*Permission denied", done.stderr) for name in ("shut", "half", "secret.json")
    )
    assert len(site.query(site.root, status=3, **someone)) == 4
    site.daemon(site.root, **someone)
    subprocess.run(["chmod", "-R", "a+rX", site.root], check=True)
    assert ids(site.records("ingest", site.root, **someone)) == [2, 3, 4]
