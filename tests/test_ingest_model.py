"""Random writes, rotations, renames and losses of the index, against a model of what was written."""

import gzip
import itertools
import os
import shutil
import tempfile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.support import Site, lines

logs = st.sampled_from(["a.log", "b.log", "sub/a.log"])


class Logs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.site = Site(tempfile.mkdtemp())
        self.numbers = itertools.count(1)
        self.written = []
        self.unfinished = {}  # for each log, the id and the missing end of its last line

    @initialize(only_live_names=st.booleans())
    def start(self, only_live_names):
        self.source = {"handler": "jsonfile", "file_pattern": r"\.log$" if only_live_names else None}
        for name in ("a.log", "b.log", "sub/a.log"):
            self.site.write(name)
        self.ingest()

    def finish_line(self, name):
        if name in self.unfinished:
            number, rest = self.unfinished.pop(name)
            self.site.append(name, rest)
            self.written.append(number)
        return self.site.root / name

    @rule(name=logs, count=st.integers(1, 3))
    def append(self, name, count):
        self.finish_line(name)
        new = [next(self.numbers) for _ in range(count)]
        self.site.append(name, lines(*new))
        self.written += new

    @rule(name=logs, cut=st.integers(1, 7))
    def write_half_a_line(self, name, cut):
        self.finish_line(name)
        line = lines(number := next(self.numbers))
        self.site.append(name, line[:cut])
        self.unfinished[name] = number, line[cut:]

    def shift(self, name):
        path = self.finish_line(name)
        older = {int(p.name.split(".")[2]): p for p in path.parent.glob(f"{path.name}.*")}
        for number, old in sorted(older.items(), reverse=True):
            old.rename(f"{path}.{number + 1}{'.gz' * (old.suffix == '.gz')}")
        return path

    @rule(name=logs, by_copy=st.booleans())
    def rotate(self, name, by_copy):
        path = self.shift(name)
        shutil.copy(path, f"{path}.1") if by_copy else path.rename(f"{path}.1")
        self.site.write(name)

    @rule(name=logs)
    def compress_rotated(self, name):
        path = self.site.root / name
        for old in path.parent.glob(f"{path.name}.*[0-9]"):
            packed = old.with_name(old.name + ".gz")
            packed.write_bytes(gzip.compress(old.read_bytes()))
            shutil.copystat(old, packed)
            old.unlink()

    @rule(name=logs)
    def replace_by_a_copy(self, name):
        shutil.copy2(self.site.root / name, self.site.folder / "copy")
        os.rename(self.site.folder / "copy", self.site.root / name)

    @rule(name=logs)
    def copytruncate_slowly(self, name):
        """A run falls between the copy and the truncation."""
        self.ingest()  # two equal files that are both new would both be delivered
        self.append(name, 1)
        path = self.shift(name)
        shutil.copy(path, f"{path}.1")
        self.ingest()
        self.site.write(name)

    @rule()
    def replay(self):
        self.site.load(source=self.source, replay=True)
        assert self.site.loaded() == sorted(self.written)

    @rule(name=logs)
    def touch(self, name):
        (self.site.root / name).touch()

    @rule(backdated=st.booleans())
    def arrive(self, backdated):
        self.written.append(number := next(self.numbers))
        self.site.write(f"drop/{number}.log", lines(number), mtime=1000 if backdated else None)

    @rule()
    def rename_arrivals(self):
        for path in sorted(self.site.root.glob("drop/*")):
            path.rename(path.with_name(f"moved-{next(self.numbers)}.log"))

    @rule()
    def delete_what_is_delivered(self):
        self.ingest()
        for path in [*self.site.root.glob("drop/*"), *self.site.root.rglob("*.gz")]:
            path.unlink()

    @rule(name=logs)
    def rewrite(self, name):
        self.finish_line(name)
        self.ingest()
        self.written.append(number := next(self.numbers))
        self.site.write(name, lines(number))

    @rule()
    def lose_the_index(self):
        shutil.rmtree(self.site.state / "index", ignore_errors=True)

    @rule()
    def ingest(self):
        self.site.load(source=self.source)
        assert self.site.loaded() == sorted(self.written)

    def teardown(self):
        try:
            if hasattr(self, "source"):
                self.ingest()
        finally:
            shutil.rmtree(self.site.folder)


TestLogs = Logs.TestCase
TestLogs.settings = settings(
    max_examples=int(os.environ.get("MODEL_EXAMPLES", 60)), stateful_step_count=40, report_multiple_bugs=False
)
