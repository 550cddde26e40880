"""A short, seeded share of the histories of rotation. HISTORIES sets how many."""

import os

import pytest

from tests.histories import play

HISTORIES = int(os.environ.get("HISTORIES", 120))


@pytest.mark.parametrize("first", range(0, HISTORIES, 20))
def test_each_line_arrives_exactly_once(first):
    for seed in range(first, first + 20):
        play(seed)


@pytest.mark.parametrize("seed", [11328, 18290], ids=["a copy on a reused inode", "a late writer far away"])
def test_rare_histories(seed):
    play(seed, 12)
