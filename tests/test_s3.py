"""A bucket as a source, on a real MinIO server; odd keys and faults on a stand-in."""

import gzip
import io
import os
import zipfile
from contextlib import closing
from types import SimpleNamespace

import pytest

import dirscand
from tests.buckets import KEY, SECRET, Minio, StandIn, variables
from tests.support import eventually, free_port, ids, lines


@pytest.fixture(scope="session")
def minio():
    if not Minio.program:
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)("no minio server is installed")
    with closing(Minio()) as server:
        yield server


def point_at(site, monkeypatch, endpoint):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
        del site.env[name]
    for name, value in variables(endpoint).items():
        monkeypatch.setenv(name, value)
        site.env[name] = value


@pytest.fixture
def bucket(minio, site, monkeypatch):
    name = minio.new_bucket()
    point_at(site, monkeypatch, minio.endpoint)
    return SimpleNamespace(
        url=f"s3://{name}/logs",
        put=lambda key, body: minio.client.put_object(Bucket=name, Key=f"logs/{key}", Body=body),
        delete=lambda key: minio.client.delete_object(Bucket=name, Key=f"logs/{key}"),
        drop=lambda: minio.client.delete_bucket(Bucket=name),
    )


@pytest.fixture
def stand_in(site, monkeypatch):
    with StandIn() as server:
        point_at(site, monkeypatch, server.endpoint)
        yield server
        server.shutdown()


def ingest(site, url="s3://b/logs", *flags, **options):
    return site.run("ingest", url, "--to", "out.db", "--consumer", "c", *flags, **options)


def test_each_record_arrives_once_however_its_object_is_uploaded_again(site, bucket):
    bucket.put("a.json", lines(1))
    bucket.put("same.json", lines(1))
    bucket.put("empty.json", "")
    bucket.put("folder/", "")
    bucket.put("day/é +%20&?#.json.gz", gzip.compress(lines(2).encode()))
    bucket.put("t.csv", "id,x\n3,no line end")
    ingest(site, bucket.url)
    assert [int(n) for n in site.loaded()] == [1, 1, 2, 3]
    bucket.put("a.json", lines(1, 4))
    bucket.put("same.json", lines(1))
    bucket.put("empty.json", lines(5))
    bucket.delete("t.csv")
    assert "2 records from 2 files" in ingest(site, bucket.url).stderr
    bucket.put("empty.json", lines(6))  # as long as before, and most often in the same second
    ingest(site, bucket.url)
    assert sorted(map(int, site.loaded())) == [1, 1, 2, 3, 4, 5, 6]
    assert "0 records" in ingest(site, bucket.url).stderr


def test_the_other_commands(site, bucket):
    bucket.put("2025/01/01/a.json", lines(1) + "{bad\n")
    bucket.put("2025/01/02/b.json", lines(2))
    first, second = (f"{bucket.url}/2025/01/0{key}.json" for key in ("1/a", "2/b"))
    site.config.write_text(
        f'[sources.logs]\npath = "{bucket.url}/"\nlayout = "%Y/%m/%d"\ntimezone = "UTC"\n'
        '[consumers.c]\nsource = "logs"\nto = "out.db"'
    )
    assert "b.json" in site.run("check").stdout
    assert "2 files in 5 directories" in site.run("scan").stderr
    assert site.query("logs", "--start", "2025-01-02") == [second]
    assert ids(site.records("read", "logs", "--start", "2025-01-02")) == [2]
    site.run("ingest", "--consumer", "c", status=3)
    assert "{bad" in site.run("rejects").stdout
    assert "2025-01-02" in site.run("explain", "logs", second).stdout
    assert "2025-01-01" in site.run("explain", "logs", "2025/01/01/a.json").stdout
    assert "2025-01" in site.run("timeline", "logs").stdout
    assert site.status()["sources"][0]["path"] == bucket.url
    assert site.query("logs", "--loaded") == [second]
    site.sql("delete from logs where id = 2")
    assert second in site.run("verify", "--consumer", "c", status=3).stdout
    site.run("reload", "--consumer", "c", second)
    bucket.put("2025/01/02/b.json", lines(3))  # it stands for its day, so this is a correction
    site.run("ingest", "--consumer", "c")
    assert site.sql("select id, _file from logs order by id") == [(1, first), (3, second)]
    assert not any(
        word.encode() in path.read_bytes() for path in site.state.rglob("*.*") for word in (KEY, SECRET)
    )


def test_a_program_gets_each_version_once(site, bucket):
    def handed():
        return site.run("ingest", bucket.url, "--exec", "echo {}").stdout.split()

    bucket.put("a.bin", "one")
    assert handed() == [f"{bucket.url}/a.bin"]
    bucket.put("a.bin", "two")
    assert handed() == [f"{bucket.url}/a.bin"]
    bucket.put("a.bin", "two")
    assert handed() == []


def test_large_objects_and_archives_from_python(site, bucket):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.json", lines(*range(150_000)))
        archive.writestr("b.json", lines(-1))
    bucket.put("a.zip", packed.getvalue())
    bucket.put("b.json", lines(*range(150_000, 500_000)))
    dirscand.ingest(bucket.url, to=site.folder / "out.db", state_dir=site.state, config=site.config)
    assert site.loaded() == list(range(-1, 500_000))
    with dirscand.DirectoryScanner(bucket.url, state_dir=site.state, config=site.config) as scanner:
        assert sorted(file.size for file in scanner.files())[0] == len(packed.getvalue())


def test_the_daemon_polls_and_takes_hints(site, bucket):
    bucket.put("a.json", lines(1))
    for interval, number in (("0.2s", 2), ("1h", 3)):
        site.config.write_text(
            f'[sources.logs]\npath = "{bucket.url}"\npoll_interval = "{interval}"\n'
            '[consumers.c]\nsource = "logs"\nto = "out.db"'
        )
        daemon = site.daemon()
        bucket.put(f"new{number}/deep/b.json", lines(number))
        if interval == "1h":
            site.run("hint", "logs", input=f"{bucket.url}/new{number}/deep/b.json\n")
        eventually(lambda: site.loaded() == list(range(1, number + 1)))  # noqa: B023
        daemon.terminate()
        assert daemon.wait() == 0


def test_on_dask(site, bucket):
    from distributed import LocalCluster

    for n in range(20):
        bucket.put(f"{n % 4}/{n}.json", lines(n))
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as own:
        ingest(site, bucket.url, "--scheduler", own.scheduler_address)
    assert site.loaded() == list(range(20))


def test_files_that_were_copied_into_a_bucket_go_on(site, bucket):
    site.write("a.json", lines(1), "2020-01-01")
    ingest(site, site.root)
    bucket.put("a.json", lines(1, 2))
    site.run("marks", "move", "--from", site.root, "--to", bucket.url)
    ingest(site, bucket.url)
    assert site.loaded() == [1, 2]


def test_mistakes_are_named_without_a_secret(site, bucket):
    def complaint(url=bucket.url, **changes):
        done = site.run("query", url, status=2, env=site.env | changes)
        assert not any(word in done.stderr for word in (KEY, SECRET, "wrong-one"))
        return done.stderr

    assert "there is no bucket missing" in complaint("s3://missing/logs")
    assert "SignatureDoesNotMatch" in complaint(AWS_SECRET_ACCESS_KEY="wrong-one")
    assert "InvalidAccessKeyId" in complaint(AWS_ACCESS_KEY_ID="wrong-one")
    assert "cannot connect to 127.0.0.1" in complaint(AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}")
    assert "AWS_*" in complaint("s3://a:wrong-one@bucket/logs")
    assert "gs:// is not supported" in complaint("gs://bucket/logs")


def test_odd_keys_and_folder_markers(site, stand_in):
    keys = [
        "a",
        "a/b",
        "a//c",
        "/d",
        "../e",
        "./f",
        "\N{EMPTY SET}/g",
        "h\n\t",
        "i\0",
        " j ",
        "k+%2F",
        "l/m//n",
    ]
    stand_in.objects = {f"logs/{key}": lines(n).encode() for n, key in enumerate(keys)}
    stand_in.objects |= dict.fromkeys(["logs/", "logs/a/", "logs/l", "logs/l_$folder$"], b"")
    stand_in.objects |= {"logs2/other": lines(99).encode()}
    assert f"from {len(keys)} files" in ingest(site, "s3://b/logs", "--handler", "jsonfile").stderr
    assert site.loaded() == list(range(len(keys)))
    site.run("verify", "s3://b/logs", "--consumer", "c", "--handler", "jsonfile")


def test_a_window_lists_only_its_own_prefixes(site, stand_in):
    stand_in.objects = {f"logs/2025/0{m}/0{d}/a.json": b"" for m in (1, 2, 3) for d in (1, 2, 3)}
    window = ["--start", "2025-02-02", "--end", "2025-02-02T23:59"]
    assert site.query("s3://b/logs", "--layout", "%Y/%m/%d", *window) == ["s3://b/logs/2025/02/02/a.json"]
    asked = {own.partition("prefix=")[2] for own in stand_in.asked}
    assert asked == {"logs/", "logs/2025/", "logs/2025/02/", "logs/2025/02/02/"}


def test_throttling_is_waited_out(site, stand_in):
    stand_in.objects = {f"logs/{n}.json": lines(n).encode() for n in range(10)}
    stand_in.fault = lambda _: {0: 503, 1: 429}.get(len(stand_in.asked) % 5)
    ingest(site)
    assert site.loaded() == list(range(10))


@pytest.mark.parametrize("status", [403, 404, 200])
def test_a_listing_that_fails_on_a_later_page_removes_nothing(site, stand_in, status):
    stand_in.objects = {f"logs/sub/{n}.json": lines(n).encode() for n in range(10)}
    ingest(site)
    stand_in.fault = lambda request: status * ("continuation" in request.path)
    assert len(site.query("s3://b/logs", status=3)) == 10
    stand_in.fault = lambda _: None
    assert "0 records" in ingest(site).stderr


@pytest.mark.parametrize("change", ["longer", "other", "removed"])
def test_an_object_that_is_replaced_while_it_is_read(site, stand_in, change):
    old, new = range(300_000), range(300_001) if change == "longer" else range(10**6, 10**6 + 300_000)
    stand_in.objects = {"logs/a.json": lines(*old).encode()}

    def replace(request):
        if request.headers["If-Match"]:
            stand_in.objects = {} if change == "removed" else {"logs/a.json": lines(*new).encode()}

    stand_in.fault = replace
    ingest(site)
    loaded, new = site.loaded(), [] if change == "removed" else list(new)
    start = loaded[: len(loaded) - len(new)]  # what was read of the old version
    assert loaded == start + new and start == list(old[: len(start)]) and not (start and change == "longer")


def test_a_bucket_of_the_same_name_on_another_server_is_another_source(site, stand_in, monkeypatch):
    stand_in.objects["logs/a.json"] = lines(1).encode()
    ingest(site)
    with StandIn() as other:
        point_at(site, monkeypatch, other.endpoint)
        other.objects |= {"logs/a.json": lines(2).encode(), "logs/b.json": lines(3).encode()}
        assert len(site.query("s3://b/logs", "--cached")) == 2
        assert stand_in.endpoint in ingest(site, status=1).stderr
        other.objects |= stand_in.objects  # as after a move
        ingest(site)
        other.shutdown()
    assert site.loaded() == [1, 3]


@pytest.mark.parametrize(
    "address", ["127.0.0.1:9", "http://[", "http://127.0.0.1:x", "http://127.0.0.1:99999"]
)
def test_a_malformed_endpoint_is_named(site, monkeypatch, address):
    point_at(site, monkeypatch, address)
    assert "AWS_ENDPOINT_URL: expected" in ingest(site, status=2).stderr


def test_a_path_under_which_there_is_nothing_is_not_passed_over(site, bucket):
    bucket.put("a.json", lines(1))
    assert "it is an object" in ingest(site, f"{bucket.url}/a.json", status=2).stderr
    assert "wildcards" in ingest(site, f"{bucket.url}/*.json", status=2).stderr
    assert "no object under" in ingest(site, f"{bucket.url}s").stderr


def test_hints_as_notifications_and_listings_spell_them(site, bucket):
    bucket.put("0.json", lines(0))
    site.run("scan", bucket.url)
    hints = [
        "1.json",
        "./2.json",
        "/3.json",
        "logs/4.json",
        f"{bucket.url}/5.json",
        "\udcff",
        "../x",
        "n" * 2000,
    ]
    for n in range(1, 7):
        bucket.put(f"{n}.json", lines(n))
    assert "5 looked at" in site.run("hint", bucket.url, input="\n".join(hints)).stderr
    assert site.query(bucket.url, "--cached") == [f"{bucket.url}/{n}.json" for n in range(6)]
