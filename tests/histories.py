"""Random histories of logs that are written, rotated, mirrored and ingested, against a plain model.

The oracle: each line that still exists has arrived, and no line has arrived twice.
`python -m tests.histories FIRST COUNT STEPS` plays the histories with those seeds.
"""

import gzip
import itertools
import logging
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from dirscand.ledger import requests
from dirscand.ledger.backlog import Backlog, Scope
from tests.support import Site, WithoutGenerations

# The name of a rotation, from its count or date. "old/" is a folder under the root, "../away/" one outside.
COUNTED = [
    "{stem}.log.{n}",
    "{stem}.{n}.log",
    "old/{stem}.log.{n}",
    "{stem}.log.{n}.old",
    "../away/{stem}.log.{n}",
]
DATED = [
    "{stem}.log-202701{n:02}",
    "{stem}_202701{n:02}.log",
    "{stem}-2027-01-02-{n}.log",
    "{stem}.log-2027-01-02.{n}.log",
    "archive/{stem}-2027-01-{n:02}T10-00-00.000.log",
    "{stem}.log.17989000{n:02}",
    "2027-01-{n:02}.{stem}.log",
]


class Log:
    """One log, whose rotation goes a step at a time, as logrotate's does."""

    def __init__(self, history, folder, stem):
        rng = self.rng = history.rng
        self.history, self.folder, self.stem = history, history.source / folder, stem
        self.live = self.folder / f"{stem}.log"
        self.counted = rng.random() < 0.6
        schemes = COUNTED[: -1 if folder or history.mirror else None] if self.counted else DATED
        self.scheme = rng.choice(schemes)
        self.infix = "{stem}.log" not in self.scheme or self.scheme.endswith(".log")
        # Such a name, unselected or outside the root, is known for a rotation only while there is that log.
        self.needs_its_log = self.infix or self.scheme.startswith("../")
        self.by_copy = rng.random() < 0.4
        self.compress = rng.choice(["never", "at once", "later"])
        self.keeps_mtime = rng.random() < 0.6
        self.keep = rng.choice([2, 3, 12])
        self.rotations = 0
        self.steps = None
        self.half_line = None
        self.folder.mkdir(parents=True, exist_ok=True)
        if rng.random() < 0.8:
            self.live.touch()

    def rotated(self, n, suffix=""):
        path = Path(os.path.normpath(self.folder / (self.scheme.format(stem=self.stem, n=n) + suffix)))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, path=None):
        # Between copytruncate's two steps, a line would be lost to everyone. `drop_a_line` covers that.
        if path is None and self.steps and self.by_copy:
            return
        self.finish_line()
        self.history.append(
            path or self.live, "".join(self.history.line() for _ in range(self.rng.randint(1, 4)))
        )

    def write_half_a_line(self):
        if not self.steps:
            self.finish_line()
            line, cut = self.history.line(), self.rng.randint(1, 9)
            self.history.append(self.live, line[:cut])
            self.half_line = line[cut:]

    def finish_line(self):
        if self.half_line:
            self.history.append(self.live, self.half_line)
            self.half_line = None

    def rotate_a_step(self):
        if not self.steps and self.live.exists() and self.rotations < 25:
            self.finish_line()
            if self.by_copy and self.infix and not self.rotations:
                # Until app.log is seen to grow, an equal app.1.log that stays beside it is another file.
                for _ in range(2):
                    self.write()
                    self.history.catch_up()
            self.steps = self.rotation()
        if self.steps and next(self.steps, "done") == "done":
            self.steps = None

    def rotate(self):
        self.rotate_a_step()
        while self.steps:
            self.rotate_a_step()

    def rotation(self):
        self.rotations += 1
        n = 1 if self.counted else self.rotations
        if self.compress == "later" and (last := self.rotated(1 if self.counted else n - 1)).exists():
            yield from self.gzip(last)
        for number in range(self.keep, 0, -1) if self.counted else ():
            for suffix in ("", ".gz"):
                if (old := self.rotated(number, suffix)).exists():
                    if number == self.keep:
                        self.history.catch_up()
                        old.unlink()
                    else:
                        old.rename(self.rotated(number + 1, suffix))
                    yield
        new = self.rotated(n)
        if self.by_copy:
            yield from self.in_two_writes(new, self.live.read_bytes())
            if self.rng.random() < 0.2 and not self.history.mirror:
                self.drop_a_line()
            os.truncate(self.live, 0)
        else:
            self.live.rename(new)
            if self.needs_its_log:
                self.history.unfinished.add(self.live)
            yield
            if self.rng.random() < 0.3:  # its writer has not reopened the log yet
                self.write(new)
            if self.needs_its_log or self.rng.random() < 0.8:
                self.live.touch()
                self.history.unfinished.discard(self.live)
        yield
        if self.compress == "at once":
            yield from self.gzip(new)

    def drop_a_line(self):
        """Written after the copy was made, and read before the truncation."""
        self.history.append(self.live, self.history.line())
        self.history.catch_up()

    def gzip(self, path):
        packed = Path(f"{path}.gz")
        yield from self.in_two_writes(packed, gzip.compress(path.read_bytes()))
        if self.keeps_mtime:
            shutil.copystat(path, packed)
        path.unlink()
        yield

    def in_two_writes(self, path, content):
        cut = self.rng.choice([0, self.rng.randint(0, len(content)), len(content)])
        self.history.unfinished.add(path)
        path.write_bytes(content[:cut])
        yield
        with open(path, "ab") as file:
            file.write(content[cut:])
        self.history.unfinished.discard(path)
        yield

    def replace_by_a_copy(self):
        if self.live.exists() and not self.steps:
            shutil.copy2(self.live, spare := self.history.site.folder / "copy")
            spare.rename(self.live)

    def touch(self):
        if self.live.exists():
            self.rng.choice([self.live.touch, lambda: self.live.chmod(self.rng.choice([0o644, 0o640]))])()


class History:
    def __init__(self, seed, folder, databases):
        rng = self.rng = random.Random(seed)
        site = self.site = Site(folder)
        site.state = databases / "state"
        (site.folder / "out.db").symlink_to(databases / "out.db")
        self.done = [f"seed {seed}"]
        self.mirror = rng.choice([None] * 10 + ["-r", "-rt"]) if shutil.which("rsync") else None
        self.source = site.folder / "source" if self.mirror else site.root
        self.source.mkdir(exist_ok=True)
        self.follows, self.aged = rng.random() < 0.3, rng.random() < 0.6
        if rng.random() < 0.4:
            site.storage = WithoutGenerations
        # A long `settle` costs nothing, as the site's clock does not really sleep.
        self.options = {
            "handler": "jsonfile",
            "rotated_to": str(site.folder / "away"),
            "settle": rng.choice([0, 5]),
        }
        self.options |= rng.choice([{}, {"file_pattern": r"^(app|web-1|drop\w+)\.log$"}])
        self.padding = "x" * rng.choice([0, 0, 30, 700])
        self.numbers = itertools.count(1)
        self.expected = Counter()
        self.partial = {}  # for each file, the start of its unfinished line
        self.unfinished = set()  # copies that are being made, and logs that are about to be
        self.drops = []
        self.logs = [Log(self, folder, stem) for folder, stem in (("", "app"), ("", "web-1"), ("sub", "app"))]
        self.logs = rng.sample(self.logs, rng.randint(1, 3))
        self.resources = ExitStack()
        self.follower = None

    def line(self):
        return f'{{"id": {next(self.numbers)}, "pad": "{self.padding}"}}\n'

    def append(self, path, text):
        with open(path, "a") as file:
            file.write(text)
        *whole, self.partial[path] = (self.partial.get(path, "") + text).split("\n")
        self.expected.update(int(line[7 : line.index(",")]) for line in whole)

    def drop(self):
        """A finished file, perhaps with the very content of an earlier one, or with that and more."""
        text = self.rng.choice([self.line(), *(text for _, text in self.drops[-3:])]) + self.rng.choice(
            ["", self.line()]
        )
        number = next(self.numbers)
        path = self.source / "drop" / f"drop{number}.log"
        path.parent.mkdir(exist_ok=True)
        self.append(path, text)
        os.utime(path, (number * 1000 + 10**9 + 0.5,) * 2)  # files that share their mtime and content are one
        self.drops.append((path, text))

    def archive_drops(self):
        if self.mirror == "-r":  # such a mirror keeps nothing by which a moved file could be known
            return
        self.catch_up() if self.mirror or "file_pattern" in self.options else None
        (done := self.source / "done").mkdir(exist_ok=True)
        for path in self.source.glob("drop/*"):
            if self.rng.random() < 0.5:
                path.rename(done / f"drop{next(self.numbers)}.log")
            else:
                (packed := done / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
                shutil.copystat(path, packed)
                path.unlink()

    def delete_drops(self):
        """Which frees inodes for the next files."""
        self.catch_up()
        for path in [*self.source.glob("drop/*"), *self.source.glob("done/*")]:
            path.unlink()

    def lose_the_index(self):
        shutil.rmtree(self.site.state / "index", ignore_errors=True)

    def restart(self):
        self.resources.close()
        self.follower = None

    def replay(self):
        self.catch_up()
        self.restart()
        self.site.load(source=self.options, replay=True)
        self.check()

    def reset(self):
        self.restart()
        with self.site.consumer_run(source=self.options) as run:
            requests.reset(run.ledger)

    def skip(self):
        """Writes off nothing that is not delivered; but then the archived drops lie below the floor."""
        self.catch_up()
        self.restart()
        with self.site.consumer_run(source=self.options) as run:
            run.ledger.meta.floor = next(self.numbers) * 1000 + 10**9
            window = run.consumer.source.window()
            run.fresh.update(window, changes=True)
            with closing(Backlog(run.fresh.index, run.ledger, Scope(window))) as backlog:
                backlog.write_off(self.site.clock.now())

    def ingest(self):
        site = self.site
        if self.mirror:
            subprocess.run(["rsync", self.mirror, "-I", "--delete", f"{self.source}/", site.root], check=True)
        site.clock.ahead += 10 if self.aged else 0
        if not self.follows:
            site.load(source=self.options)
        else:
            if not self.follower:
                self.follower = self.resources.enter_context(site.follower(source=self.options))
            self.follower()
        self.check(complete=not self.follows)

    def catch_up(self):
        self.ingest()
        if self.follows:  # which waits for nothing
            self.site.clock.ahead += 6
            self.ingest()
            self.check()

    def check(self, complete=True):
        arrived = Counter(self.site.loaded())
        repeated, lost = arrived - self.expected, self.expected - arrived
        assert not repeated, f"repeated {sorted(repeated)}"
        assert not (lost and complete and not self.unfinished), f"lost {sorted(lost)}"

    def after_a_step(self):
        pass

    def play(self, steps):
        self.catch_up()
        on_logs = {
            "write": 10,
            "write_half_a_line": 2,
            "rotate_a_step": 14,
            "rotate": 4,
            "replace_by_a_copy": 1,
            "touch": 1,
        }
        others = {"ingest": 11, "drop": 3, "archive_drops": 1, "delete_drops": 0.7, "lose_the_index": 0.4}
        weights = on_logs | others | {"restart": 0.5, "replay": 0.4, "reset": 0.4, "skip": 0.3}
        for name in self.rng.choices(list(weights), list(weights.values()), k=steps):
            actor = self.rng.choice(self.logs) if name in on_logs else self
            self.done.append(f"{name} {actor.live.relative_to(self.source)}" if name in on_logs else name)
            getattr(actor, name)()
            self.after_a_step()
        for log in self.logs:
            while log.steps:
                log.rotate_a_step()
            log.finish_line()
        self.catch_up()


def play(seed, steps=40, kind=History):
    # The logs lie on a disk, which reuses inodes. The databases lie in memory, where fsync costs nothing.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir=memory) as databases:
        history = kind(seed, folder, Path(databases))
        try:
            history.play(steps)
        except Exception as error:
            logs = [(log.scheme, log.by_copy, log.compress) for log in history.logs]
            traits = {"mirror": history.mirror, "follows": history.follows, "aged": history.aged}
            error.add_note(
                f"{traits} {history.options} {history.site.storage.__name__} {logs}\n{history.done}"
            )
            raise
        finally:
            history.resources.close()


if __name__ == "__main__":
    logging.disable()
    first, count, steps = map(int, sys.argv[1:])
    failures = 0
    for seed in range(first, first + count):
        try:
            play(seed, steps)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {error!r}"[:300], flush=True)
    print(f"{count - failures} of {count} histories exact")
    sys.exit(bool(failures))
