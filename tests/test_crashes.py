"""kill -9 at any moment, with files still growing, leaves each record exactly once.

KILLS sets how many kills each destination gets.
"""

import os
import random
import subprocess
import sys

import duckdb
import pytest

from tests.support import ids

KILLS = int(os.environ.get("KILLS", 40))
# Forks a run for each line that it reads, so that the kills fall in the work and not in start-up.
KILLER = """
import os, random, signal, sys, time
import dirscand.cli.ingest, dirscand.deliver.loop, dirscand.sinks.sql, sqlite_utils
from dirscand.cli.app import run
from dirscand.deliver import parcels, sink_target
drivers = {"postgresql": "psycopg", "mysql": "pymysql", "parquet": "dirscand.sinks.parquet_parts"}
__import__(drivers.get(sys.argv[1], "sqlite3"))
sink_target._BATCH_BYTES = parcels.BATCH_BYTES = 2000
from dirscand.sinks import base, folder
base.Packing.__new__.__defaults__ = (*base.Packing()[:-1], 2000)
folder._PARCEL_BYTES = 2000
rng, span, killed = random.Random(1), 0.1, 0
for _ in sys.stdin:
    if not (child := os.fork()):
        os._exit(run(sys.argv[2:]))
    time.sleep(rng.uniform(0, span))
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    span *= 1.02 if status == -9 else 0.9
    print(status, flush=True)
"""


def batter(site, kind, to):
    """Returns how many records were written."""
    rng, written, kills, cut = random.Random(2), 0, 0, {}
    command = ["ingest", str(site.root), "--to", to, "--settle", "0", "--workers", "1"]
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "env": site.env,
        "text": True,
        "bufsize": 1,
    }
    with (
        open(site.folder / "log", "w") as log,
        subprocess.Popen([sys.executable, "-c", KILLER, kind, *command], stderr=log, **options) as killer,
    ):
        while kills < KILLS:
            killer.stdin.write("\n")
            for name in rng.sample([f"{n}.json" for n in range(8)], 5):
                text = cut.pop(name, "") + "".join(f'{{"id": {written + n}}}\n' for n in range(150))
                written += 150
                end = len(text) - rng.choice([0, 0, 1, 5])
                cut[name] = text[end:]
                site.append(name, text[:end])
            status = int(killer.stdout.readline())
            assert status in (-9, 0, 3), (site.folder / "log").read_text()
            kills += status == -9
        killer.stdin.close()
    for name, text in cut.items():
        site.append(name, text)
    site.run(*command)
    assert site.run("rejects", "--json").stdout == ""
    return written


def test_databases(site, db):
    written = batter(site, db.kind, db.url)
    assert [n for (n,) in db.sql("select id from logs order by id")] == list(range(written))


def test_jsonl(site):
    written = batter(site, "jsonl", f"jsonl:{site.folder}/out")
    assert ids(site.published()) == list(range(written))


def test_parquet(site):
    written = batter(site, "parquet", f"parquet:{site.folder}/out")
    rows = duckdb.sql(f"select id from '{site.folder}/out/*.parquet' order by id").fetchall()
    assert [n for (n,) in rows] == list(range(written))


@pytest.mark.parametrize(
    "step",
    [
        "dirscand.ledger.ledger.Ledger.note",
        "dirscand.sinks.sql.SqlSink.commit",
        "dirscand.ledger.ledger.Ledger.apply",
    ],
)
def test_a_failure_before_each_step_of_the_protocol(site, monkeypatch, step):
    def fail(*_):
        raise KeyboardInterrupt

    site.write("a.json", '{"id": 1}\n')
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(step, fail)
        site.load()
    site.load()
    assert site.loaded() == [1]
