"""Ten million files: 50 hosts, 2,000 days, 100 files a day. Hosts share inodes, to spare the disk."""

import os
from datetime import timedelta

from tests.bench.harness import memory, ours, race_row, row
from tests.bench.make_tree import FIRST_DAY
from tests.bench.querying import our_times, watchman_time
from tests.support import eventually


def make(root):
    for day in (FIRST_DAY + timedelta(days=n) for n in range(2000)):
        folders = [f"{root}/node{host:03}/{day:%Y/%m/%d}" for host in range(50)]
        for folder in folders:
            os.makedirs(folder)
        for job in range(100):
            when = day + timedelta(seconds=job * 800 + 7)
            name = f"job-{job}-{when:%Y-%m-%dT%H.%M.%S}.json"
            open(first := f"{folders[0]}/{name}", "w").close()
            os.utime(first, (when.timestamp(),) * 2)
            for folder in folders[1:]:
                os.link(first, f"{folder}/{name}")


def measure(bench):
    tree = bench.made("tenfold", make)
    peak = bench.peak_memory(ours("scan", tree))
    assert bench.indexed() == 10_000_000
    row("10 million files: peak memory of a crawl", f"{peak:.0f} MB", "", "150 MB", peak <= 150)
    daemon = bench.site.daemon(tree, until="ready")
    eventually(lambda: "up to date" in daemon.log.read_text(), 1800)
    row("10 million files in 103,000 directories: daemon's memory", f"{memory(daemon.pid):.0f} MB")
    answer, python, command = our_times(bench, tree)
    bench.site.close()  # both at once would pass the watch limit
    peers = watchman_time(bench, tree, answer)
    race_row("10 million files: one day, from Python", python | peers, "as on A")
    race_row(
        "10 million files: one day, from the command",
        command | peers,
        "2x Watchman",
        peers["Watchman"] >= 2 * command["dirscand"],
    )
