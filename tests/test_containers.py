"""Workbooks, Parquet files, zip archives and JSON envelopes."""

import gzip
import io
import json
import resource
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support import ids, lines


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet(table, **options):
    parquet.write_table(pa.table(table), file := io.BytesIO(), **options)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


WITH_IDS = {
    "a.xlsx": lambda numbers: workbook(Data=[["id", "x"], *([n, "x"] for n in numbers)]),
    "a.parquet": lambda numbers: as_parquet(
        {"id": numbers, "x": [[n] for n in numbers]}, row_group_size=len(numbers) - 1
    ),
    "a.zip": lambda numbers: zipped({f"{n}.json": lines(n) for n in numbers}),
    "a.json.zip": lambda numbers: zipped({"a.json": lines(*numbers)}),
}


@pytest.mark.parametrize("name", WITH_IDS)
def test_each_record_arrives_once(site, name):
    site.write(name, WITH_IDS[name]([1, 2, 3])[:-30])
    assert site.take() == []
    path = site.write(name, WITH_IDS[name]([1, 2, 3]))
    with site.scanner(start="auto") as scanner:
        assert next(iter(scanner))["id"] == 1
    assert (site.take(), site.take()) == ([2, 3], [])
    site.write(name, WITH_IDS[name]([1, 2, 3, 4]))
    assert site.take() == [4]
    path.rename(site.root / f"done-{name}")
    assert site.take() == []


def test_a_workbook_as_people_make_it(read):
    rows = [
        [],
        [None, "Sales report"],
        [],
        [None, "id", "day", "at", "amount", "zip"],
        [None, 1, date(2025, 2, 3), datetime(2025, 2, 3), 1.5, "01234"],
        [None, 2, date(2025, 2, 4), datetime(2025, 2, 3, 4, 5), 2, None],
        [None, "Total", None, None, 3.5],
    ]
    records, problems = read("a.xlsx", workbook(Notes=[["Read this first"]], Data=rows, Empty=[]))
    assert records == [
        {"id": 1, "day": date(2025, 2, 3), "at": datetime(2025, 2, 3), "amount": 1.5, "zip": "01234"},
        {"id": 2, "day": date(2025, 2, 4), "at": datetime(2025, 2, 3, 4, 5), "amount": 2, "zip": None},
    ]
    assert "line 7: set aside: a row of totals" in problems
    assert "sheet Notes" in problems


def test_sheets(read):
    one, two, other = ([[name, "x"], [n, "x"]] for n, name in enumerate(["id", "id", "other"]))
    assert ids(read("a.xlsx", workbook(Jan=one, Feb=two))[0]) == [0, 1]
    content = workbook(Jan=one, Rates=other)
    assert "hold different tables; set sheet" in read("a.xlsx", content)[1]
    for sheet in ("rates", 2):
        assert read("a.xlsx", content, type="excelfile", sheet=sheet) == ([{"other": 2, "x": "x"}], "")
    assert "only Jan, Rates" in read("a.xlsx", content, type="excelfile", sheet="Feb")[1]


def test_a_cell_in_the_far_corner_costs_only_its_workbook(site):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(site.root / "a.xlsx")
    site.write("b.json", lines(1))
    done = site.run("read", site.root, status=3)
    assert (done.stdout, "a.xlsx: failed" in done.stderr) == (lines(1), True)


def test_parquet_keeps_its_types(read):
    plain = {"n": 2**62, "x": 0.1, "day": date(2025, 2, 3), "at": datetime(2025, 2, 3, tzinfo=UTC)}
    plain |= {"cost": Decimal("1.50"), "nested": {"a": [1]}, "none": None}
    table = {name: [value] for name, value in plain.items()}
    table |= {"tag": pa.array(["a"]).dictionary_encode(), "big": pa.array([2**64 - 1], pa.uint64())}
    table |= {"small": pa.array([0.1], pa.float32()), "raw": [b"\xff"]}
    others = {"tag": "a", "big": 2**64 - 1, "small": 0.1, "raw": "/w=="}
    assert read("a.parquet", as_parquet(table)) == ([plain | others], "")
    assert "not readable as Parquet" in read("a.parquet", "text")[1]


def test_members_are_read_by_their_own_names(site):
    members = {
        "README.txt": "hello",
        "__MACOSX/._a.csv": "junk",
        "a.csv": "id,x\n1,a\nbad\n",
        "logo.png": "junk",
        "broken.parquet": "junk",
        "in/b.json.gz": gzip.compress(lines(2).encode()),
        "c.zip": zipped({"d.xlsx": WITH_IDS["a.xlsx"]([3]), "e.parquet": as_parquet({"id": [4]})}),
    }
    site.write("a.zip", zipped(members), mtime=1)
    done = site.run("read", site.root, status=3)
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == ["1", 2, 3, 4]
    for words in ("(in a.csv)", "no handler takes the member logo.png", "(in broken.parquet)"):
        assert words in done.stderr
    site.write("a.zip", zipped({"a": "id,x\n1,a\n", "b": "id,x\n2,a\n"}))
    assert ids(site.scanner(handler={"type": "csvfile", "types": "auto"})) == [1, 2]


def test_a_log_that_is_rotated_into_a_zip_archive(site):
    path = site.write("app.json", lines(1))
    assert site.take() == [1]
    site.write("app.json.1.zip", zipped({"app.json": lines(1, 2)}))
    site.write(path, lines(3))
    assert site.take() == [2, 3]


def test_a_damaged_member_gives_no_record(read):
    content = zipped({"a.json": lines(1), "b.json": lines(7)}, zipfile.ZIP_STORED).replace(b": 7", b": 8")
    records, problems = read("a.zip", content)
    assert (ids(records), "corrupt zip data" in problems) == ([1], True)


def test_limits_on_nesting_and_expansion(site):
    content = lines(1)
    for name in ("a.json", "a.zip", "a.zip", "a.zip"):
        content = zipped({name: content})
    site.write("deep.zip", content)
    inner = zipped({"a.txt": b"\n" * 50_000_000})
    stated = (50_000_000).to_bytes(4, "little")
    site.write("bomb.zip", inner.replace(stated, (2**31).to_bytes(4, "little")))
    cpu = lambda: resource.setrlimit(resource.RLIMIT_CPU, (20, 20))  # noqa: E731
    said = site.run("read", site.root, status=3, preexec_fn=cpu).stderr
    assert "nested more than 3 deep" in said
    assert "unpacks to more than" in said


@pytest.mark.parametrize("indent", [None, 1])
def test_envelopes(read, indent):
    def envelope(*numbers):
        inner = {"items": [{"id": n, "who": {"type": "a"}} for n in numbers], "next": None}
        return (
            json.dumps({"meta": {"items": [0]}, "empty": [], "data": inner, "after": 1}, indent=indent) + "\n"
        )

    content = envelope(1, 2) + envelope() + '{"data": {}}\n' + envelope(3)
    records, problems = read(
        "a.json", content, type="jsonfile", records="data.items", field_names=["id", "who.type"]
    )
    assert records == [{"id": n, "who.type": "a"} for n in (1, 2, 3)]
    assert problems.count("there is no array at 'data.items'") == 1


def test_an_envelope_larger_than_any_record_is_streamed(site):
    site.write("a.json", json.dumps({"Records": [{"id": n, "pad": "x" * 1000} for n in range(40_000)]}))
    assert site.take(handler={"type": "jsonfile", "records": "Records"}) == list(range(40_000))


def test_flatten(read):
    content = '{"a": {"b": {"c": 1}, "d": [{"e": 1}], "f": {}}, "a.b.c": 2}\n'
    records, _ = read("a.json", content, type="jsonfile", flatten=True)
    assert records == [{"a.b.c_2": 1, "a.d": [{"e": 1}], "a.f": {}, "a.b.c": 2}]


def test_a_json_header_row_after_a_file_of_objects(site):
    site.write("1.jsonl", '{"a":1}\n', mtime=1)
    site.write("2.jsonl", '["name","city"]\n["Ann","Rome"]\n', mtime=2)
    site.run("ingest", site.root, "--to", "out.db")
    assert site.sql("select a, name from logs") == [(1, None), (None, "Ann")]


def test_a_null_in_an_array_costs_only_itself(read):
    assert read("a.json", '[{"a":1},null,{"a":2}]')[0] == [{"a": 1}, {"a": 2}]


def test_parquet_with_nested_nanoseconds_and_impossible_dates(site):
    import pyarrow as pa
    from pyarrow.parquet import write_table

    nested = pa.array([[1_700_000_000 * 10**9]], pa.list_(pa.timestamp("ns")))
    write_table(pa.table({"c": nested}), site.root / "a.parquet")
    write_table(pa.table({"c": pa.array([2**31 - 1], pa.date32())}), site.root / "b.parquet")
    assert site.records("read", site.root, status=3) == [{"c": ["2023-11-14T22:13:20"]}]


def test_the_first_and_last_day_as_spark_writes_them(site):
    days = [datetime(1, 1, 1), datetime(9999, 12, 31)]
    parquet.write_table(pa.table({"at": days}), site.root / "a.parquet", flavor="spark", store_schema=False)
    assert site.records("read", site.root) == [{"at": day.isoformat()} for day in days]


def test_nested_parquet_values_are_spelled_as_plain_ones(read):
    kinds = {"at": pa.timestamp("ns"), "x": pa.list_(pa.float32()), "cost": pa.decimal128(20, 10)}
    kinds["took"] = pa.map_(pa.string(), pa.duration("ns"))
    value = {"at": 1_700_000_000_123_456_789, "x": [0.1], "cost": Decimal(0), "took": [("a", 1500)]}
    found = {"at": "2023-11-14T22:13:20.123456", "x": [0.1], "cost": "0.0000000000"}
    found["took"] = {"a": "0:00:00.000001"}
    table = {"c": pa.array([value, None], pa.struct(kinds))}
    assert read("a.parquet", as_parquet(table)) == ([{"c": found}, {"c": None}], "")
