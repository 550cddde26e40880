"""The scans that are under way, and the directories that they keep busy."""

from collections.abc import Iterator
from typing import NamedTuple

from dirscand.crawl.passes import Pass
from dirscand.index.directories import Directory

_ALONE = -1  # in place of a count: a scan that no other may overlap


class Job(NamedTuple):
    work: Pass
    directories: list[Directory]
    # For each directory, the names to look up and whether they come from outside. None: list it whole.
    names: list[tuple[list[bytes], bool]] | None


class Flight:
    """Scans of one directory must reach the index in the order they were made.

    Look-ups of different names that come from one listing may overlap, so they share a count.
    """

    def __init__(self) -> None:
        self.suspects: set[int] = set()  # these shared an overdue task, and each gets one of its own
        self._flying: dict[int, tuple[Job, float]] = {}  # with when each was started, the oldest first
        self._hung: dict[int, Job] = {}
        self._busy: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._flying)

    @property
    def has_hung_jobs(self) -> bool:
        return bool(self._hung)

    def oldest_path(self) -> bytes | None:
        """Safe to call from any thread."""
        return next((job.directories[0].path for job, _ in self._flying.copy().values()), None)

    def is_hung(self, directory: int) -> bool:
        return any(job.directories[0].id == directory for job in self._hung.values())

    def must_wait(self, directory: int, *, alone: bool) -> bool:
        busy = self._busy.get(directory, 0)
        return busy == _ALONE or (alone and busy > 0)

    def start(self, job: Job, now: float) -> None:
        for at, directory in enumerate(job.directories):
            alone = job.names is None or job.names[at][1]
            self._busy[directory.id] = _ALONE if alone else self._busy.get(directory.id, 0) + 1
            self.suspects.discard(directory.id)
        self._flying[id(job)] = job, now
        job.work.in_flight += 1

    def finish(self, job: Job, late: Pass) -> Job | None:
        """The job, under `late` if its own pass has gone on without it. None if it was started anew."""
        if self._flying.pop(id(job), None):
            job.work.in_flight -= 1
        elif self._hung.pop(id(job), None):
            job = job._replace(work=late)
        else:
            return None
        self._release(job)
        return job

    def give_up_on(self, started_before: float) -> Iterator[int]:
        """Let passes go on without their overdue jobs. Yields each directory that is now known to hang."""
        for key, (job, started) in list(self._flying.items()):
            if started >= started_before:
                return
            del self._flying[key]
            work, directories, names = job
            work.in_flight -= 1
            if len(directories) == 1:  # it stays busy until its task returns, so that no others pile up on it
                self._hung[key] = job
                yield directories[0].id
                continue
            self._release(job)
            self.suspects.update(directory.id for directory in directories)
            if names:
                work.named += [(directory.id, *own) for directory, own in zip(directories, names)]
            else:
                work.directories += [directory.id for directory in directories]

    def _release(self, job: Job) -> None:
        for directory in job.directories:
            if (others := self._busy.pop(directory.id) - 1) > 0:
                self._busy[directory.id] = others
