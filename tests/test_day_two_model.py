"""`query --loaded` and `verify`, in the histories of rotation."""

import json
import os
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from dirscand.config.configuration import Configuration
from dirscand.report.loaded import progress_of
from dirscand.report.verify import verify
from dirscand.state.fresh import FreshIndex
from tests.histories import History, play
from tests.support import walk


class Audited(History):
    named = verified = 0

    def consumer(self):
        configuration = Configuration(str(self.site.config), state_dir=str(self.site.state))
        flags = {"to": str(self.site.folder / "out.db")}
        return configuration.consumer(str(self.site.root), None, self.options, flags), configuration.state

    def after_a_step(self):
        (consumer, state), arrived = self.consumer(), set(self.site.loaded())
        with progress_of(state, consumer.source, [consumer.name]) as progress:
            for path in map(Path, walk(self.site.root)):
                if progress.is_safe_to_delete(bytes(path)):
                    content = path.read_bytes()
                    content = zlib.decompressobj(31).decompress(content) if path.suffix == ".gz" else content
                    *whole, rest = content.split(b"\n")
                    assert {json.loads(line)["id"] for line in whole} <= arrived, path
                    assert not rest or path in self.unfinished or self.mirror, path  # a copy in the making
                    Audited.named += 1

    def differences(self):
        consumer, state = self.consumer()
        with closing(FreshIndex(consumer.source, state)) as fresh:
            fresh.update(window := consumer.source.window(), changes=True)
            return verify(consumer, fresh, window, bool).differences

    def play(self, steps):
        super().play(steps)
        if self.expected:
            assert self.differences() == {}
            self.site.sql(f"delete from logs where id = {self.rng.choice(list(self.expected))}")
            assert self.differences()
            Audited.verified += 1


@pytest.mark.parametrize("first", range(0, int(os.environ.get("HISTORIES", 40)), 20))
def test_no_file_with_an_undelivered_line_is_called_loaded_and_verify_finds_only_real_faults(first):
    for seed in range(first, first + 20):
        play(seed, 30, Audited)
    assert Audited.named and Audited.verified


def test_a_rotation_outside_the_root_that_was_seen_half_compressed():
    play(61, 30, Audited)
