"""Random operations against a daemon that is paused and killed. SOAK sets how many."""

import os
import random
import shutil
import signal
from contextlib import suppress

from tests.support import eventually, walk


def test_the_index_ends_equal_to_the_disk(site):
    rng = random.Random(int(os.environ.get("SOAK_SEED", 1)))
    operations = int(os.environ.get("SOAK", 6000))

    def folder():
        return os.path.join(site.root, *rng.choices("abcde", k=rng.randrange(4)))

    def file():
        return os.path.join(folder(), rng.choice([f"f{rng.randrange(400)}", f"f{rng.randrange(5)}", "e"]))

    def write(mode):
        os.makedirs(os.path.dirname(path := file()), exist_ok=True)
        with open(path, mode) as out:
            out.write("x" * rng.randrange(20))

    def subfolder():
        return os.path.join(folder(), rng.choice("abcde"))

    def swap():
        one, other, spare = subfolder(), subfolder(), site.folder / "spare"
        shutil.rmtree(spare, ignore_errors=True)
        os.rename(one, spare)
        os.rename(other, one)
        os.rename(spare, other)

    actions = {
        lambda: write("a"): 40,
        lambda: write("w"): 15,
        lambda: os.unlink(file()): 15,
        lambda: os.rename(file(), file()): 15,
        lambda: os.utime(file(), (0, rng.randrange(10**9))): 10,
        lambda: os.rename(subfolder(), subfolder()): 2,
        lambda: shutil.rmtree(subfolder()): 0.2,
        swap: 0.5,
    }

    def verify():
        daemon.send_signal(signal.SIGCONT)
        eventually(lambda: "up to date" in daemon.log.read_text())
        stats = {path: os.stat(path) for path in walk(site.root)}
        with site.scanner() as scanner:
            found = {file.path: (file.timestamp, file.size) for file in scanner.files()}
            assert scanner.problems == []
        assert found == {path: (stat.st_mtime_ns // 10**9, stat.st_size) for path, stat in stats.items()}

    daemon = site.daemon(site.root)
    for action in rng.choices(list(actions), list(actions.values()), k=operations):
        with suppress(OSError):
            action()
        luck = rng.randrange(2000)
        if luck < 2:
            daemon.send_signal(signal.SIGSTOP)
        elif luck < 8:
            daemon.send_signal(signal.SIGCONT)
        elif luck < 12:
            verify()
        elif luck == 12:
            daemon.kill()
            daemon.wait()
            daemon = site.daemon(site.root, until="ready")
    verify()
    assert not any("Traceback" in process.log.read_text() for process in site.processes)
