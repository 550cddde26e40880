"""Trees, timers and the table for the benchmark."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import COMMAND, Site, build_slowfs, slow_mount

TREES = {
    "A": [],
    "B": ["--hosts", "10", "--days", "40"],
    "C": ["--hosts", "10", "--days", "50", "--files", "20", "--records", "100"],
}
EMPTY_TYPER = [sys.executable, "-c", "import typer\ndef main(name: str = ''): pass\ntyper.run(main)"]


class Bench:
    def __init__(self, work, repeats):
        self.work, self.repeats = Path(work).resolve(), repeats
        self.site = Site(self.work / "site")
        self.output = self.work / "output"

    def made(self, name, make):
        """A folder of input, kept for later runs."""
        path = self.work / name
        if not path.exists():
            shutil.rmtree(partial := self.work / "partial", ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(path)
            os.sync()
            time.sleep(6)  # past the time for which fresh files are held or looked at twice
        return path

    def tree(self, name):
        script = Path(__file__).with_name("make_tree.py")
        return self.made(
            name, lambda to: subprocess.run([sys.executable, script, to, *TREES[name]], check=True)
        )

    @contextmanager
    def slow(self, backing):
        with slow_mount(build_slowfs(self.work), backing, self.work / "slow", 1000):
            yield self.work / "slow"

    def forget(self):
        """No state and no output."""
        shutil.rmtree(self.site.state, ignore_errors=True)
        for path in self.site.folder.glob("out*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def run(self, command):
        """Returns the seconds it took. A text is run by the shell. Standard output goes to `self.output`."""
        command = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        self.output.unlink(missing_ok=True)
        with open(self.output, "wb") as output, open(self.work / "messages", "w+") as messages:
            started = time.perf_counter()
            process = subprocess.Popen(
                command, stdout=output, stderr=messages, env=self.site.env, cwd=self.site.folder
            )
            status = process.wait()
            seconds = time.perf_counter() - started
        # 3 is for rejects, which some inputs have on purpose. Answers are compared anyway.
        assert status in (0, 3), f"{shlex.join(command)}: {Path(messages.name).read_text()}"
        return seconds

    def peak_memory(self, command):
        """Of all its processes together, in MB, with shared pages counted once."""
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(list(map(str, command)), env=self.site.env, cwd=self.site.folder, **quiet)
        peak = 0
        while process.poll() is None:
            peak = max(peak, memory(process.pid))
            time.sleep(0.02)
        assert process.returncode == 0
        return peak

    def race(self, entrants, before=None, answer=None, repeats=None):
        """Median seconds for each entrant, run in turns. Their `answer`s must agree."""
        times = {name: [] for name in entrants}
        answers = {}
        for _ in range(repeats or self.repeats):
            for name, entrant in entrants.items():
                before and before()
                times[name].append(timed(entrant) if callable(entrant) else self.run(entrant))
                if answer and name not in answers:
                    answers[name] = answer(name)
        checked = [found for found in answers.values() if found is not None]
        assert all(found and found == checked[0] for found in checked), f"answers differ: {list(answers)}"
        return {name: statistics.median(seconds) for name, seconds in times.items()}

    def printed(self, _=None):
        return sorted(self.output.read_bytes().splitlines())

    def indexed(self):
        return self.site.status()["sources"][0]["files"]


def ours(*arguments):
    return [COMMAND, *arguments]


def timed(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def memory(pid):
    try:
        children = [
            int(c)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for c in (task / "children").read_text().split()
        ]
        own = next(
            line
            for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            if line.startswith("Pss:")
        )
    except (OSError, StopIteration):
        return 0
    return int(own.split()[1]) / 1000 + sum(map(memory, children))


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{1 if seconds < 0.02 else 0}f} ms"


def row(work, result, peers="", target="", met=None):
    verdict = "" if met is None else "met" if met else "**missed**"
    print(f"| {work} | {result} | {peers} | {target} | {verdict} |", flush=True)


def race_row(work, times, target="", met=None):
    """Each peer's time is followed by how many times ours it is."""
    own = times["dirscand"]
    peers = [
        f"{name} {duration(t)} ({t / own:.{2 if t < 10 * own else 0}f}x)"
        for name, t in times.items()
        if name != "dirscand"
    ]
    row(work, duration(own), ", ".join(peers), target, met)
