"""What `auto` delivers as files arrive, grow, move and go."""

import gzip
import json
import os
import shutil
import time

import pytest

from dirscand.ledger import ledger
from tests.support import WithoutGenerations, compress, eventually, ids, lines

pytestmark = pytest.mark.usefixtures("any_age")
ONLY_LOG = {"file_pattern": r"\.log$"}
JSON = {"handler": "jsonfile"}
either_pattern = pytest.mark.parametrize("options", [JSON, JSON | ONLY_LOG], ids=["selected", "excluded"])


def begin(site, name, n):
    """Have line `n` delivered.

    Without generations, only a file that was seen to grow is followed by its inode.
    """
    if site.storage is WithoutGenerations:
        site.write(name, lines(0), mtime=1)
        site.take(**JSON)
    site.write(name, lines(n), mtime=1, mode="a")
    assert site.take(**JSON) == [n]


def test_files_that_tie_with_the_mark(site):
    site.write("a.json", lines(1), mtime="2020-01-01")
    assert site.take() == [1]
    site.write("b.json", lines(2), mtime="2020-01-01")
    site.write("c.json", lines(3), mtime="2020-01-01")
    assert site.take() == [2, 3]
    assert site.take() == []


def test_a_file_dated_2099_hides_nothing(site):
    site.write("future.json", lines(1), mtime="2099-01-01")
    assert site.take() == [1]
    site.write("a.json", lines(2))
    assert site.take() == [2]


@pytest.mark.parametrize("shift", [-86400 * 400, -3600, 3600, 86400 * 400])
def test_the_clock_or_the_offset_changes_between_runs(site, monkeypatch, shift):
    by_name = {"last_modified_file_regex": r"\d{4}-\d\d-\d\d"}
    site.write("2020-01-01.json", lines(1))
    assert site.take(**by_name, timezone="+01:00") == [1]
    with monkeypatch.context() as patch:
        real = time.time_ns
        patch.setattr(time, "time_ns", lambda: real() + shift * 10**9)
        patch.setattr(time, "time", lambda: real() / 1e9 + shift)
        site.append("2020-01-01.json", lines(2))
        assert site.take(**by_name, timezone="+01:00") == [2]
        site.write("2020-01-02.json", lines(3))
        assert site.take(**by_name, timezone="+02:00") == [3]
    site.write("2019-12-31.json", lines(4))
    assert site.take(**by_name, timezone="+02:00") == [4]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", lines(1, 22, 333).encode()),
        ("a.json", json.dumps([{"id": n} for n in (1, 22, 333)], indent=1).encode()),
        ("a.json.gz", gzip.compress(lines(1, 22, 333).encode())),
    ],
    ids=["lines", "array", "gzip"],
)
def test_a_file_written_byte_by_byte_gives_every_record_once(site, name, content):
    delivered = []
    for byte in content:
        site.append(name, bytes([byte]))
        delivered += site.take()
    assert delivered == [1, 22, 333]
    assert site.run("rejects", "--json").stdout == ""


def test_an_unfinished_line_is_held_and_said_to_be(site):
    path = site.write("a.csv", "id,x\n1,a\n2,")
    follower = site.start("ingest", site.root, "--to", "out.db", "--follow", "--settle", "1h")
    eventually(lambda: site.loaded() == ["1"])
    assert "held: its last record may be unfinished" in site.run("explain", site.root, path).stdout
    site.append("a.csv", "b\n")
    eventually(lambda: site.loaded() == ["1", "2"])
    assert site.sql("select x from logs order by id") == [("a",), ("b",)]
    follower.terminate()
    assert follower.wait() == 0


def test_one_run_waits_once_for_all_last_lines_to_settle(site):
    for name in "abc":
        site.write(f"{name}.csv", f"id,x\n{name},1")
    before = site.clock.ahead
    assert site.take(settle=600) == ["a", "b", "c"]
    assert 0 < site.clock.ahead - before < 700
    site.append("a.csv", "\nd,1\n")
    assert site.take() == ["d"]


def test_a_settled_line_that_grows_replaces_its_own_row(site):
    site.write("a.csv", "id,x\n1,a\n2,cu")
    site.load()
    site.append("a.csv", "t no more\n3,c\n")
    site.load()
    assert site.sql("select _record, x from logs order by 1") == [(0, "a"), (1, "cut no more"), (2, "c")]


@pytest.mark.parametrize("after", ["", lines(4)])
def test_nul_bytes_that_are_filled_in_later(site, after):
    whole = lines(1, 2, 3)
    path = site.write("a.json", whole[:14].ljust(len(whole), "\0") + after)
    assert site.take() == [1]
    assert site.take() == []
    with open(path, "r+") as file:
        file.write(whole)
    assert site.take() == [2, 3, 4][: 2 + bool(after)]


def test_nul_bytes_left_by_a_crash_or_by_copytruncate(site):
    site.write("a.json", lines(1) + "\0" * 50 + lines(2), mtime=1)
    assert site.take() == [1, 2]
    site.write("a.json", "\0" * 3_000_000 + lines(3))
    assert site.take() == [3]
    site.append("a.json", lines(4))
    assert site.take() == [4]


def test_two_csv_layouts_stopped_midway(site):
    site.write("a.csv", "id,x\n1,a\n2,b\n", mtime=1)
    site.write("b.csv", "y;id\nc;3\nd;4\n", mtime=2)
    seen = []
    for _ in range(6):
        with site.scanner(last_modified_start="auto") as scanner:
            seen.append(next(iter(scanner), None))
        if len(seen) == 4:
            site.append("b.csv", "e;5\n")
    assert seen == [
        {"id": "1", "x": "a"},
        {"id": "2", "x": "b"},
        *({"y": y, "id": n} for y, n in ("c3", "d4", "e5")),
        None,
    ]


@pytest.mark.parametrize("content", [lines(1), lines(1, 2)])
def test_a_new_file_on_a_reused_inode(site, content):
    mtime = 6 if site.storage is WithoutGenerations else 5  # else it could not be told from a renamed file
    inode = site.write("a.json", lines(1), mtime=5).stat().st_ino
    assert site.take() == [1]
    (site.root / "a.json").unlink()
    for attempt in range(200):
        if site.write("b.json", content, mtime=mtime).stat().st_ino == inode:
            break
        (site.root / "b.json").rename(site.folder / f"spare{attempt}")
    else:
        pytest.skip("this file system did not reuse the inode")
    assert site.take() == ids(map(json.loads, content.splitlines()))


@pytest.mark.parametrize("as_array", [False, True])
def test_a_longer_copy_is_renamed_over_a_delivered_file(site, as_array):
    def copy_in(*numbers):
        content = json.dumps([{"id": n} for n in numbers]) if as_array else lines(*numbers)
        site.write(".a.json.Qw3rTy", content).rename(site.root / "a.json")

    copy_in(1, 2)
    assert site.take() == [1, 2]
    copy_in(1, 2)
    assert site.take() == []
    copy_in(1, 2, 3)
    assert site.take() == [3]
    copy_in(1, 9, 3)
    assert site.take() == [1, 3, 9]


def test_a_filtered_file_resumes_by_count(site):
    handler = {"type": "jsonfile", "filters": [{"path": "grep", "arguments": "-v 2"}]}
    site.write("a.json", lines(1, 2))
    assert site.take(handler=handler) == [1]
    site.append("a.json", lines(3))
    assert site.take(handler=handler) == [3]


def test_touch_chmod_and_renames_deliver_nothing(site):
    path = site.write("x/a.json", lines(1))
    assert site.take() == [1]
    for change in (
        path.touch,
        lambda: path.chmod(0o600),
        lambda: path.rename(site.root / "x/b.json"),
        lambda: (site.root / "x").rename(site.root / "y"),
    ):
        change()
        assert site.take() == []
    site.append("y/b.json", lines(2))
    assert site.take() == [2]


def test_an_edit_in_the_middle_of_a_large_file_is_a_rewrite(site):
    content = lines(*range(100_000, 140_000))
    site.write("a.json", content, mtime=1)
    site.take()
    site.write("a.json", content.replace("120000", "999999"), mtime=1)
    assert 999_999 in site.take()


@either_pattern
@pytest.mark.parametrize("rotated", ["a.log.1", "a.log-20270101", "a.log.2027-01-01_12", "a.old"])
def test_rotation_by_rename(site, options, rotated):
    begin(site, "a.log", 1)
    site.append("a.log", lines(2)).rename(site.root / rotated)
    site.write("a.log", lines(3))
    assert site.take(**options) == [2, 3]
    site.append(rotated, lines(4))  # its writer has not reopened the log yet
    assert site.take(**options) == [4]


@either_pattern
def test_copytruncate(site, options):
    site.write("a.log", lines(1))
    assert site.take(**options) == [1]
    shutil.copy(site.append("a.log", lines(2)), site.root / "a.log.1")
    site.write("a.log", lines(3, 4, 5))
    assert site.take(**options) == [2, 3, 4, 5]
    assert site.take(**options) == []


@either_pattern
def test_lines_read_between_the_copy_and_the_truncation(site, options):
    site.write("a.log", lines(1))
    assert site.take(**options) == [1]
    copy = shutil.copy(site.append("a.log", lines(2)), site.folder / "copy")
    site.append("a.log", lines(3))
    assert site.take(**options) == [2, 3]
    os.rename(copy, site.root / "a.log.1")
    site.write("a.log", lines(4))
    assert site.take(**options) == [4]
    compress((site.root / "a.log.1").rename(site.root / "a.log.2"))
    assert site.take(**options) == []


def test_a_shorter_file_with_the_same_header_is_no_copy(site):
    site.write("a.csv", "id,a-long-enough-header\n")
    site.take()
    site.append("a.csv", "1,x\n2,x\n")
    site.take()
    site.write("a.csv-20261231", "id,a-long-enough-header\n9,x\n", mtime=time.time() - 5)
    assert site.take() == ["9"]


def test_copytruncate_after_only_a_header_was_read(site):
    site.write("a.csv", "id,x\n")
    site.take(file_pattern="csv$")
    shutil.copy(site.append("a.csv", "1,x\n"), site.root / "a.csv.1")
    site.write("a.csv", "id,x\n2,x\n")
    assert site.take(file_pattern="csv$") == ["1", "2"]


@pytest.mark.parametrize("name", ["a.json.1", "a.json.bak", "a.json.gz"])
def test_a_copy_beside_a_growing_original(site, name):
    site.write("a.json", lines(1))
    site.load()
    copy = site.write(name, gzip.compress(lines(1).encode()) if name.endswith("gz") else lines(1))
    for change in (
        lambda: None,
        lambda: site.write("new.part", lines(1, 2)).rename(site.root / "a.json"),
        lambda: site.append("a.json", lines(3)),
        copy.touch,
    ):
        change()
        site.load()
    site.load(replay=True)
    assert site.loaded() == [1, 2, 3]
    site.write("a.json", lines(4))
    site.load()
    assert site.loaded() == [1, 2, 3, 4]


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_long_rotation_chain(site, mirrored):
    def name(number):
        return site.root / (f"a.json.{number}" if number else "a.json")

    for number in range(90):
        site.write(name(number), lines(number), mtime=10_000 - number * 100)
    assert len(site.take()) == 90
    for number in reversed(range(90)):
        if mirrored:  # as rsync brings a rotation over: every name gets a new inode
            os.rename(shutil.copy2(name(number), site.folder / "copy"), name(number + 1))
        else:
            name(number).rename(name(number + 1))
    site.write("new", lines(-1)).rename(name(0))
    assert site.take() == [-1]


def test_a_rotation_between_the_scan_and_the_read(site):
    begin(site, "a.json", 1)
    begin(site, "b.json", 2)
    for name in ("a.json", "b.json"):
        site.append(name, lines(3))
    site.names()
    for old, new in (("a.json", "spare"), ("b.json", "a.json"), ("spare", "b.json")):
        (site.root / old).rename(site.root / new)
    assert site.take(cached=True) == [3, 3]
    assert site.take() == []


def test_numbered_parts_are_no_rotation(site):
    site.write("job.json.1", lines(1), mtime=1)
    assert site.take() == [1]
    (site.root / "job.json.1").unlink()
    site.write("job.json.2", lines(1, 2))
    assert site.take() == [1, 2]


def test_retrying_a_bad_last_line_repeats_nothing(site):
    site.write("a.json", lines(1) + '{"id":')
    assert site.take() == [1]
    site.run("rejects", "retry")
    assert site.take() == []


def test_a_begun_file_goes_on_below_the_floor_when_it_is_moved(site):
    begin(site, "a.json", 1)
    site.run("marks", "skip", site.root, "--before", "2020")
    site.write("a.json", lines(2), mtime=2, mode="a").rename(site.root / "b.json")
    assert site.take() == [2]


@either_pattern
def test_append_then_gzip_and_two_rotations_between_runs(site, options):
    site.write("a.log", lines(1))
    assert site.take(**options) == [1]
    compress(site.append("a.log", lines(2)).rename(site.root / "a.log.2"))
    site.write("a.log.1", lines(3))
    site.write("a.log", lines(4))
    assert site.take(**options) == [2, 3, 4]
    (site.root / "a.log.2.gz").rename(site.root / "a.log.3.gz")
    compress(site.append("a.log.1", lines(5)).rename(site.root / "a.log.2"))
    (site.root / "a.log").rename(site.root / "a.log.1")
    assert site.take(**options) == [5]


def test_excluded_history_from_before_the_first_run_stays_out(site):
    site.write("a.log.1", lines(0), mtime=1)
    site.write("a.log", lines(1))
    assert site.take(**JSON, **ONLY_LOG) == [1]
    (site.root / "a.log.1").rename(site.root / "a.log.2")
    (site.root / "a.log").rename(site.root / "a.log.1")
    assert site.take(**JSON, **ONLY_LOG) == []
    assert site.take(**JSON) == [0]


def test_small_files_and_equal_starts_are_all_delivered(site):
    common = json.dumps({"id": 0, "pad": "x" * 1024}) + "\n"
    site.write("a.json", common + lines(1))
    site.write("tiny.json", lines(1234567890))
    assert site.take() == [0, 1, 1234567890]
    site.write("b.json", common + lines(2))
    site.write("twin.json", lines(1234567890))
    assert site.take() == [0, 2, 1234567890]


def test_paths_to_one_inode_share_their_progress(site):
    path = site.write("x/a.json", lines(1))
    os.link(path, site.root / "hard.json")
    (site.root / "current").symlink_to("x")
    assert site.take() == [1]
    site.append("hard.json", lines(2))
    assert site.take() == [2]


def test_a_remount_changes_devices_and_inodes(site, slowfs):
    from tests.support import slow_mount

    backing = site.folder / "backing"
    site.write("../backing/a.json", lines(1))
    with slow_mount(slowfs, backing, site.root):
        assert site.take() == [1]
    assert site.take() == []  # an empty mount point
    shutil.copytree(backing, site.root, dirs_exist_ok=True)
    assert site.take() == []


def test_rewrites(site):
    site.write("a.json", lines(1, 2))
    site.write("b.json", lines(8))
    site.load(on_rewrite="replace")
    site.write("a.json", lines(3))
    site.load(on_rewrite="replace")
    assert site.loaded() == [3, 8]
    (site.root / "a.json").rename(site.root / "a.json.1")
    site.write("a.json", lines(4))
    site.load(on_rewrite="replace")
    assert site.loaded() == [3, 4, 8]
    site.write("a.json", lines(5))
    site.load()
    assert site.loaded() == [3, 4, 5, 8]


def test_losing_the_index_or_editing_patterns_repeats_nothing(site):
    site.write("a.json", lines(1))
    site.write("b.json", lines(2))
    assert site.take(file_pattern="^a") == [1]
    assert site.take(file_pattern="^b", retention=0) == [2]
    shutil.rmtree(site.state / "index")
    assert site.take(retention=0) == []


def test_state_stops_growing(site):
    def sizes():
        databases = {path.parent.name: path for path in site.state.glob("*/*.db")}
        tables = {
            "ledger": ("blocks", "keys", "states", "set_aside"),
            "index": ("directories", "blocks", "days"),
        }
        return [
            site.sql(f"select count(*) from {table}", databases[part])
            for part in tables
            for table in tables[part]
        ]

    history = []
    for turn in range(12):
        for name in (f"{turn}/a.json", f"{turn}.json", "rewritten.json"):
            site.write(name, lines(turn) + "bad\n", mtime=turn)
        assert site.take(retention=0) == [turn] * 3
        shutil.rmtree(site.root / str(turn))
        (site.root / f"{turn}.json").unlink()
        history.append(sizes())
    assert history[-1] == history[3]


def test_a_file_that_comes_back_within_retention_is_not_repeated(site):
    path = site.write("a.json", lines(1))
    assert site.take() == [1]
    path.rename(site.folder / "away")
    assert site.take() == []
    (site.folder / "away").rename(path)
    assert site.take() == []


def test_an_appended_line_reads_little_of_a_large_file(site, monkeypatch):
    monkeypatch.setattr("dirscand.identity.compare.FULL_COMPARISON", 2**20)
    site.write("a.json", lines(*range(400_000)))
    site.take()
    site.append("a.json", lines(-1))
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *call: sizes.append(call[1]) or pread(*call))
    assert site.take() == [-1]
    assert 0 < sum(sizes) < 300_000


def test_two_runs_for_one_consumer_never_overlap(site):
    site.write("a.json", lines(1))
    with site.scanner(last_modified_start="auto", consumer="billing") as scanner:
        assert ids(scanner) == [1]
        with pytest.raises(ledger.LedgerBusy):
            site.take(consumer="billing")
        assert "is being run by" in site.run("ingest", site.root, "--consumer", "billing", status=1).stderr
        assert site.take(consumer="other") == [1]
