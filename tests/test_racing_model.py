"""The model of rotations, with logs that are written and rotated between any two calls of an ingest."""

import logging
import os
from functools import partial

import pytest

from tests.histories import History, play

HISTORIES = int(os.environ.get("HISTORIES", 120)) // 3


class Racing(History):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.is_racing, self.logs = False, self.logs[:1]
        self.chance, self.burst = self.rng.choice([0.02, 0.05, 0.15]), self.rng.choice([1, 3, 6])
        for log in self.logs:  # these two would lose lines to everyone
            log.keep, log.drop_a_line = 30, lambda: None
            if self.rng.random() < 0.7:
                log.gzip = partial(self.gzip_without_freeing_the_inode, log.gzip)
        history = self

        class Interrupted(self.site.storage):
            def open_directory(self, *arguments, **options):
                history.interrupt()
                return super().open_directory(*arguments, **options)

            def stat(self, path):
                history.interrupt()
                return super().stat(path)

            def opener(self):
                opener = super().opener()
                plain = opener.open
                opener.open = lambda path: history.interrupt() or plain(path)
                return opener

        self.site.storage = Interrupted

    def gzip_without_freeing_the_inode(self, gzip, path):
        """A reused inode links two files by chance, and so hides a link that is missing."""
        self.resources.enter_context(path.open())
        return gzip(path)

    def interrupt(self):
        if self.is_racing and self.rng.random() < self.chance:
            log = self.rng.choice(self.logs)
            # The first rotation of some logs needs ingests of its own.
            actions = (
                [log.write, log.write, log.rotate, *[log.rotate_a_step] * 3] if log.rotations else [log.write]
            )
            for action in self.rng.choices(actions, k=self.rng.randint(1, self.burst)):
                self.done.append(f"({action.__name__} {log.stem})")
                action()

    def play(self, steps):
        """Mostly whole rotations, as races need logs that have several."""
        self.catch_up()
        for _ in range(steps):
            log = self.rng.choice(self.logs)
            for action in self.rng.choices([log.write, log.rotate, log.rotate_a_step], [4, 2, 1], k=3):
                self.done.append(f"{action.__name__} {log.stem}")
                action()
            self.is_racing = not self.mirror
            self.done.append("ingest")
            self.ingest()
            self.is_racing = False
        super().play(0)

    def check(self, complete=True):
        super().check(complete and not self.is_racing)


@pytest.mark.parametrize("first", range(0, HISTORIES, 20))
def test_each_line_arrives_exactly_once(first, caplog):
    caplog.set_level(logging.ERROR)
    for seed in range(first, first + 20):
        play(seed, 5, Racing)
