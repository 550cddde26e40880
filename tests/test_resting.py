"""A consumer of the daemon holds no process while it is idle, and misses nothing for that."""

import os
import signal
from pathlib import Path

import pytest

from tests.support import eventually, lines

CHANGES = {3: 'max_lag = "1h"', 5: 'on_rewrite = "append"'}


@pytest.fixture
def resting(site):
    """Starts the daemon, and waits until its consumer rests."""

    def start(source=""):
        site.configure(source, '[consumers.c]\nsource = "logs"\nto = "out.db"')
        site.run("ingest", "--consumer", "c", "--settle", "0")
        site.append("a.json", lines(2))
        site.run("ingest", "--consumer", "c", "--settle", "0")
        daemon = site.daemon()
        tasks = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
        eventually(lambda: site.status()["consumers"][0]["idle"] and not tasks.read_text())
        return daemon

    site.write("a.json", lines(1))
    return start


def test_it_holds_its_lock_and_wakes_for_a_write_and_for_a_request(site, resting):
    resting()
    site.run("status", "--check")
    assert "is being run by" in site.run("ingest", "--consumer", "c", status=1).stderr
    site.sql("update logs set id = 99")
    site.run("marks", "reset", "--consumer", "c")
    eventually(lambda: site.loaded() == [1, 2])
    eventually(lambda: site.status()["consumers"][0]["idle"])
    site.append("a.json", lines(3))
    eventually(lambda: site.loaded() == [1, 2, 3])


def test_its_logs_stay_open_wherever_they_go(site, resting):
    resting()
    with open(site.root / "a.json", "a") as log:
        os.rename(log.name, site.folder / "far away")
        log.write(lines(3))
    eventually(lambda: site.loaded() == [1, 2, 3])
    eventually(lambda: site.status()["consumers"][0]["idle"])
    with open(site.folder / "far away", "a") as log:
        log.write(lines(4))
    eventually(lambda: site.loaded() == [1, 2, 3, 4])


def test_they_stay_open_when_it_gets_a_new_configuration(site, resting):
    daemon = resting()
    with open(site.root / "a.json", "a", buffering=1) as log:
        os.rename(log.name, site.folder / "far away")
        for n, is_idle in ((3, False), (5, True)):
            log.write(lines(n))
            eventually(lambda: n in site.loaded() and site.status()["consumers"][0]["idle"] >= is_idle)  # noqa: B023
            site.config.write_text(site.config.read_text().replace('out.db"', f'out.db"\n{CHANGES[n]}'))
            daemon.send_signal(signal.SIGHUP)
            eventually(lambda: daemon.log.read_text().count("reloaded the") == 1 + is_idle)  # noqa: B023
            log.write(lines(n + 1))
        eventually(lambda: site.loaded() == [1, 2, 3, 4, 5, 6])
    site.run("status", "--check")


def test_it_notices_an_emptied_table(site, resting):
    resting()
    site.sql("delete from logs")
    eventually(lambda: "was emptied" in site.run("status").stdout)


def test_it_fills_a_deleted_database_again(site, resting):
    resting()
    for _ in range(2):
        (site.folder / "out.db").unlink()
        eventually(lambda: (site.folder / "out.db").exists() and site.loaded() == [1, 2], 45)
        eventually(lambda: site.status()["consumers"][0]["idle"])
    site.run("status", "--check")


def test_it_sees_a_write_behind_a_symlink(site, resting):
    (target := site.folder / "elsewhere").mkdir()
    (target / "b").touch()
    os.utime(target / "b", (1, 1))
    (site.root / "b.json").symlink_to(target / "b")
    resting('poll_interval = "1h"')
    (target / "new").write_text(lines(3))
    (target / "new").rename(target / "b")
    eventually(lambda: site.loaded() == [1, 2, 3])
