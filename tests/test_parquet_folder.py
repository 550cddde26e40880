"""A Parquet folder opens as it is, in each tool that people open it with."""

import json
import shutil

import duckdb
import pandas
import polars
import pytest

from tests.support import lines


def load(site, *records, **options):
    site.append("a.json", "".join(json.dumps(record) + "\n" for record in records))
    return site.load(f"parquet:{site.folder}/out", **options)


def opened(site, *fields):
    """The rows, if all three tools agree on them."""
    folder = site.folder / "out"
    frame = pandas.read_parquet(folder).sort_values("id")[list(fields)].astype(object)
    rows = list(map(tuple, frame.where(frame.notna(), None).values.tolist()))
    assert polars.read_parquet(folder).sort("id").select(fields).rows() == rows
    assert (
        duckdb.sql(f"select {', '.join(fields)} from '{folder}/**/*.parquet' order by id").fetchall() == rows
    )
    return rows


def test_earlier_files_get_new_and_wider_columns(site):
    load(site, {"id": 1, "n": 1, "late": None})
    assert opened(site, "id", "_record", "_file") == [(1, 0, str(site.root / "a.json"))]
    load(site, {"id": 2, "n": 2.5, "new": {"a": 1}})
    load(site, {"id": 3, "n": "x", "late": 5})
    assert opened(site, "id", "n", "late", "new", "_rescued") == [
        (1, 1.0, None, None, None),
        (2, 2.5, None, '{"a":1}', None),
        (3, None, 5, None, '{"n":"x"}'),
    ]
    assert [path.name for path in site.folder.glob(".*")] == [".out.dirscand"]


def test_it_opens_while_a_follower_has_records_on_their_way(site):
    load(site, {"id": 1})
    with site.follower(to=f"parquet:{site.folder}/out", roll_age=3600) as catch_up:
        site.append("a.json", lines(2))
        assert catch_up().records == 1
        assert opened(site, "id") == [(1,)]
    load(site)
    assert opened(site, "id") == [(1,), (2,)]


def test_workers_write_their_own_parts(site):
    for n in range(12):
        more = ', "late": 1.5' * (n == 11)
        rows = (f'{{"id": {n * 5000 + k}, "pad": "{"x" * 200}"{more}}}\n' for k in range(5000))
        site.write(f"{n}.json", "".join(rows), mtime=n)
    site.run("ingest", site.root, "--to", "parquet:out")
    assert len(list(site.folder.glob("out/*.parquet"))) > 2
    assert opened(site, "id", "late") == [(n, 1.5 if n >= 55_000 else None) for n in range(60_000)]


def test_partition_by(site):
    load(site, {"id": 1, "host": "a"}, {"id": 2, "host": "../b c"}, partition_by="host")
    assert (
        load(
            site, {"id": 3, "host": "a", "new": 1}, {"id": 4, "host": "x" * 300}, partition_by="host"
        ).rejects
        == 1
    )
    assert opened(site, "id", "host", "new") == [(1, "a", None), (2, "../b c", None), (3, "a", 1)]
    assert sorted(path.name for path in site.folder.glob("out/host*")) == ["host=..%2Fb%20c", "host=a"]


def test_partitions_of_json_lines(site):
    site.write("day=1/a.json", '{"id": 1, "k": "a"}\n{"id": 2}\n')
    site.run("ingest", site.root, "--to", "jsonl:out", "--path-fields", "hive", "--partition-by", "day,k")
    assert site.published("out/day=1/k=a") == [{"id": 1, "k": "a", "day": "1"}]
    assert site.published("out/day=1/k=__HIVE_DEFAULT_PARTITION__") == [{"id": 2, "day": "1"}]


def test_a_folder_that_was_removed_is_filled_again_with_its_types_found_anew(site):
    load(site, {"id": 1})
    shutil.rmtree(site.folder / "out")
    load(site, source={"handler": {"type": "jsonfile", "types": {"id": "number"}}})
    assert polars.read_parquet(site.folder / "out")["id"].dtype == polars.Float64


@pytest.mark.parametrize(
    "step", ["part_files.PartFiles.unify", "part_files.PartFiles.move_into_place", "folder.sync"]
)
def test_a_failure_at_each_step_of_publishing(site, monkeypatch, step):
    def fail(*_):
        raise KeyboardInterrupt

    site.write("a.json", lines(1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(f"dirscand.sinks.{step}", fail)
        site.load(f"jsonl:{site.folder}/out")
    site.load(f"jsonl:{site.folder}/out")
    assert site.published() == [{"id": 1}]
    assert len([path for path in site.folder.glob("out/.*") if "manifest" not in path.name]) == 1
