"""Inputs that invite more than linear time or memory, each also at ten times the size."""

import json
import os
import shutil
import subprocess
import time

from tests.bench.harness import duration, ours, row
from tests.bench.watching import p99
from tests.support import eventually, lines

WEB = '10.0.0.1 - {} [01/Jul/2021:03:17:06 +0000] "GET / HTTP/1.1" OK 1 "-" "curl/8.0"\n'


def new_fields(count, names=10**9):
    return {"a.json": "".join(json.dumps({"id": n, f"field {n % names}": n}) + "\n" for n in range(count))}


def rotations(count):
    days = (time.strftime("%Y%m%d", time.gmtime(n * 86400 + 10**9)) for n in range(count))
    return {"a.json": lines(-1)} | {f"a.json-{day}": lines(n) for n, day in enumerate(days)}


def array(count, more=""):
    return {"a.json": "[" + ",".join(f'{{"id": {n}}}' for n in range(count)) + more + "]"}


# The smaller size, the files for a size, and more flags.
CASES = {
    "ever-new field names, into Parquet": (12_000, new_fields, ["--to", "parquet:out"]),
    "records that each have one of 900 fields, into Parquet": (
        100_000,
        lambda count: new_fields(count, 900),
        ["--to", "parquet:out"],
    ),
    "brackets in a web log's line": (
        3000,
        lambda n: {"a.log": WEB.format(" [" * n)},
        ["--handler", "webserverlog"],
    ),
    "`[]` values on one line": (10**7, lambda n: {"a.json": '{"a": [' + "[]," * n + "[]]}\n"}, []),
    "rejects": (300_000, lambda n: {"a.json": ("bad\n" + lines(1)) * n}, []),
    "blank lines": (10**7, lambda n: {"a.json": lines(1) + "\n" * n}, []),
    "dated rotations of one log": (1000, rotations, []),
    "elements of a JSON array, which then gains one": (300_000, array, []),
}


def cost(bench, flags):
    """CPU time, and the memory of its largest process."""
    site, quiet = bench.site, subprocess.DEVNULL
    command = ours("ingest", site.root, "--settle", "0", *flags)
    process = subprocess.Popen(
        ["/usr/bin/time", "-o", bench.output, "-f", "%U %S %M", *command],
        env=site.env,
        cwd=site.folder,
        stdout=quiet,
        stderr=quiet,
    )
    assert process.wait() in (0, 3)
    user, system, peak = map(float, bench.output.read_text().split()[-3:])
    return f"{duration(user + system)}, {peak / 1000:.0f} MB"


def start_with(bench, files):
    bench.forget()
    shutil.rmtree(bench.site.root)
    for name, content in files.items():
        bench.site.write(name, content, mtime=1)


def measure(bench):
    for work, (size, files, flags) in CASES.items():
        results = []
        for count in (size, 10 * size):
            start_with(bench, files(count))
            results.append(cost(bench, flags))
            if files is array:
                bench.site.write("a.json", array(count, ',{"id": -1}')["a.json"], mtime=2)
                results[-1] = cost(bench, flags)
        row(f"{size:,} {work}", results[0], results[1])
    row(
        "a create and a delete among 50,000 files, to their row",
        *(among(bench, n) for n in (50_000, 500_000)),
    )
    start_with(bench, {"a.json": ""})


def among(bench, count):
    site = bench.site
    start_with(bench, {"first.json": lines(-1)})
    for n in range(count):
        os.close(os.open(f"{site.root}/{n}.json", os.O_CREAT))
    time.sleep(4)
    site.run("ingest", site.root, "--to", "out.db")
    site.start("ingest", site.root, "--to", "out.db", "--follow")
    site.append("first.json", lines(-2))
    eventually(lambda: -2 in site.loaded())
    time.sleep(10)  # for its first passes

    def change(n):
        site.write(f"new-{n}.json", lines(n))
        os.unlink(site.root / f"{n}.json")

    worst = p99(change, lambda n: n in site.loaded(), count=30)
    site.close()
    return f"{duration(worst)} at worst"
