"""A daemon with a hundred sources, and a consumer for each."""

import time
from pathlib import Path

from tests.bench.harness import duration, memory, row, timed
from tests.bench.watching import cpu_seconds, p99
from tests.support import eventually, lines

SOURCES = 100


def measure(bench):
    site = bench.site

    def has(source, n):
        path = site.folder / f"out{source}.db"
        return path.exists() and site.sql(f"select 1 from s{source} where id = {n}", path.name)

    def rests():
        return not Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text()

    tables = ""
    for n in range(SOURCES):
        site.write(f"hundred/{n}/a.json", lines(-1), "2020-01-01")
        tables += f'[sources.s{n}]\npath = "logs/hundred/{n}"\n'
        tables += f'[consumers.c{n}]\nsource = "s{n}"\nto = "out{n}.db"\n'
    site.config.write_text(tables)
    ready = timed(lambda: site.daemon(until="ready, with"))
    daemon = site.processes[-1]
    loaded = ready + timed(
        lambda: eventually(lambda: daemon.log.read_text().count("1 record from") == SOURCES)
    )
    result = f"{duration(ready)}; all first loads are done after {duration(loaded)}"
    row("100 sources and 100 consumers: ready", result, "", "5 s", ready <= 5)
    time.sleep(3)
    eventually(rests)
    before, peak = cpu_seconds(daemon.pid), 0
    for _ in range(35):  # long enough to hold a poll
        time.sleep(1)
        peak = max(peak, memory(daemon.pid))
        assert rests()
    idle = (cpu_seconds(daemon.pid) - before) / 35 * 100
    row("the same, idle", f"{peak:.0f} MB; {idle:.1f}% of a core", "", "300 MB; 2%", peak <= 300 and idle < 2)

    waits = []
    for source in (7, 42, 99):
        eventually(rests)
        site.append(f"hundred/{source}/a.json", lines(0))
        waits.append(timed(lambda: eventually(lambda: has(source, 0))))  # noqa: B023
    row(
        "the same: a write to an idle one reaches its table, worst of 3",
        duration(max(waits)),
        "",
        "1 s",
        max(waits) <= 1,
    )
    wait = p99(lambda n: site.append("hundred/99/a.json", lines(n + 1)), lambda n: has(99, n + 1))
    row("the same: a busy one's p99", duration(wait), "", "250 ms", wait <= 0.25)
    site.config.write_text("")
