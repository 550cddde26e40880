"""`dirscand.ingest`, and the scanner's batches."""

import pyarrow.compute
import pytest

import dirscand
from tests.support import lines


def ingest(site, **options):
    return dirscand.ingest(
        site.root, to=str(site.folder / "out.db"), state_dir=site.state, config=site.config, **options
    )


def test_a_transform_runs_once_for_each_record(site):
    def odd(batch):
        return batch.filter(pyarrow.compute.equal(pyarrow.compute.bit_wise_and(batch["id"], 1), 1))

    site.write("a.json", lines(1, 2, 3), "2020-01-01")
    ingest(site, transform=odd)
    site.append("a.json", lines(4, 5))
    ingest(site, transform=odd)
    with pytest.raises(dirscand.ConfigError, match="transform"):
        ingest(site, replay=True)
    assert site.loaded() == [1, 3, 5]


def test_a_transform_that_raises_loses_nothing(site):
    site.write("a.json", lines(1), "2020-01-01")
    with pytest.raises(ZeroDivisionError):
        ingest(site, transform=lambda batch: 1 / 0)
    ingest(site)
    assert site.loaded() == [1]


def test_problems_have_fields(site):
    path = site.write("a.json", lines(1) + "{\n" + lines(2), "2020-01-01")
    (problem,) = ingest(site).problems
    assert (problem.path, problem.line) == (str(path), 2) and problem.reason


def test_batches_come_again_after_a_rollback(site):
    site.write("a.json", lines(1, 2), "2020-01-01")
    seen = []
    with site.scanner(consumer="c") as scanner:
        for batch in scanner.arrow_batches():
            seen.append((scanner.batch_id, batch["id"].to_pylist()))
            scanner.rollback() if len(seen) == 1 else scanner.commit()
    assert seen[0] == seen[1] and seen[0][1] == [1, 2] and len(seen) == 2
    with site.scanner(consumer="c") as scanner:
        assert list(scanner.arrow_batches()) == []


def test_following_gives_what_is_owed_and_then_what_is_new(site):
    site.write("a.json", lines(1))
    with site.scanner(consumer="c") as scanner:
        records = scanner.follow()
        assert next(records) == {"id": 1}
        site.append("a.json", lines(2))
        assert next(records) == {"id": 2}
