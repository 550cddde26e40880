"""A real Dask scheduler, with worker processes on loopback."""

import os
import signal

import pytest
from distributed import Client, LocalCluster

from tests.support import Site, eventually, lines, walk


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(
            **options,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_results_equal_the_local_ones(site, cluster):
    for n in range(120):
        site.write(
            f"{n % 6}/{n % 5}/{n}.json", lines(*range(n * 50, n * 50 + 50)) + "bad\n" * (n == 7), mtime=n
        )
    local = Site(site.folder / "local")
    remote = ["--scheduler", cluster.scheduler.address]
    assert site.query(site.root, *remote) == walk(site.root)
    after_crawl = tasks_run(cluster)
    assert after_crawl > 0
    assert site.records("ingest", site.root, "--cached", *remote, status=3) == local.records(
        "ingest", site.root, status=3
    )
    assert tasks_run(cluster) > after_crawl
    site.append("1/1/1.json", lines(-1))
    assert site.records("ingest", site.root, *remote) == [{"id": -1}]


def test_a_worker_is_killed(site, cluster):
    for n in range(30):
        site.write(f"{n}.json", lines(*range(n * 100, n * 100 + 100)), mtime=n)
    # The filter holds each task until the test lets go, so that the kill hits work in flight.
    wait = f"echo $PPID >> {site.folder}/busy; while [ ! -e {site.folder}/go ]; do sleep 0.05; done; cat"
    site.configure(
        f"handler = {{type = 'jsonfile', filters = [{{path = 'sh', arguments = ['-c', '{wait}']}}]}}"
    )
    process = site.start("ingest", "logs", "--to", "out.db", "--scheduler", cluster.scheduler.address)
    worker = int(
        eventually(lambda: (site.folder / "busy").exists() and (site.folder / "busy").read_text().split())[0]
    )
    assert worker in cluster.run(os.getpid).values()
    os.kill(worker, signal.SIGKILL)
    (site.folder / "go").touch()
    assert process.wait() == 0
    assert site.loaded() == list(range(3000))


def test_an_address_that_is_none(site):
    assert (
        "scheduler: cannot reach"
        in site.run("scan", site.root, "--scheduler", "nonsense://x", status=2).stderr
    )
