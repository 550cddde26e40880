"""Many one-record files: what each costs, beside a bare loop, and whether memory stays flat."""

import compileall
import subprocess
import sys
from pathlib import Path

from tests.bench.harness import ours, race_row, row
from tests.bench.wide import tiny_files
from tests.support import PROJECT

BARE_LOOP = """
import os, sys, xxhash
for folder in os.scandir(sys.argv[1]):
    for entry in os.scandir(folder):
        file = os.open(entry.path, os.O_RDONLY)
        xxhash.xxh3_128_digest(os.read(file, 65536))
        os.close(file)
"""


def first_release(folder):
    subprocess.run(f"git -C {PROJECT} archive 7991404 dirscand | tar -x", shell=True, cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=1)


def measure(bench):
    ten = bench.made("ten-small", tiny_files(1, 10))
    old = bench.made("first-release", first_release)
    entrants = {"0.1.0": f"PYTHONPATH={old} {sys.executable} -P -m dirscand ingest {ten} --to out.db"}
    times = bench.race(
        entrants | {"dirscand": ours("ingest", ten, "--to", "out.db")}, bench.forget, repeats=11
    )
    race_row("ten small files into SQLite", times, "1x 0.1.0", times["dirscand"] <= times["0.1.0"])

    tree = bench.made("tiny", tiny_files(100, 1000))
    entrants = {"a loop that opens, reads and hashes": [sys.executable, "-c", BARE_LOOP, tree]}
    entrants["dirscand"] = ours("ingest", tree, "--to", "jsonl:out")
    times = bench.race(entrants, bench.forget, repeats=5)
    assert len(bench.site.published()) == 100_000
    loop, own = times.values()
    race_row("100,000 one-record files to JSON lines", times, "0.29x the loop", own <= 3.5 * loop)
    (ledger,) = Path(bench.site.state, "ledger").glob("*.db")
    size = ledger.stat().st_size / 100_000
    row("their ledger", f"{size:.0f} bytes a file", "", "120 bytes", size <= 120)

    peaks = []
    for folder in (tree, bench.made("tiny-million", tiny_files(1000, 1000))):
        bench.forget()
        peaks.append(bench.peak_memory(ours("ingest", folder, "--to", "jsonl:out")))
    result = f"{peaks[0]:.0f} MB; {peaks[1]:.0f} MB"
    row("peak memory at 100,000 of them; at a million", result, "", "flat", peaks[1] < 1.5 * peaks[0])
