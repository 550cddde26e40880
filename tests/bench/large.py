"""Single files of several gigabytes."""

import subprocess
import sys
from functools import partial

from tests.bench.harness import ours, row
from tests.bench.wide import BLOCKS

COUNT_READS = """
import sys
from dirscand import DirectoryScanner
list(DirectoryScanner(sys.argv[2], last_modified_start="auto"))  # loads the code
read = lambda: int(open("/proc/self/io").read().split()[1])
before = read()
with DirectoryScanner(sys.argv[1], consumer="large", last_modified_start="auto") as scanner:
    assert len(list(scanner)) == 1
print(read() - before)
"""


def make(name, gigabytes, folder):
    head, block, tail = BLOCKS[name]()
    with open(folder / name, "wb") as file:
        file.writelines([head, *[block] * (gigabytes * 10**9 // len(block)), tail])


def measure(bench):
    for name, gigabytes in (("lines.json", 5), ("table.csv", 5), ("array.json", 1)):
        folder = bench.made(f"large-{name}", partial(make, name, gigabytes))
        bench.forget()
        peak = bench.peak_memory(ours("ingest", folder, "--consumer", "large"))
        row(f"one {gigabytes} GB {name}: peak memory", f"{peak:.0f} MB", "", "300 MB", peak < 300)
        if name == "lines.json":
            into = bench.peak_memory(ours("ingest", folder, "--to", "parquet:out"))
            row("the same into Parquet", f"{into:.0f} MB", "", "300 MB", into < 300)
            with open(folder / name, "ab") as file:
                file.write(b'{"appended": true}\n')
            read = int(
                subprocess.check_output(
                    [sys.executable, "-c", COUNT_READS, folder, bench.site.write("a.json", "[{}]").parent],
                    env=bench.site.env,
                )
            )
            row(
                "one line appended to it: all bytes read, state included",
                f"{read / 1000:.0f} kB",
                "",
                "1 MB",
                read < 10**6,
            )
