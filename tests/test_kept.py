"""A follower reads the logs that it has open to their end, wherever they go."""

import shutil

import pytest

from tests.support import compress, lines


@pytest.fixture
def log(site):
    """A log that has been loaded and seen to grow, and its writer."""
    with open(site.root / "a.json", "a", buffering=1) as writer:
        for n in (1, 2):
            writer.write(lines(n))
            site.load()
        yield writer


@pytest.mark.parametrize("then", ["nothing", "rotated again", "deleted"])
def test_its_writer_goes_on_after_it_was_compressed(site, log, then):
    with site.follower() as catch_up:
        catch_up()
        packed = compress((site.root / "a.json").rename(site.root / "a.json.1"))
        site.write("a.json", lines(3))
        catch_up()
        if then == "rotated again":
            packed.rename(site.root / "a.json.2.gz")
        elif then == "deleted":
            packed.unlink()
        for n in (4, 5):
            catch_up()
            log.write(lines(n))
        catch_up()
        log.close()
        catch_up()
    for path in site.root.glob("*.gz"):
        path.rename(site.root / "a.json.3.gz")
    assert not site.load().incomplete
    assert site.loaded() == [1, 2, 3, 4, 5]
    site.run("verify", site.root, "--to", "out.db")
    site.load(replay=True)
    assert site.loaded() == [1, 2, 3, 4, 5]


def test_it_is_open_from_the_start_although_it_has_not_changed(site, log):
    site.clock.ahead = 600
    site.load()
    with site.follower() as catch_up:
        catch_up()
        log.write(lines(3))
        (site.root / "a.json").unlink()
        catch_up()
    assert site.loaded() == [1, 2, 3]


@pytest.mark.parametrize("has_writer", [True, False])
def test_to_let_go_of_one_that_is_still_written_is_a_possible_gap(site, log, has_writer):
    with site.follower() as catch_up:
        catch_up()
        shutil.move(site.root / "a.json", site.folder / "far away")
        catch_up()
        if not has_writer:
            log.close()
        assert not catch_up().gaps
    assert site.load().gaps == has_writer
    assert ("possible gap" in site.run("status").stdout) == has_writer
