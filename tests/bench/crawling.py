"""First crawls and later passes, on a local disk and on slow storage."""

from tests.bench.harness import EMPTY_TYPER, ours, race_row, row
from tests.bench.peers import find_by_stat, watchman

BY_NAME = ["--last-modified-file-regex", r"\d{4}-\d\d-\d\dT\d\d\.\d\d\.\d\d"]


def measure(bench):
    def count(name):
        return bench.indexed() if name == "dirscand" else len(bench.printed())

    tree = bench.tree("A")
    bench.run(find_by_stat(tree))
    times = bench.race(
        {"find -printf": find_by_stat(tree), "dirscand": ours("scan", tree)}, bench.forget, count
    )
    with watchman(bench.work, tree) as peer:
        times["Watchman"] = peer.crawl_seconds
    met = times["Watchman"] >= 3 * times["dirscand"] <= 4.5 * times["find -printf"]
    race_row("A: first crawl, by stat", times, "3x Watchman; 0.67x find", met)

    (index,) = (bench.site.state / "index").glob("*.db")
    size = index.stat().st_size / bench.indexed()
    times = bench.race(
        {"find -printf": find_by_stat(tree), "dirscand": ours("scan", tree, "--full")}, answer=count
    )
    race_row(
        "A: full pass, nothing changed",
        times,
        "1.33x find",
        times["dirscand"] <= 0.75 * times["find -printf"],
    )
    times = bench.race(
        {
            "find -type f": ["find", tree, "-type", "f"],
            "dirscand": ours("scan", tree),
            "empty typer": EMPTY_TYPER,
        }
    )
    met = times["dirscand"] - times["empty typer"] <= times["find -type f"] / 2
    race_row("A: quick pass, nothing changed", times, "2x find, beyond start-up", met)
    bench.forget()
    peak = bench.peak_memory(ours("scan", tree))
    row(
        "A: index size; peak memory of a crawl",
        f"{size:.0f} bytes a file; {peak:.0f} MB",
        "",
        "100 bytes; 150 MB",
        size <= 100 and peak <= 150,
    )

    with bench.slow(bench.tree("B")) as slow:
        find = bench.race({"find": find_by_stat(slow)}, repeats=1)
        fd = ["fdfind", "-u", "-j64", "-t", "f", "--changed-before", "1s", ".", slow]
        times = bench.race({"fd -j64": fd, "dirscand": ours("scan", slow)}, bench.forget, count) | find
        race_row("B: first crawl by stat", times, "20x find", times["find"] >= 20 * times["dirscand"])
        times = bench.race({"dirscand": ours("scan", slow, *BY_NAME)}, bench.forget, count) | find
        race_row("B: first crawl by name", times, "50x find by stat", times["find"] >= 50 * times["dirscand"])
