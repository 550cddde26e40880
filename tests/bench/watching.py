"""The daemon on a million files: memory, idle cost, latency and a burst."""

import os
import random
import shutil
import time
from contextlib import closing
from pathlib import Path

from dirscand.index import schema
from dirscand.index.queries import Index
from tests.bench.harness import duration, memory, row, timed
from tests.support import eventually, lines


def p99(write, arrived, count=300):
    """Of the time from the start of a write until it shows."""
    waits, rng = [], random.Random(1)
    for n in range(count):
        time.sleep(rng.random() * 0.04)
        started = time.perf_counter()
        write(n)
        while not arrived(n):
            time.sleep(0.0005)
        waits.append(time.perf_counter() - started)
    return sorted(waits)[count * 99 // 100]


def cpu_seconds(pid):
    return (
        sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir())
        / 1e9
    )


def measure(bench):
    tree, site = bench.tree("A"), bench.site
    daemon = site.daemon(tree)
    before = cpu_seconds(daemon.pid)
    time.sleep(35)  # long enough to hold a poll
    idle = (cpu_seconds(daemon.pid) - before) / 35 * 100
    resident = int(Path(f"/proc/{daemon.pid}/statm").read_text().split()[1]) * 4096 / 1e6
    row("A: daemon's memory (resident)", f"{resident:.0f} MB", "", "100 MB", resident <= 100)
    row("A: daemon's idle CPU", f"{idle:.2f}%", "", "0.5%", idle < 0.5)

    (path,) = (site.state / "index").glob("*.db")
    probes = [os.fsencode(f"{tree}/node{n % 100:03}/2025/03/01/probe-{n}") for n in range(300)]
    with closing(schema.connect(str(path))) as connection:
        index = Index(connection)
        try:
            wait = p99(
                lambda n: open(probes[n], "w").close(),
                lambda n: index.lookup(os.path.dirname(probes[n]), os.path.basename(probes[n])),
            )
            row("A: write to visible in the index, p99", duration(wait), "", "50 ms", wait <= 0.05)
            for folders in (200, 1):
                burst(index, tree / "burst", folders, 1_000_300)
        finally:
            shutil.rmtree(tree / "burst", ignore_errors=True)
            for probe in filter(os.path.exists, probes):
                os.unlink(probe)

    site.close()
    site.configure(top='[consumers.store]\nsource = "logs"\nto = "out.db"')
    site.write("a.json", lines(-1))
    daemon = site.daemon()
    eventually(site.loaded)
    wait = p99(lambda n: site.append("a.json", lines(n)), lambda n: n in site.loaded())
    row("daemon's consumer: line written to row committed, p99", duration(wait), "", "250 ms", wait <= 0.25)
    row("daemon with one consumer: memory", f"{memory(daemon.pid):.0f} MB")
    site.config.write_text("")


def burst(index, root, folders, before):
    def write():
        rng = random.Random(1)
        for folder in range(folders):
            os.makedirs(f"{root}/{folder}")
            for _ in range(200_000 // folders):
                descriptor = os.open(
                    f"{root}/{folder}/{rng.getrandbits(64):x}.json", os.O_CREAT | os.O_WRONLY
                )
                os.write(descriptor, b"{}\n")
                os.close(descriptor)

    writing = timed(write)
    lag = timed(lambda: eventually(lambda: index.count() == before + 200_000))
    rate, writer = 200_000 / (writing + lag), 200_000 / writing
    work = f"A: a burst of 200,000 files in {folders} {'directories' if folders > 1 else 'directory'}"
    row(
        work,
        f"{rate:,.0f} files/s, none missed",
        f"the writer {writer:,.0f} files/s",
        "25,000 or the writer's",
        rate >= min(25_000, 0.95 * writer),
    )
    shutil.rmtree(root)
    eventually(lambda: index.count() == before)
