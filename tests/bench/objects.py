"""100,000 objects in MinIO, behind a relay that makes each request wait 20 ms."""

import asyncio
import io
import subprocess
import sys
import tarfile
import threading
from contextlib import closing, contextmanager
from datetime import date, timedelta

from tests.bench.harness import ours, race_row
from tests.buckets import KEY, SECRET, Minio, variables
from tests.support import free_port

HOSTS, DAYS, EACH, DELAY = 10, 100, 100, 0.02
DLT = """
import sys, dlt
from dlt.sources.filesystem import filesystem, read_jsonl
incremental = dlt.sources.incremental("modification_date")
files = filesystem(sys.argv[1], file_glob="**/*.json", incremental=incremental)
pipeline = dlt.pipeline("peer", destination=dlt.destinations.duckdb("out.duckdb"), pipelines_dir="out-dlt")
pipeline.run((files | read_jsonl()).with_name("records"))
"""


def fill(folder):
    with closing(Minio(folder)) as server:
        server.client.create_bucket(Bucket="bench")
        for host in range(HOSTS):
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
                for n in range(DAYS * EACH):
                    day, content = date(2025, 1, 1) + timedelta(n // EACH), b'{"id": %d}\n' % n
                    member = tarfile.TarInfo(f"node{host}/{day:%Y/%m/%d}/{n}.json")
                    member.size, member.mtime = len(content), 1_740_000_000 + n
                    archive.addfile(member, io.BytesIO(content))
            unpack = {"snowball-auto-extract": "true"}
            server.client.put_object(Bucket="bench", Key="all.tar", Body=packed.getvalue(), Metadata=unpack)


@contextmanager
def relay(port):
    async def copy(reader, writer, delay):
        with closing(writer):
            while data := await reader.read(2**16):
                await asyncio.sleep(delay)
                writer.write(data)

    async def serve(reader, writer):
        theirs = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            copy(reader, theirs[1], DELAY), copy(theirs[0], writer, 0), return_exceptions=True
        )

    loop, own = asyncio.new_event_loop(), free_port()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", own, backlog=512))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{own}"
    loop.call_soon_threadsafe(server.close)


def install_dlt(folder):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--target", folder, "dlt[s3,duckdb]"], check=True
    )


def measure(bench):
    packages, before = bench.made("dlt", install_dlt), dict(bench.site.env)
    with closing(Minio(bench.made("objects", fill))) as server, relay(server.port) as endpoint:
        for_dlt = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "ENDPOINT_URL": endpoint}
        bench.site.env |= variables(endpoint) | {
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            "DLT_DATA_DIR": "out-dlt",
        }
        bench.site.env |= {f"SOURCES__FILESYSTEM__CREDENTIALS__{name}": own for name, own in for_dlt.items()}
        try:
            listing(bench, endpoint)
            loading(bench, ["env", f"PYTHONPATH={packages}", sys.executable, "-c", DLT])
        finally:
            bench.site.env = before


def listing(bench, endpoint):
    def count(name):
        return bench.indexed() if name == "dirscand" else len(bench.printed())

    options = ["--s3-provider", "Minio", "--s3-env-auth", "--s3-endpoint", endpoint]
    rclone = {"rclone lsf -R": ["rclone", "lsf", "-R", "--files-only", *options, ":s3:bench"]}
    times = bench.race(rclone | {"dirscand": ours("scan", "s3://bench")}, bench.forget, count)
    race_row("100,000 objects: first crawl", times, "1x rclone", times["dirscand"] <= times["rclone lsf -R"])
    day = ["--layout", "*/%Y/%m/%d", "--start", "2025-03-01", "--end", "2025-03-01T23:59:59"]
    times |= bench.race({"dirscand": ours("query", "s3://bench", *day)}, bench.forget, repeats=5)
    assert len(bench.printed()) == HOSTS * EACH
    is_met = 20 * times["dirscand"] <= times["rclone lsf -R"]
    race_row("the same: one day by `layout`, with no index yet", times, "20x rclone", is_met)


def loading(bench, dlt):
    import duckdb

    def count(name):
        if name == "dirscand":
            return bench.site.sql("select count(*) from node0")
        with duckdb.connect(bench.site.folder / "out.duckdb") as connection:
            return connection.sql("select count(*) from peer_dataset.records").fetchall()

    bench.forget()
    entrants = {
        "dlt": [*dlt, "s3://bench/node0"],
        "dirscand": ours("ingest", "s3://bench/node0", "--to", "out.db"),
    }
    for work, repeats in (("first ingest of 10,000 small objects", 1), ("again, with nothing owed", 3)):
        times = bench.race(entrants, answer=count, repeats=repeats)
        race_row(f"the same: {work}", times, "5x dlt", times["dlt"] >= 5 * times["dirscand"])
