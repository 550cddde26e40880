"""Run dirscand and its peers in turn, check that their answers agree, and print a Markdown table."""

import argparse
import compileall
import importlib
import tempfile

from tests.bench.harness import Bench
from tests.support import PROJECT

PARTS = (
    "crawling",
    "querying",
    "watching",
    "loading",
    "columns",
    "formats",
    "small",
    "shapes",
    "servers",
    "wide",
    "large",
    "cluster",
    "objects",
    "hundred",
    "growth",
    "tenfold",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(PARTS)}; default: all")
    parser.add_argument(
        "--work", default=f"{tempfile.gettempdir()}/dirscand-bench", help="inputs are kept here"
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    compileall.compile_dir(PROJECT / "dirscand", quiet=1)  # as pip does on install
    bench = Bench(arguments.work, arguments.repeats)
    print("| work | dirscand | peers (times ours) | target | |\n|---|---|---|---|---|")
    for part in arguments.parts or PARTS:
        bench.forget()
        try:
            importlib.import_module(f"tests.bench.{part}").measure(bench)
        finally:
            bench.site.close()


if __name__ == "__main__":
    main()
