"""One day's files from a watched tree, and an ingest with nothing owed."""

from tests.bench.harness import EMPTY_TYPER, ours, race_row
from tests.bench.peers import watchman
from tests.support import epoch

START = epoch("2025-03-01")
END = START + 86399
WINDOW = ["--start", f"@{START}", "--end", f"@{END}"]


def from_python(bench, tree):
    with bench.site.scanner(tree, last_modified_start=f"@{START}", last_modified_end=f"@{END}") as scanner:
        return scanner.files()


def our_times(bench, tree):
    """The answer, and the times from Python and from the command, with the daemon running."""
    answer = sorted(file.path.encode() for file in from_python(bench, tree))
    python = bench.race({"dirscand": lambda: from_python(bench, tree)}, repeats=21)
    command = bench.race({"empty typer": EMPTY_TYPER, "dirscand": ours("query", tree, *WINDOW)}, repeats=21)
    assert bench.printed() == answer
    assert len(answer) == 5000
    return answer, python, command


def watchman_time(bench, tree, answer):
    with watchman(bench.work, tree) as peer:
        times = bench.race({"Watchman": lambda: peer.between(START, END)}, repeats=11)
        assert peer.answer() == answer
    return times


def measure(bench):
    tree = bench.tree("A")
    bench.site.daemon(tree)
    answer, python, command = our_times(bench, tree)
    peers = watchman_time(bench, tree, answer)
    find = ["find", tree, "-type", "f", "-newermt", f"@{START - 1}", "!", "-newermt", f"@{END}"]
    fd = [
        "fdfind",
        "-u",
        "-t",
        "f",
        "--changed-after",
        "2025-02-28T23:59:59Z",
        "--changed-before",
        "2025-03-02T00:00:00Z",
        ".",
        tree,
    ]
    walkers = bench.race({"fd": fd, "find": find}, answer=bench.printed)
    assert bench.printed() == answer
    race_row(
        "A: one day, from Python",
        python | peers | walkers,
        "10x Watchman",
        peers["Watchman"] >= 10 * python["dirscand"],
    )
    race_row(
        "A: one day, from the command",
        command | peers,
        "within 40 ms of typer",
        command["dirscand"] - command["empty typer"] <= 0.04,
    )

    queries = {"the plain one": [], "dirscand": ["--file-pattern", r"\.json$"]}
    times = bench.race(
        {name: ours("query", tree, *WINDOW, *own) for name, own in queries.items()},
        answer=bench.printed,
        repeats=21,
    )
    is_met = times["dirscand"] <= 1.1 * times["the plain one"]
    race_row("A: the same with `--file-pattern`", times, "within 10% of the plain one", is_met)

    first = bench.race({"dirscand": ours("ingest", tree, "--to", "out.db")}, repeats=1)
    race_row("A: first ingest of its million empty files", first)
    times = bench.race(
        {"empty typer": EMPTY_TYPER, "dirscand": ours("ingest", tree, "--to", "out.db")}, repeats=21
    )
    race_row(
        "A: ingest, nothing owed",
        times,
        "within 60 ms of typer",
        times["dirscand"] - times["empty typer"] <= 0.06,
    )
