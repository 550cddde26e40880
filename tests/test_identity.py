"""Content is followed through rotations, copies and edits, whatever the names."""

import gzip
import itertools
import os
import shutil
import subprocess
import time

import pytest

from dirscand.ledger.ledger import Ledger
from dirscand.readers.file import RecordFile
from dirscand.state.folder import State
from tests.support import WithoutInodes, compress, lines

pytestmark = pytest.mark.usefixtures("any_age")
JSON = {"handler": "jsonfile"}
LIVE = JSON | {"file_pattern": r"^(app|new)\.log$"}
either_pattern = pytest.mark.parametrize("options", [JSON, LIVE], ids=["all names", "live names"])
BY_NAME = {"last_modified_file_regex": r"\d{8}"}


class Writer:
    """Writes numbered lines, and checks that exactly those have been loaded."""

    def __init__(self, site, options):
        self.site, self.options, self.count, self.live = site, options, 0, site.root / "app.log"

    def write(self, path=None):
        self.count += 3
        return self.site.append(path or self.live, lines(*range(self.count - 3, self.count)))

    def check(self):
        stats = self.site.load(source=self.options)
        assert self.site.loaded() == list(range(self.count))
        assert stats.problems == []


@either_pattern
@pytest.mark.parametrize(
    "name",
    [
        "app.1.log.gz",
        "app-2027-01-02-1.log.gz",
        "old/app.log.1.gz",
        "app.log-2027-01-02.0.log.gz",
        "a/b/app.log.1",
    ],
)
def test_rotation_to_any_name(site, options, name):
    log = Writer(site, options)
    log.write(), log.check(), log.write()
    (target := site.root / name).parent.mkdir(parents=True, exist_ok=True)
    compress(log.live, target, keep_mtime=False) if name.endswith(".gz") else log.live.rename(target)
    log.write(), log.check(), log.check()


@either_pattern
@pytest.mark.parametrize(
    "directives",
    [
        "create; compress; extension .log",
        "create; compress; delaycompress; addextension .old",
        "nocreate; compress; olddir old; createolddir",
        "copytruncate; extension .log",
        "copytruncate; compress; delaycompress; olddir old; createolddir",
        "copy; compress",
        "create; dateext; dateformat .{n}.%Y%m%d",
        "renamecopy; olddir old; createolddir",
    ],
)
def test_logrotate(site, needs, options, directives):
    needs("logrotate")
    log, config = Writer(site, options), site.folder / "logrotate.conf"
    for n in range(4):
        config.write_text(f"{log.live} {{\nrotate 9\n" + directives.format(n=n).replace("; ", "\n") + "\n}\n")
        log.write(), n != 2 and log.check(), log.write()
        subprocess.run(["logrotate", "-f", "-s", site.folder / "logrotate.state", config], check=True)
    log.check()


@either_pattern
@pytest.mark.parametrize("steps", ["shift copy truncate", "shift rename gzip unlink"])
def test_an_ingest_between_any_two_steps(site, options, steps):
    log, first = Writer(site, options), site.root / "app.log.1"

    def shift():
        for old in sorted(site.root.glob("app.log.*"), reverse=True):
            number = old.name.split(".")[2]
            old.rename(old.with_name(old.name.replace(number, str(int(number) + 1))))

    actions = {
        "shift": shift,
        "copy": lambda: shutil.copy(log.live, first),
        "truncate": lambda: os.truncate(log.live, 0),
        "rename": lambda: log.live.rename(first),
        "gzip": lambda: site.write("app.log.1.gz", gzip.compress(first.read_bytes())),
        "unlink": first.unlink,
    }
    log.check()
    for stops in itertools.combinations_with_replacement(steps.split()[1:], 2):
        log.write()
        for step in steps.split():
            actions[step]()
            if step in stops:
                log.check()
    log.check()


@pytest.mark.parametrize("live", [False, True])
def test_a_rotation_that_was_first_seen_as_one(site, live):
    log = Writer(site, JSON)
    first = log.write("app.log.1")
    live and log.write()
    log.check()
    os.utime(compress(log.write(first), site.root / "app.log.2.gz"), (1, 1))
    log.check()


def test_a_selected_symlinks_target_is_rotated(site):
    log = Writer(site, JSON)
    target = log.write("../pods/0.log")
    log.live.symlink_to(target)
    log.check()
    for n in range(3):
        rotated = log.write(target).rename(f"{target}.2027010{n}-120000")
        n == 2 and compress(rotated, keep_mtime=False)
        log.write(target)
        n and log.check()


@pytest.mark.parametrize(
    ("folder", "more"),
    [
        ("", {}),
        ("old/", {}),
        ("../away/", {"rotated_to": "../away"}),
        ("old/", {"recursion_depth": 0}),
        ("old/", {"directory_pattern": "logs$"}),
    ],
)
def test_a_new_log_is_written_and_rotated_between_two_runs(site, monkeypatch, folder, more):
    monkeypatch.chdir(site.root)
    log = Writer(site, LIVE | more)
    site.write(f"{folder}app.log.1", lines(-1), mtime=1)
    log.write(), log.check()
    compress(log.write(f"{folder}new.log.2")), log.write(f"{folder}new.log.1"), log.write("new.log")
    log.check()
    log.write(f"{folder}new.log.1")  # its writer has not reopened the log yet
    log.check()


def test_an_excluded_folder_is_read_only_where_it_continues_a_stream(site):
    log = Writer(site, JSON | {"exclude": "old/"})
    log.write(), log.check()
    compress(log.write(), site.root / "old/app.log.2.gz", keep_mtime=False)
    site.write("old/app.log.1", lines(-1))
    log.write(), log.check()


@either_pattern
@pytest.mark.parametrize("flags", ["-r", "-rt", "-r --inplace", "-r --delete"])
def test_rsync_mirrors_a_rotating_folder(site, needs, options, flags):
    needs("rsync")
    log, source = Writer(site, options), site.folder / "source"
    log.check()
    for turn in range(13):
        log.write(source / "app.log")
        if turn % 3:
            subprocess.run(["rsync", *flags.split(), "-I", f"{source}/", site.root], check=True)
            log.check()
            log.write(source / "app.log")
        for n in range(turn, -1, -1):
            (source / f"app.log.{n}".removesuffix(".0")).rename(source / f"app.log.{n + 1}")


def test_two_logs_that_start_with_the_same_line_in_the_same_second(site):
    site.write("job.log.0", lines(0), mtime=5)
    assert site.take(**JSON) == [0]
    site.write("job.log.1", lines(0), mtime=5)
    site.append("job.log.0", lines(1))
    assert site.take(**JSON) == [0, 1]


@pytest.mark.parametrize("flag", ["-i", "-i.bak", "-i.orig", "-i~"])
def test_sed_edits_three_files_under_replace(site, flag):
    paths = [site.write(f"{name}.json", lines(n, n + 1)) for name, n in zip("abc", (10, 20, 30))]
    site.load(on_rewrite="replace")
    for script, expected in (("s/0}/5}/", [11, 15, 21, 25, 31, 35]), ("s/15/16/", [11, 16, 21, 25, 31, 35])):
        subprocess.run(["sed", flag, script, *paths], check=True)
        for replay in (False, True):
            site.load(on_rewrite="replace", replay=replay)
            assert site.loaded() == expected


def test_a_backup_that_is_put_back_is_a_correction(site):
    path = site.write("20270101.json", lines(1))
    site.load(source=BY_NAME)
    subprocess.run(["sed", "-i.bak", "s/1/2/", path], check=True)
    site.load(source=BY_NAME)
    assert site.loaded() == [2]
    os.rename(f"{path}.bak", path)
    site.load(source=BY_NAME)
    assert site.loaded() == [1]


def test_a_large_file_is_written_again_with_one_row_changed_and_one_added(site):
    content = "id,x\n" + "".join(f"{n},some text\n" for n in range(20_000))
    site.write("a.csv", content)
    site.load(on_rewrite="replace")
    site.write("a.csv", content.replace("10000,some", "10000,more") + "20000,added\n")
    site.load(on_rewrite="replace")
    assert site.sql("select count(*), total(x = 'more text') from logs") == [(20_001, 1)]


def test_a_follower_finds_such_an_edit_within_the_sweep_interval(site):
    content = lines(*range(100_000, 120_000))
    site.write("a.json", content)
    with site.follower(on_rewrite="replace", source={"sweep_interval": 1000}) as catch_up:
        catch_up()
        site.write("a.json", content.replace("110000", "999999") + lines(1))
        for wait in (0, 10, 1000):
            site.clock.ahead += wait
            catch_up()
            assert (999_999 in site.loaded()) == (wait == 1000)
    assert len(site.loaded()) == 20_001


@pytest.mark.parametrize("sign", ["open", "full buffer", "earlier lines"])
def test_a_buffered_writer_pauses_in_the_middle_of_a_line(site, sign):
    start = "id,x\n2,old\n".ljust(4092 * (sign == "full buffer"), "\n")
    with open(site.root / "a.csv", "w") as writer:
        writer.write(start), writer.flush()
        sign == "earlier lines" and site.load(key="id")
        writer.write("2,12"), writer.flush()
        sign == "open" or writer.close()
        site.clock.ahead += 600
        assert site.load(key="id", source={"settle": 5}).held == 1
    assert site.sql("select x from logs") == [("old",)]
    site.append("a.csv", "3456\n")
    site.load(key="id")
    assert site.sql("select x from logs") == [("123456",)]


@pytest.mark.parametrize("how", ["rotated", "a quiet day"])
def test_a_held_line_is_released(site, how):
    path = site.write("a.csv", "id\n1\n2\n")
    site.take()
    site.append("a.csv", "3")
    assert site.take() == []
    if how == "rotated":
        path.rename(f"{path}.1")
    else:
        site.clock.ahead += 86_400
    assert site.take() == ["3"]


def test_an_unrelated_backup_that_is_excluded(site):
    site.write("a.json", lines(1))
    assert site.take(exclude="*.bak") == [1]
    site.write("a.json.bak", lines(9))
    site.append("a.json", lines(2))
    assert site.take(exclude="*.bak") == [2]


def test_a_filter_that_adds_the_time_to_each_record(site):
    script = 'sed "s/}/, \\"at\\": $(date +%s%N)}/"'
    handler = {"type": "jsonfile", "filters": [{"path": "sh", "arguments": ["-c", script]}]}
    path = site.write("a.json", lines(1, 2))
    assert site.take(handler=handler) == [1, 2]
    path.chmod(0o600)
    assert site.take(handler=handler) == []
    compress(site.append("a.json", lines(3)))
    assert site.take(handler=handler) == [3]


def test_a_filter_that_sorts_does_not_resume_by_count(site):
    source = {"handler": {"type": "jsonfile", "filters": [{"path": "sort"}]}}
    site.write("a.json", lines(5))
    site.load(source=source, on_rewrite="replace")
    site.append("a.json", lines(1))
    site.load(source=source, on_rewrite="replace")
    assert site.loaded() == [1, 5]


def test_a_replay_keeps_a_row_that_copytruncate_dropped(site):
    log = Writer(site, JSON)
    log.write(), log.check()
    copy = shutil.copy(log.write(), site.folder / "copy")
    log.write(), log.check()
    os.rename(copy, site.root / "app.log.1")
    os.truncate(log.live, 0)
    log.write(), log.check()
    assert site.load(source=JSON, replay=True).records == 9
    log.check()
    site.sql("drop table logs")
    site.load(source=JSON)
    assert site.loaded() == [*range(6), 9, 10, 11]


def test_dated_copies_beside_their_log_cost_comparisons_in_line_with_their_number(site, monkeypatch):
    comparisons, starts_with = itertools.count(), RecordFile.starts_with
    monkeypatch.setattr(
        RecordFile, "starts_with", lambda *a, **k: (next(comparisons), starts_with(*a, **k))[1]
    )
    site.write("a.json", lines(-1))
    paths = [site.write(f"a.json-{20240000 + n}", lines(n, n, n)) for n in range(300)]
    assert len(site.take()) == 901
    for path in paths:
        compress(path, keep_mtime=False)
    assert site.take() == []
    assert next(comparisons) < 5 * 300


def test_a_possible_gap_is_said_until_it_is_cleared(site):
    log = Writer(site, JSON)
    log.write(), log.check(), log.write(), log.check()
    site.write("app.log", lines(99))
    assert "possible gap" in site.load(source=JSON).problems[0]
    assert site.load(source=JSON).problems == []
    assert "possible gap" in site.run("status", "--check", status=3).stdout
    assert "possible gap" in site.run("explain", site.root, "app.log").stdout
    site.run("rejects", "clear")
    site.run("status", "--check")


def test_a_gap_closes_when_the_content_turns_up(site):
    log = Writer(site, JSON)
    log.write(), log.check(), log.write(), log.check()
    away = log.write().rename(site.folder / "away")
    log.write()
    assert site.load(source=JSON).gaps == 1
    compress(away, site.root / "app.log.1.gz")
    log.check()
    assert [ledger.gaps() for ledger in Ledger.all(State(site.state))] == [[]]


def test_a_dated_file_is_corrected_and_any_other_keeps_its_rows(site):
    for source, table, kept in ((BY_NAME, "dated", 0), ({}, "other", 2)):
        site.write("20270101.json", lines(1, 2))
        site.load(source=source, table=table)
        site.write("20270101.json", lines(3))
        stats = site.load(source=source, table=table)
        assert site.sql(f"select count(*) from {table}") == [(1 + kept,)]
    assert "2 old rows of rewritten files kept" in stats.summary()
    site.load(table="other", replay=True, on_rewrite="replace")
    assert site.sql("select id from other") == [(3,)]


@pytest.mark.parametrize("fate", ["deleted", "moved out"])
def test_a_follower_reads_a_growing_file_wherever_it_goes(site, fate):
    path = site.write("app.log", lines(1))
    with site.follower(source=JSON) as catch_up, open(path, "a", buffering=1) as writer:
        catch_up(), writer.write(lines(2)), catch_up(), writer.write(lines(3))
        path.unlink() if fate == "deleted" else path.rename(site.folder / "away")
        site.write("app.log", lines(4))
        assert catch_up().gaps == 0
        writer.write(lines(5))
        catch_up()
    assert site.loaded() == [1, 2, 3, 4, 5]


def test_a_store_with_no_inodes_appends_or_renames(site):
    site.storage = WithoutInodes
    path = site.write("a.csv", "id\n1\n2")
    assert site.take(settle=3600) == ["1", "2"]
    assert site.clock.ahead < 60
    site.write("upload", "id\n1\n2\n3").rename(path)
    assert site.take() == ["3"]
    os.utime(path.rename(site.root / "b.csv"), (time.time() - 60,) * 2)
    assert site.take() == ["1", "2", "3"]


def test_explain_gives_the_reason_for_a_verdict(site):
    site.write("app.log", lines(1))
    site.take(**JSON)
    compress(site.append("app.log", lines(2)), site.root / "old/app.1.log.gz", keep_mtime=False)
    assert site.take(**JSON) == [2]
    shown = site.run("explain", site.root, "old/app.1.log.gz").stdout
    assert "continues the log that its name is a rotation of" in shown


def test_kubelet_rotates_twice_between_runs(site):
    log, target = Writer(site, JSON), site.folder / "pods/0.log"
    log.live.symlink_to(log.write(target))
    for n in range(4):
        n == 2 or log.check()
        for rotated in target.parent.glob("*-120000"):
            compress(rotated, keep_mtime=False)
        target.rename(f"{target}.2027010{n}-120000")
        log.write(target)
    log.check()


def test_a_symlink_moves_on_by_two_days(site):
    log = Writer(site, JSON)
    for day in range(1, 4):
        log.live.unlink(missing_ok=True)
        log.live.symlink_to(log.write(f"../days/app-2027010{day}.log"))
        day == 2 or log.check()


def test_a_directory_is_swapped_for_one_with_the_same_sizes_and_times(site):
    for n in range(10, 60):
        site.write(f"d/{n}.json", lines(n))
        site.write(f"../new/{n}.json", lines(-n // 10))
    assert len(site.take()) == 50
    (site.root / "d").rename(site.folder / "gone")
    (site.folder / "new").rename(site.root / "d")
    assert len(site.take()) == 50


@pytest.mark.parametrize("copy", ["app.log.1", "app.1.log", "../away/app.log.1"])
def test_after_copytruncate_the_log_starts_with_all_that_was_read(site, copy):
    options = LIVE | {"rotated_to": site.folder / "away"}
    live = site.write("app.log", lines(0))
    assert site.take(**options) == [0]
    site.write(copy, site.append(live, lines(1)).read_text())
    site.write(live, lines(0, 0))
    assert site.take(**options) == [0, 0, 1]


def test_a_copy_takes_a_rotations_name_between_its_verdict_and_its_read(site, monkeypatch):
    first, live = site.write("app.log.1", lines(1), mtime=1), site.write("app.log", lines(2))

    def rotate_once(self, jobs):
        monkeypatch.undo()
        compress(first, site.root / "app.log.2.gz")
        shutil.copy(live, first)
        return self.read(jobs)

    monkeypatch.setattr("dirscand.deliver.pipeline.Pipeline.read", rotate_once)
    assert sorted(site.take(**JSON) + site.take(**JSON)) == [1, 2]


@either_pattern
def test_a_missed_generation_is_counted_up_between_its_verdict_and_its_read(site, monkeypatch, options):
    live, numbers, held = site.write("app.log", lines(1)), itertools.count(2), []

    def rotate():
        for n in (3, 2):
            if (older := site.root / f"app.log.{n}.gz").exists():
                older.rename(site.root / f"app.log.{n + 1}.gz")
        if (first := site.root / "app.log.1").exists():
            held.append(first.open())  # so that no reused inode happens to link the files
            compress(first, site.root / "app.log.2.gz")
        live.rename(first)
        site.write("app.log", lines(next(numbers)))

    def rotate_once(self, jobs):
        monkeypatch.undo()
        rotate()
        return self.read(jobs)

    site.load(source=options)
    for _ in range(2):  # the first time, a generation is missed
        rotate()
        monkeypatch.setattr("dirscand.deliver.pipeline.Pipeline.read", rotate_once)
        site.load(source=options)
    site.load(source=options)
    assert site.loaded() == list(range(1, next(numbers)))


def test_an_array_grows_beside_its_backup(site):
    path = site.write("a.json", '[{"id": 1}, {"id": 2}]\n')
    assert site.take() == [1, 2]
    shutil.copy(path, f"{path}.bak")
    site.write(path, '[{"id": 1}, {"id": 2}, {"id": 3}]\n')
    assert site.take() == [3]


def test_many_files_with_one_mtime_are_compressed_under_other_names(site):
    paths = [site.write(f"f{n}.json", lines(n, n), mtime=1.5) for n in range(150)]
    site.take()
    for path in paths:
        compress(path, site.root / f"done/done_{path.name}.gz")
    assert site.take() == []


def test_todays_compressed_snapshot_does_not_continue_yesterdays(site):
    path = site.write("01/jobs.json", lines(1), mtime=1)
    site.take()
    path.unlink()
    site.write("02/jobs.json.gz", gzip.compress(lines(1, 2).encode()))
    assert site.take() == [1, 2]


@pytest.mark.parametrize("read_before", [False, True])
def test_another_hosts_rotation_starts_as_this_hosts_log_does(site, read_before):
    site.write("web1/app.log", lines(0, 1))
    read_before and site.load(source=JSON)
    site.write("web2/app.log.1", lines(0))
    site.load(source=JSON)
    assert site.loaded() == [0, 0, 1]


def test_a_copy_in_a_sibling_folder_while_its_log_grows(site):
    log = Writer(site, JSON)
    log.live = site.root / "live/app.log"
    log.write(), log.check()
    for n in (1, 2):
        site.write(f"archive/app.log.{n}", log.write().read_text())
        log.write(), log.check()


def test_a_file_is_compressed_into_the_window_from_outside_it(site):
    path = site.write("2027/01/01/a.json", lines(1), mtime=5)
    site.write("2027/01/02/b.json", lines(2))
    site.load(source={"layout": "%Y/%m/%d"})
    compress(path, site.root / "2027/01/02/a.json.gz")
    site.load(source={"layout": "%Y/%m/%d", "last_modified_start": "2027-01-02"})
    assert site.loaded() == [1, 2]
