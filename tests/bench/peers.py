"""How the peers are run."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.bench.harness import timed
from tests.support import eventually


def find_by_stat(root):
    return ["find", root, "-type", "f", "-printf", "%T@ %s %p\n"]


def duckdb(statement):
    return [sys.executable, "-c", f"import duckdb; duckdb.sql({statement!r})"]


def polars(scan):
    return [sys.executable, "-c", f"import polars as pl; {scan}.sink_parquet('out.parquet')"]


class Watchman:
    def __init__(self, folder, root):
        self.root = str(root)
        self.command = ["watchman", f"--sockname={folder}/watchman.sock", "--no-pretty"]

    def ask(self, *request):
        call = [*self.command, "--no-spawn", "--no-local", "-j"]
        done = subprocess.run(call, input=json.dumps(request).encode(), capture_output=True)
        return done.stdout

    def crawl(self):
        self.ask("watch", self.root)
        # A query waits for the crawl.
        reply = self.ask("query", self.root, {"expression": ["false"], "sync_timeout": 3_600_000})
        assert b'"files"' in reply, reply

    def between(self, start, end):
        terms = ["allof", ["type", "f"], ["since", start, "mtime"], ["not", ["since", end + 1, "mtime"]]]
        self.reply = self.ask("query", self.root, {"expression": terms, "fields": ["name"]})

    def answer(self):
        return sorted(f"{self.root}/{name}".encode() for name in json.loads(self.reply)["files"])


@contextmanager
def watchman(folder, root):
    """A server of its own that has crawled `root`, and how long that took."""
    client = Watchman(folder, root)
    files = [f"--{name}={folder}/watchman.{name}" for name in ("statefile", "logfile", "pidfile")]
    with subprocess.Popen([*client.command, *files, "--foreground", "--no-save-state"]) as server:
        try:
            eventually(lambda: Path(folder, "watchman.sock").exists() and client.ask("version"))
            client.pid, client.crawl_seconds = server.pid, timed(client.crawl)
            yield client
        finally:
            server.kill()
