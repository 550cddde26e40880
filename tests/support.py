"""A tree, a state folder and the installed command, for tests and benchmarks."""

import gzip
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from dirscand import DirectoryScanner
from dirscand.clock import Clock
from dirscand.config.configuration import Configuration
from dirscand.deliver.follow import Follower
from dirscand.deliver.run import ConsumerRun, open_target
from dirscand.deliver.stats import RunStats
from dirscand.state.fresh import FreshIndex
from dirscand.storage.base import Abilities
from dirscand.storage.inodes import Generations
from dirscand.storage.mounted import Mounted

PROJECT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("dirscand"))


def epoch(text):
    return int(datetime.fromisoformat(text + "+00:00" if "T" in text else text + "T00:00+00:00").timestamp())


def lines(*ids):
    return "".join(json.dumps({"id": n}) + "\n" for n in ids)


def ids(records):
    return sorted(record["id"] for record in records)


def compress(path, to=None, keep_mtime=True):
    """As gzip does."""
    packed = to or path.with_name(path.name + ".gz")
    packed.parent.mkdir(exist_ok=True)
    packed.write_bytes(gzip.compress(path.read_bytes()))
    if keep_mtime:
        shutil.copystat(path, packed)
    path.unlink()
    return packed


def eventually(condition, seconds=60):
    """Poll until `condition` gives something true. The deadline only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return result


def walk(root):
    return sorted(os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)


class ShiftedClock(Clock):
    """Runs `ahead` of the real one, so that files look that much older. Sleeping only moves it on."""

    ahead = 0.0

    def now(self):
        return time.time() + self.ahead

    def monotonic(self):
        return time.monotonic() + self.ahead

    def sleep(self, seconds):
        self.ahead += seconds


class WithoutInodes(Mounted):
    """As an object store: files are never half written, and nothing links one name to another."""

    can = Abilities(appends=False, renames=False, directory_stamps=False)


class WithoutGenerations(Mounted):
    """As on a file system that has no handles: a reused inode looks like the old one."""

    class _None(Generations):
        def _ask(self, *_):
            return None

    def generations(self):
        return self._None()


class Site:
    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.root = self.folder / "logs"
        self.state = self.folder / "state"
        self.root.mkdir(parents=True, exist_ok=True)
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("DIRSCAND_")}
        self.config = self.folder / "dirscand.toml"
        self.config.write_text("")
        self.env |= {"DIRSCAND_STATE_DIR": str(self.state), "DIRSCAND_CONFIG": str(self.config)}
        self.processes = []
        self.clock = ShiftedClock()
        self.storage = Mounted  # what `take`, `load` and `consumer_run` reach the files through

    def write(self, name, content="", mtime=None, mode="w"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, mode + "b") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        if mtime is not None:
            os.utime(path, (epoch(mtime),) * 2 if isinstance(mtime, str) else (mtime, mtime))
        return path

    def append(self, name, content):
        return self.write(name, content, mode="a")

    def configure(self, text="", top=""):
        """Make `logs` a configured source; `text` goes into its table."""
        self.config.write_text(f'{top}\n[sources.logs]\npath = "{self.root}"\n{text}\n')

    def run(self, *arguments, status=0, prefix=(), **options):
        command = [*prefix, COMMAND, *(a if isinstance(a, bytes) else str(a) for a in arguments)]
        options = {"env": self.env, "cwd": self.folder, "errors": "surrogateescape"} | options
        done = subprocess.run(command, capture_output=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, done.stderr
        return done

    def records(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, **options).stdout.split("\n") if line]

    def query(self, *arguments, **options):
        return sorted(self.run("query", "-0", *arguments, **options).stdout.split("\0")[:-1])

    def status(self, *arguments):
        return json.loads(self.run("status", "--json", *arguments).stdout)

    def start(self, *arguments, prefix=(), **options):
        """Start a command in the background. Its messages are in `process.log`."""
        log = self.folder / f"process-{len(self.processes)}.log"
        with open(log, "wb") as file:
            options = {"env": self.env, "cwd": self.folder, "stderr": file} | options
            process = subprocess.Popen([*prefix, COMMAND, *map(str, arguments)], **options)
        process.log = log
        self.processes.append(process)
        return process

    def daemon(self, *arguments, until="up to date", **options):
        process = self.start("daemon", *arguments, **options)
        eventually(lambda: until in process.log.read_text() or process.poll() is not None)
        assert process.poll() is None, process.log.read_text()
        return process

    def scanner(self, source=None, **options):
        options = {"state_dir": self.state, "config": self.config} | options
        scanner = DirectoryScanner(source or self.root, **options)
        scanner._clock, scanner._view._storage = self.clock, self.storage(scanner._source.root)
        return scanner

    def names(self, source=None, **options):
        with self.scanner(source, **options) as scanner:
            return [os.path.relpath(file.path, self.root) for file in scanner.files()]

    def take(self, **options):
        """The ids that one run with `auto` delivers."""
        with self.scanner(**{"last_modified_start": "auto", "settle": 0} | options) as scanner:
            return ids(scanner)

    @contextmanager
    def consumer_run(self, to="out.db", source=None, name=None, **flags):
        configuration = Configuration(str(self.config), state_dir=str(self.state))
        to = str(self.folder / to) if ":" not in to else to
        consumer = configuration.consumer(
            str(self.root), name, {"settle": 0} | (source or {}), {"to": to} | flags
        )
        storage = self.storage(consumer.source.root)
        with (
            closing(FreshIndex(consumer.source, configuration.state, storage=storage)) as fresh,
            ConsumerRun(consumer, fresh, clock=self.clock) as run,
        ):
            yield run

    def load(self, to="out.db", replay=False, source=None, **flags):
        """Ingest into a destination, without the cost of a new process."""
        with self.consumer_run(to, source, **flags) as run:
            window = run.consumer.source.window()
            run.fresh.update(window, changes=True)
            return run.once(window, replay=replay)

    @contextmanager
    def follower(self, **options):
        """Gives a function that lets a follower see all changes, and returns its figures."""
        with (
            self.consumer_run(**options) as run,
            closing(open_target(run)) as target,
            closing(
                Follower(run, target, threading.Event(), RunStats(names_leftovers_at_once=True))
            ) as follower,
        ):

            def catch_up():
                self.clock.ahead += 0.5
                window = run.consumer.source.window()
                run.fresh.update(window, changes=True)
                follower.catch_up(window)
                return follower.stats

            yield catch_up

    def sql(self, query, database="out.db"):
        with closing(sqlite3.connect(self.folder / database, timeout=60)) as connection, connection:
            return connection.execute(query).fetchall()

    def loaded(self):
        """The ids in out.db; none while it has no table."""
        try:
            return [n for (n,) in self.sql("select id from logs order by id")]
        except sqlite3.OperationalError:
            return []

    def published(self, folder="out"):
        files = sorted((self.folder / folder).glob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def build_slowfs(folder):
    """The program, or None where it cannot be built or used."""
    if not (shutil.which("cc") and shutil.which("fusermount3") and os.access("/dev/fuse", os.W_OK)):
        return None
    program = Path(folder) / "slowfs"
    build = 'cc -O2 "$0" -o "$1" $(pkg-config --cflags --libs fuse3)'
    done = subprocess.run(["sh", "-c", build, PROJECT / "tests/bench/slowfs.c", program], capture_output=True)
    return program if done.returncode == 0 else None


@contextmanager
def slow_mount(program, backing, point, microseconds=0, fault=None, **variables):
    Path(point).mkdir(exist_ok=True)
    env = os.environ | variables | ({"SLOWFS_FAULT": str(fault)} if fault else {})
    process = subprocess.Popen([program, backing, point, str(microseconds)], env=env)
    try:
        eventually(lambda: os.path.ismount(point) or process.poll() is not None)
        assert process.poll() is None, "slowfs could not mount"
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.send_signal(signal.SIGCONT)
        subprocess.run(["fusermount3", "-uz", point], capture_output=True)
        process.kill()
        process.wait()
