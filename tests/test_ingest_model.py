"""A short, seeded share of the histories of rotation. HISTORIES sets how many."""

import errno
import os

import pytest

from dirscand.storage.mounted import Mounted
from tests.histories import play
from tests.support import compress, lines

HISTORIES = int(os.environ.get("HISTORIES", 120))


@pytest.mark.parametrize("first", range(0, HISTORIES, 20))
def test_each_line_arrives_exactly_once(first):
    for seed in range(first, first + 20):
        play(seed)


@pytest.mark.parametrize("seed", [11328, 18290], ids=["a copy on a reused inode", "a late writer far away"])
def test_rare_histories(seed):
    play(seed, 12)


def test_a_rotation_that_cannot_be_looked_at_for_a_moment(site):
    """Between two of logrotate's renames, app.log.1 is missing at one look and is there at the next."""

    class Flickering(Mounted):
        def stat(self, path):
            if path.endswith(b".log.1"):
                raise FileNotFoundError(errno.ENOENT, "No such file or directory")
            return super().stat(path)

    source = {"handler": "jsonfile"}
    live = site.write("app.log", lines(1))
    site.load(source=source)
    live.rename(first := site.root / "app.log.1")
    site.write("app.log", lines(2))
    site.load(source=source)
    compress(first, site.root / "app.log.2.gz")
    live.rename(first)
    site.write("app.log", lines(3))
    for site.storage in (Flickering, Mounted):
        site.load(source=source)
    assert site.loaded() == [1, 2, 3]
