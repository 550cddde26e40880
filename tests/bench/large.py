"""Single files of several gigabytes."""

import subprocess
import sys
from functools import partial

from tests.bench.harness import ours, row
from tests.bench.wide import BLOCKS

COUNT_READS = """
import sys
from dirscand import DirectoryScanner
import dirscand.ingest.delivery, dirscand.ingest.handout, dirscand.ingest.plain, dirscand.crawl.crawler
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
        run = bench.run(" ".join(map(str, ours("ingest", folder, "--consumer", "large", "> /dev/null"))))
        speed = f"{gigabytes * 1000 / run.seconds:.0f} MB/s"
        row(
            f"one {gigabytes} GB {name}: memory",
            f"{run.megabytes:.0f} MB, at {speed}",
            "",
            "200 MB",
            run.megabytes < 200,
        )
        if name == "lines.json":
            with open(folder / name, "ab") as file:
                file.write(b'{"appended": true}\n')
            read = int(
                subprocess.check_output([sys.executable, "-c", COUNT_READS, folder], env=bench.site.env)
            )
            row(
                "one line appended to it: all bytes read, state included",
                f"{read / 1000:.0f} kB",
                "",
                "1 MB",
                read < 10**6,
            )
