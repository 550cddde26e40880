"""`dirscand hint`, on a mount that raises no events and is not polled."""

import subprocess

import pytest

from tests.support import COMMAND, eventually, lines, slow_mount


@pytest.fixture
def unwatched(site, slowfs):
    """Gives the folder behind the source, in which changes go unseen."""
    site.root.rename(behind := site.folder / "behind")
    (behind / "old").mkdir()
    (behind / "old/a.json").write_text(lines(1))
    with slow_mount(slowfs, behind, site.root):
        site.configure(
            'poll_interval = "1h"\nexclude = ["skip/"]', '[consumers.c]\nsource = "logs"\nto = "out.db"'
        )
        site.daemon()
        eventually(site.loaded)
        yield behind
        site.close()


def names(site, *flags):
    return [path.removeprefix(f"{site.root}/") for path in site.query("logs", *flags)]


def test_new_changed_and_removed_files_show_at_once(site, unwatched):
    for name in ("new/deep/b\n.json", "unhinted.json", "skip/c.json", "../outside.json"):
        (unwatched / name).parent.mkdir(parents=True, exist_ok=True)
        (unwatched / name).write_text(lines(2))
    with open(unwatched / "old/a.json", "a") as file:
        file.write(lines(3))
    hints = [f"{site.root}/new/deep/b\n.json", "old/./a.json", "skip/c.json", "../outside.json", "never.json"]
    told = site.run("hint", "logs", "-0", input="\0".join(hints)).stderr
    assert "3 looked at" in told and "1 outside the root" in told and "1 left out" in told
    assert names(site) == ["new/deep/b\n.json", "old/a.json"]
    eventually(lambda: site.loaded() == [1, 2, 3])
    (unwatched / "old/a.json").unlink()
    site.run("hint", "logs", input="old/a.json\n")
    assert names(site) == ["new/deep/b\n.json"]
    assert "unhinted.json" in names(site, "--refresh")


def test_a_feed_that_never_ends(site, unwatched):
    feed = site.start("hint", "logs", stdin=subprocess.PIPE, bufsize=0)
    for n in (2, 3):
        (unwatched / f"{n}.json").write_text(lines(n))
        feed.stdin.write(b"%d.json\n" % n)
        eventually(lambda: n in site.loaded())  # noqa: B023


def test_the_recipe_for_rsync(site, unwatched, needs):
    needs("rsync")
    (node := site.folder / "node/sub").mkdir(parents=True)
    (node / "é b.json").write_text(lines(2))
    recipe = f"rsync -a -8 --out-format=%n node/ {unwatched} | {COMMAND} hint logs"
    subprocess.run(recipe, shell=True, check=True, cwd=site.folder, env=site.env)
    eventually(lambda: site.loaded() == [1, 2])


def test_without_a_daemon_the_index_is_updated(site):
    site.configure()
    site.write("a/1.json")
    site.run("scan")
    site.write("a/2.json"), site.write("b/3.json")
    site.run("hint", "logs", input="a/2.json")
    assert names(site, "--cached") == ["a/1.json", "a/2.json"]
    assert "pass -0" in site.run("hint", "logs", input="a\0b\0", status=1).stderr
    site.run("hint", "logs", input=f"a/{'n' * 300}\n{'n/' * 3000}\n")
    site.run("status", "--check")
    site.run("hint", site.folder / "missing", input="", status=2)
