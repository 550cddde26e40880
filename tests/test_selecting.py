import os
import random
import re
import shutil
import time

import pytest

from dirscand.index import blocks
from tests.support import epoch, ids, lines, walk

BY_NAME = {"last_modified_file_regex": r"/\d{4}-\d\d-\d\d/", "timezone": "UTC"}
DECEMBER = {"last_modified_start": "2018-12-01", "last_modified_end": "2018-12-02", "timezone": "UTC"}


def traced(site, needs, *arguments):
    """The command's answer, and the calls with which it named files."""
    needs("strace")
    trace = site.folder / "trace"
    found = site.query(*arguments, prefix=["strace", "-f", "-e", "trace=%file", "-o", trace])
    return found, trace.read_text()


def test_no_filters_and_an_empty_file(site):
    site.write("a.json", lines(1, 2, 3, 4))
    site.write("b.json", lines(5, 6))
    site.write("empty.json")
    with site.scanner() as scanner:
        assert ids(scanner) == [1, 2, 3, 4, 5, 6]
        assert (scanner.files_scanned, scanner.records_parsed) == (3, 6)


def test_patterns_select_without_stopping_descent(site):
    for name in ("euca.json", "x/a_scanner/euca1.json", "x/a_scanner/other.json", "x/a_scanner/y/euca2.json"):
        site.write(name, mtime=1)
    found = site.names(directory_pattern="/_scanner/", file_pattern=r"/euca.*\.json/")
    assert found == ["x/a_scanner/euca1.json", "x/a_scanner/y/euca2.json"]


def test_a_window_around_a_fresh_file(site):
    site.write("old.json", mtime="2018-01-01")
    now = int(site.write("fresh.json").stat().st_mtime)
    assert site.names(last_modified_start=f"@{now - 1}", last_modified_end=f"@{now + 1}") == ["fresh.json"]


def test_both_ends_are_included_in_whole_seconds(site):
    for moment in (99.9, 100.0, 200.9, 201.0):
        site.write(f"{moment}.json", mtime=moment)
    assert site.names(last_modified_start="@100", last_modified_end="@200") == ["100.0.json", "200.9.json"]


def test_equal_files_dated_by_name(site):
    for month in range(1, 5):
        site.write(f"a_2012-0{month}-01.json", lines(1, 2))
    with site.scanner(**BY_NAME, last_modified_start="2012-02-01", last_modified_end="2012-03-31") as scanner:
        assert ids(scanner) == [1, 1, 2, 2]
        assert scanner.files_scanned == 2


def test_matches_that_are_no_dates_give_one_warning_for_each_kind(site):
    for name in ("2018-02-30", "2018-02-31", "01-02-2012", "2018-01-01", "undated"):
        site.write(f"{name}.json")
    options = ["--last-modified-file-regex", r"[\d-]{10}"]
    done = site.run("query", site.root, *options, "--start", "2000")
    assert done.stdout == f"{site.root}/2018-01-01.json\n"
    assert len(warnings := re.findall("warning: .*", done.stderr)) == 2
    assert any("2 names" in text and "calendar" in text and "2018-02-30" in text for text in warnings)
    assert "4 files without a time" in done.stderr
    assert len(site.query(site.root, *options)) == 5


def test_a_directory_outside_the_window_is_never_listed_and_no_file_is_statted(site, needs):
    for day in ("2018-11-01", "2018-12-01", "2018-12-02"):
        site.write(f"{day}/data.json")
    window = ["--start", "2018-12-01", "--end", "2018-12-02"]
    found, trace = traced(site, needs, site.root, "--last-modified-dir-regex", r"/\d{4}-\d\d-\d\d/", *window)
    assert found == walk(site.root)[1:]
    assert "logs/2018-12-02" in trace
    assert "logs/2018-11-01" not in trace
    assert "data.json" not in trace


def test_dating_by_name_stats_no_file(site, needs):
    site.write("sub/data-2018-12-01.json")
    found, trace = traced(
        site, needs, site.root, "--last-modified-file-regex", r"\d{4}-\d\d-\d\d", "--start", "2018"
    )
    assert len(found) == 1
    assert "data-2018" not in trace
    assert "data-2018" in traced(site, needs, site.root)[1]


def test_a_layout_prunes_years_and_months(site, needs):
    for name in (
        "h/2017/12/01/a",
        "h/2018/11/01/a",
        "h/2018/12/01/a",
        "h/2018/12/01/deeper/a",
        "h/2018/a",
        "h/x/a",
    ):
        site.write(name)
    found, trace = traced(site, needs, site.root, "--layout", "*/%Y/%m/%d", "--start", "2018-12-01")
    assert found == [f"{site.root}/h/2018/12/01/a", f"{site.root}/h/2018/12/01/deeper/a"]
    assert not re.search("h/2017|h/2018/11|h/x", trace)
    assert len(site.names(layout="*/%Y/%m/%d")) == 6


def test_several_layouts(site):
    for name in ("h/2018/12/01/a", "2018/12/h/2018-12-02/b", "2018/12/h/2018-12-03/c"):
        site.write(name)
    found = site.names(layout=["*/%Y/%m/%d", "%Y/%m/*/%Y-%m-%d"], **DECEMBER)
    assert found == ["h/2018/12/01/a", "2018/12/h/2018-12-02/b"]


def test_a_reformatted_directory_date(site):
    for folder in ("201811", "201812", "2018-12"):
        site.write(f"{folder}/a.json")
    by_month = {"last_modified_dir_regex": r"/(\d{4})(\d{2})/", "last_modified_dir_regex_reformat": "$1-$2"}
    assert site.names(**by_month, **DECEMBER) == ["201812/a.json"]


def test_both_methods(site):
    for name in (
        "201812/2018-12-01",
        "201812/2018-12-02",
        "201812/2018-12-15",
        "201811/2018-12-01",
        "2018-12-01",
    ):
        site.write(name)
    both = BY_NAME | {"last_modified_dir_regex": r"/\d{6}$/", "last_modified_methods": "file,directory"}
    assert len(site.names(**both)) == 5
    assert site.names(**both | DECEMBER) == ["201812/2018-12-01", "201812/2018-12-02"]
    assert site.names(**both, last_modified_start="2018-12-15") == ["201812/2018-12-15"]


def test_a_date_in_the_roots_own_path_dates_files_and_never_prunes(site):
    site.write("2010-01-01/own")
    site.write("2010-01-01/2018-12-01/below")
    source = site.root / "2010-01-01"
    options = {"last_modified_dir_regex": r"\d{4}-\d\d-\d\d", "timezone": "UTC"}
    assert site.names(source, **options | DECEMBER) == ["2010-01-01/2018-12-01/below"]
    assert site.names(source, **options, last_modified_end="2011") == ["2010-01-01/own"]


def test_depth_exclude_and_look_ahead_prune(site, needs):
    for name in ("a", "x/b", "x/y/c", "raw/d", "x/cache/e", "x/keep.bin", "x/drop.bin"):
        site.write(name, mtime=1)
    assert site.names(recursion_depth=0) == ["a"]
    assert "x/y/c" not in site.names(recursion_depth=1)
    assert site.names(exclude=["cache/", "*.bin", "!keep.bin", "/raw"]) == ["a", "x/b", "x/keep.bin", "x/y/c"]
    found, trace = traced(site, needs, site.root, "--directory-pattern", "/(?!.*raw)/", "--exclude", "cache")
    assert len(found) == 5
    assert not re.search("logs/raw|logs/x/cache", trace)


def test_files_in_transit_are_left_out_unless_asked_for(site):
    for name in (
        "a.json",
        ".a.json.Xy12zQ",
        "b.part",
        "c.tmp",
        ".nfs000123",
        ".a.json.swp",
        ".~tmp~/d",
        ".hidden",
    ):
        site.write(name, mtime=1)
    assert site.names() == [".hidden", "a.json"]
    assert site.names(exclude="!*.tmp") == [".hidden", "a.json", "c.tmp"]
    site.write("keep/a")
    site.write("keep/b.part")
    assert site.names(exclude=["/*", "!/keep"]) == ["keep/a"]


def test_links_are_followed_and_loops_and_special_files_are_not(site):
    site.write("real/a", mtime=1)
    (site.folder / "outside").mkdir()
    (site.folder / "outside/b").write_text("")
    for name, target in {
        "alias": "real",
        "file": "real/a",
        "out": "../outside",
        "real/up": "..",
        "top": "/",
        "no": "x",
    }.items():
        (site.root / name).symlink_to(target)
    os.mkfifo(site.root / "pipe")
    assert sorted(site.names()) == ["alias/a", "file", "out/b", "real/a"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_another_users_link_out_of_the_root_is_not_followed(site):
    secret = site.folder / "secret.json"
    secret.write_text(lines(1))
    site.write("a.json", lines(2))
    assert site.names() == ["a.json"]
    (site.root / "a.json").unlink()
    (site.root / "a.json").symlink_to(secret)
    os.lchown(site.root / "a.json", 12345, 12345)
    assert list(site.scanner(cached=True)) == []
    assert site.names() == []
    os.chown(secret, 12345, 12345)
    assert site.names() == ["a.json"]


def test_the_callers_tz_does_not_change_what_a_name_means(site):
    site.write("2018-10-01.json")
    options = ["query", site.root, "--last-modified-file-regex", r"[\d-]+", "--format", "jsonl"]
    elsewhere = site.records(*options, env=site.env | {"TZ": "Asia/Tokyo"})
    shutil.rmtree(site.state)
    assert site.records(*options) == elsewhere
    (file,) = site.scanner(**BY_NAME | {"timezone": "Asia/Tokyo"}).files()
    assert file.timestamp == epoch("2018-09-30T15:00:00")


def test_state_and_destinations_inside_the_tree_are_not_indexed(site):
    site.write("a.json", lines(1))
    inside = ["--state-dir", site.root / "state"]
    for to in (site.root / "out.db", f"jsonl:{site.root}/out"):
        for _ in range(2):
            site.run("ingest", site.root, "--to", to, *inside)
    assert site.query(site.root, *inside) == [str(site.root / "a.json")]
    assert len(site.published("logs/out")) == 1


def test_cached_answers_never_come_from_a_part_not_looked_at(site):
    site.write("2018/a")
    site.write("2019/b")
    assert site.names(layout="%Y", last_modified_start="2019") == ["2019/b"]
    site.write("2019/c")
    assert site.names(layout="%Y", last_modified_start="2019", cached=True) == ["2019/b"]
    assert "2018/a" in site.names(layout="%Y", cached=True)


def test_lookback_leaves_old_directories_to_a_full_pass(site):
    site.write("2018/a")
    options = [site.root, "--layout", "%Y", "--lookback", "30 days"]
    assert len(site.query(*options)) == 1
    site.write("2018/b")
    done = site.run("query", *options)
    assert done.stdout.count("\n") == 1
    assert "older than lookback" in done.stderr
    site.run("scan", "--full", *options)
    assert len(site.query(*options)) == 2


def test_a_quick_pass_sees_recent_files_grow_and_a_full_pass_sees_all(site, monkeypatch):
    site.write("old/a.json", "1", mtime="2018-01-01")
    site.write("new/b.json", "1")
    monkeypatch.setattr("dirscand.crawl.reconcile.RACY_SECONDS", -1)
    site.names()
    site.append("old/a.json", "2")
    site.append("new/b.json", "2")
    site.run("scan", site.root)
    sizes = lambda: {os.path.basename(file): file.size for file in site.scanner(cached=True).files()}  # noqa: E731
    assert sizes() == {"a.json": 1, "b.json": 2}
    site.run("scan", site.root, "--full")
    assert sizes() == {"a.json": 2, "b.json": 2}


def test_immutable_files_are_statted_once(site, needs):
    site.write("first.json")
    site.query(site.root, "--immutable")
    site.write("second.json")
    found, trace = traced(site, needs, site.root, "--immutable")
    assert len(found) == 2
    assert "first.json" not in trace


def test_a_pass_that_finds_no_change_moves_no_sequence(site):
    for n in range(600):
        site.write(f"{n % 2}/{n}.json", mtime=n)
    site.names()
    (index,) = (site.state / "index").glob("*.db")
    before = site.sql("select * from blocks", index)
    site.names(max_ops_per_second=100_000)
    assert site.sql("select * from blocks", index) == before


@pytest.mark.parametrize("start", [0, 16384 * 3])
def test_a_damaged_index_is_rebuilt(site, start):
    for n in range(50):
        site.write(f"{n}/a.json")
    site.query(site.root)
    (index,) = (site.state / "index").glob("*.db")
    data = index.read_bytes()
    index.write_bytes(data[:start].ljust(len(data), b"x"))
    done = site.run("query", site.root, "--cached")
    assert done.stdout.count("\n") == 50
    assert "damaged" in done.stderr


def test_a_large_tree_on_processes_equals_a_walk(site):
    for folder in range(40):
        (site.root / str(folder)).mkdir()
        for n in range(1500 if folder else 5000):
            open(f"{site.root}/{folder}/{n}", "w").close()
    assert site.query(site.root) == walk(site.root)


@pytest.mark.parametrize("seed", range(12))
def test_after_random_changes_a_query_equals_a_plain_walk(site, monkeypatch, seed):
    monkeypatch.setattr(blocks, "MAX_FILES", 4)
    monkeypatch.setattr("dirscand.index.writer.MAX_FILES", 4)
    monkeypatch.setattr("dirscand.index.queries._SORTED_AT_ONCE", 5)
    rng = random.Random(seed)
    method = ("stat", "name", "directory")[seed % 3]
    options = {"stat": {}, "name": BY_NAME, "directory": {"last_modified_dir_regex": r"\d{4}-\d\d-\d\d"}}[
        method
    ]
    options |= {"timezone": "UTC", "exclude": "skip/", "file_pattern": r"\.json$", "recursion_depth": 3}
    options |= {"max_ops_per_second": 10**6 if seed % 2 else None}
    monkeypatch.setattr("dirscand.crawl.crawler.Crawler.chunk", rng.choice([3, 900]))

    def day():
        return f"2018-12-{rng.randrange(1, 10):02}"

    def folder():
        return "/".join(rng.choice(["a", "b", "skip", day()]) for _ in range(rng.choice([0, 0, 1, 2, 4])))

    def derived(path):
        if method == "stat":
            return int(os.stat(path).st_mtime)
        where = (
            os.path.basename(path) if method == "name" else os.path.relpath(os.path.dirname(path), site.root)
        )
        found = re.search(r"\d{4}-\d\d-\d\d", where)
        return found and epoch(found[0])

    for _ in range(25):
        for _ in range(rng.randrange(12)):
            files, action = walk(site.root), rng.random()
            stem, suffix = rng.choice([day(), "x"]), rng.choice(["json", "json", "txt"])
            name = f"{folder() or '.'}/{stem}_{rng.randrange(9)}.{suffix}"
            if action < 0.6 or not files:
                site.write(name, mtime=epoch(day()) + rng.randrange(3))
            elif action < 0.75:
                os.unlink(rng.choice(files))
            elif action < 0.85:
                os.rename(rng.choice(files), site.write(name))
            elif (victim := os.path.dirname(rng.choice(files))) != str(site.root):
                target = site.root / rng.choice(["a", "b", day()])
                shutil.rmtree(victim) if target.exists() else os.rename(victim, target)
        start, end = sorted(epoch(day()) for _ in range(2))
        below = [os.path.relpath(path, site.root) for path in walk(site.root) if path.endswith(".json")]
        timed = [(derived(site.root / p), p) for p in below if p.count("/") <= 3 and "skip/" not in p]
        expected = [path for moment, path in sorted(t for t in timed if t[0]) if start <= moment <= end]
        assert site.names(**options, last_modified_start=f"@{start}", last_modified_end=f"@{end}") == expected
        if rng.random() < 0.3:
            assert sorted(site.names(**options)) == sorted(path for _, path in timed)


def test_odd_times_are_indexed(site):
    site.write("before-1970", mtime=-86400)
    site.write("far", mtime=2**33 + 2**31)
    site.write("now", mtime=time.time())
    assert [
        row["path"].rpartition("/")[2] for row in site.records("query", site.root, "--format", "jsonl")
    ] == ["before-1970", "now", "far"]
