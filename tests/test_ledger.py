"""The ledger's blocks, against a plain dict; and the room that they take."""

import random

import pytest

from dirscand.ledger import keys, schema
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Entry, EntryState, Update
from dirscand.storage.stamps import FILE_STAMP
from tests.support import lines


@pytest.mark.parametrize("seed", range(6))
def test_blocks_agree_with_a_dict(monkeypatch, seed):
    monkeypatch.setattr("dirscand.ledger.blocks._MAX_ENTRIES", 4)
    rng, ledger, model = random.Random(seed), Ledger(schema.connect("")), {}
    folders = [b"/logs/", b"/logs/a/", b"/logs/a/b/", b"/logs/a-b/", b"/away/", b"/logs/\xff/"]
    ledger.set_root(b"/logs")
    for turn in range(60):
        updates = []
        for _ in range(rng.choice([1, 3, 25])):
            path, inode = rng.choice(folders) + b"%d" % rng.randrange(15), rng.randrange(30)
            entry = Entry(path, FILE_STAMP.pack(1, 2, 3, inode), EntryState(rng.randrange(3)), inode, turn)
            updates.append(Update(entry, forget=rng.random() < 0.35))
            model.pop(path, None) if updates[-1].forget else model.update({path: entry})
        ledger.apply(updates)
        ledger.set_root(rng.choice([b"/logs"] * 20 + [b"/", b"/logs/a"]))
        assert {entry.path: entry for entry in ledger.entries()} == model
        assert ledger.entry(path) == model.get(path)
        assert set(ledger.prefixes()) == {path[: path.rindex(b"/") + 1] for path in model}
        assert set(ledger.outlines(b"/logs/a/", b"1", b"5")) == {
            path[8:] for path in model if path.count(b"/") == 3 and b"/logs/a/1" <= path < b"/logs/a/5"
        }
        held = {entry for entry in model.values() if entry.state is EntryState.HELD}
        assert (set(ledger.entries_in(EntryState.HELD)), ledger.state_counts()[EntryState.HELD]) == (
            held,
            len(held),
        )
        assert set(ledger.with_key(keys.by_inode(inode), 1000)) == {
            e for e in model.values() if e.stream == inode
        }


def test_a_file_takes_at_most_120_bytes(site):
    for n in range(5000):
        site.write(
            f"node{n % 10}/2027/01/{n % 25:02}/job-{n}-2027-01-02T03.04.{n % 60:02}.json",
            lines(*range(n, n + 20)),
        )
    site.load()
    (path,) = site.state.glob("ledger/*.db")
    assert path.stat().st_size <= 120 * 5000
    assert str(site.root).encode() not in b"".join(
        first for (first,) in site.sql("select first from blocks", path)
    )
