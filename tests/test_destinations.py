"""Folders of files, programs and lists of paths as destinations."""

import os
import shutil
import sys

import pytest

from tests.support import eventually, ids, lines


def handed(site):
    log = site.folder / "handed"
    names = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return sorted(os.path.basename(name) for name in names)


def program(placeholder="{}"):
    """Notes the files that it is given, and fails if one is named bad."""
    return ["--exec", f"""sh -c 'case "$*" in *bad*) exit 1;; esac; echo "$@" >> handed' sh {placeholder}"""]


def test_jsonl_files_are_rolled_by_size(site):
    site.write("a.json", lines(*range(10_000)).replace("}", " " * 2000 + "}"))
    site.load(f"jsonl:{site.folder}/out", roll_size=1000)
    assert len(list((site.folder / "out").glob("part-*.jsonl"))) > 1
    assert [record["id"] for record in site.published()] == list(range(10_000))


def test_jsonl_files_are_rolled_by_age_and_may_be_taken_away(site):
    site.configure(top='[consumers.out]\nsource = "logs"\nto = "jsonl:out"\nroll_age = 0.2')
    site.start("ingest", "--consumer", "out", "--follow")
    for n in range(2):
        site.append("a.json", lines(n))
        assert eventually(site.published) == [{"id": n}]
        for path in (site.folder / "out").glob("part-*"):
            path.unlink()


def test_a_jsonl_folder_that_was_removed_is_filled_again(site):
    site.write("a.json", lines(1))
    site.load(f"jsonl:{site.folder}/out")
    shutil.rmtree(site.folder / "out")
    site.load(f"jsonl:{site.folder}/out")
    assert ids(site.published()) == [1]


@pytest.mark.parametrize("placeholder", ["{}", "{+}"])
def test_exec_commits_successes_and_keeps_failures_owed(site, placeholder):
    for name in ("a", "bad", "c"):
        site.write(name, "x", mtime=1)
    command = ["ingest", site.root, *program(placeholder), "--jobs", "2"]
    for _ in range(3):
        assert "bad: failed: sh exited with status 1" in site.run(*command, status=3).stderr
    assert handed(site) == ["a", "c"]
    (site.root / "bad").unlink()
    site.write("a", "changed", mtime=2)
    (site.root / "c").chmod(0o600)
    (site.root / "c").rename(site.root / "c.1")
    os.link(site.root / "a", site.root / "twin")
    site.run(*command)
    assert handed(site) == ["a"]


def test_exec_takes_names_as_text_and_opens_no_file(site, needs):
    needs("strace")
    path = site.write("$(touch gotcha); 'a' {}", mtime=1)
    command = f"{sys.executable} -c 'import sys; print(sys.argv[1:])' --file={{}}"
    done = site.run(
        "ingest", site.root, "--exec", command, prefix=["strace", "-e", "trace=openat", "-o", "trace"]
    )
    assert done.stdout == f"{[f'--file={path}']}\n"
    assert "gotcha" not in (site.folder / "trace").read_text()


def test_exec_time_outs_and_mistakes(site):
    site.write("a", mtime=1)
    assert (
        "timed out"
        in site.run(
            "ingest", site.root, "--exec", "sh -c 'sleep 600' {}", "--timeout", "0.1", status=3
        ).stderr
    )
    assert (
        "exec: there is no program" in site.run("ingest", site.root, "--exec", "nothing {}", status=2).stderr
    )
    assert "exec: needs" in site.run("ingest", site.root, "--exec", "cat", status=2).stderr
    assert "only one of" in site.run("ingest", site.root, "--exec", "cat {}", "--files", status=2).stderr


def test_files_settle_before_they_are_handed_over(site):
    site.write("done", mtime=1)
    site.write("fresh")
    follower = site.start("ingest", site.root, *program(), "--follow", "--settle", "1h")
    eventually(
        lambda: "held: it may still be being written" in site.run("explain", site.root, "fresh").stdout
    )
    follower.terminate()
    follower.wait()
    assert handed(site) == ["done"]
    site.run("ingest", site.root, *program(), "--settle", "0.2")
    assert handed(site) == ["fresh"]


def test_files_prints_each_path_once(site):
    path = site.write("new\nline", mtime=1)
    assert site.run("ingest", site.root, "--files", "-0").stdout == f"{path}\0"
    assert site.run("ingest", site.root, "--files").stdout == ""
    assert site.run("ingest", site.root, "--files", "--replay").stdout == f"{path}\n"


@pytest.mark.parametrize("named", [[], ["--consumer", "archive"]])
def test_marks_skip_writes_off_history_and_counts_late_arrivals(site, named):
    site.write("old.json", "unreadable as JSON", mtime="2018-01-01")
    site.write("new.json", lines(1), mtime="2024-01-01")
    assert "1 file written off" in site.run("marks", "skip", site.root, "--before", "2020", *named).stderr
    site.write("late.json", lines(2), mtime="2019-01-01")
    done = site.run("ingest", site.root, *named)
    assert done.stdout == lines(1)
    assert "1 file below the floor" in done.stderr
    (consumer,) = site.status()["consumers"]
    assert (consumer["skipped_files"], consumer["late_files"], consumer["backlog_files"]) == (1, 1, 0)
    assert ids(site.records("ingest", site.root, *named, "--replay", "--start", "2019", "--end", "2020")) == [
        2
    ]


def test_a_consumer_cannot_be_drained_into_the_wrong_place(site):
    site.write("a.json", lines(1))
    site.run("ingest", site.root, "--consumer", "w", "--to", "out.db")
    assert "delivers to" in site.run("ingest", site.root, "--consumer", "w", status=2).stderr
    assert "source's own" in site.run("ingest", site.root, "--to", f"jsonl:{site.root}", status=2).stderr
    assert "expected FILE.db" in site.run("ingest", site.root, "--to", "out.csv", status=2).stderr
    (site.folder / "text.db").write_text("not a database, but long enough to be taken for one")
    assert (
        "text.db: file is not a database" in site.run("ingest", site.root, "--to", "text.db", status=1).stderr
    )


def test_a_missing_extra_names_the_install_command(site):
    (site.folder / "psycopg.py").write_text("raise ImportError('absent')")
    site.env["PYTHONPATH"] = str(site.folder)
    assert (
        "pip install '.[postgresql]'"
        in site.run("ingest", site.root, "--to", "postgresql:///db", status=2).stderr
    )
