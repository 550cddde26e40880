"""What each file costs the single writer, and the workers, when the work runs on Dask."""

import resource
from pathlib import Path

from distributed import Client, LocalCluster

from tests.bench.harness import duration, ours, row
from tests.bench.wide import tiny_files


def cpu(who):
    return sum(resource.getrusage(who)[:2])


def measure(bench):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(**options, worker_dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):

        def workers():
            return sum(client.run(cpu, resource.RUSAGE_SELF).values())

        jobs = (
            ("A: first crawl", 1_000_000, ["scan", bench.tree("A")]),
            ("A: full pass", 1_000_000, ["scan", bench.tree("A"), "--full"]),
            ("C: ingest to JSON lines", 10_000, ["ingest", bench.tree("C"), "--to", "jsonl:out"]),
            ("C: ingest to Parquet", 10_000, ["ingest", bench.tree("C"), "--to", "parquet:out-parts"]),
        )

        def costs(command):
            before = cpu(resource.RUSAGE_CHILDREN), workers()
            seconds = bench.run(ours(*command, "--scheduler", cluster.scheduler_address))
            return seconds, cpu(resource.RUSAGE_CHILDREN) - before[0], workers() - before[1]

        ten = bench.made("ten-small", tiny_files(1, 10))
        _, start_up, _ = costs(["ingest", ten, "--to", "jsonl:out-ten"])
        bench.forget()
        row("ten files, on Dask: the writer's CPU, which the next rows leave out", duration(start_up))
        for work, files, command in jobs:
            seconds, writer, others = costs(command)
            writer, others = (writer - start_up) / files, others / files
            row(
                f"{work}, on Dask",
                f"{duration(seconds)}; CPU for each file: writer {writer * 1e6:.1f} µs,"
                f" workers {others * 1e6:.1f} µs",
            )
    ledger, _ = Path(bench.site.state, "ledger").glob("*.db")
    row("C: ledger size", f"{ledger.stat().st_size / 10_000:.0f} bytes a file")
