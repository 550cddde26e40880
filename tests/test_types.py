"""Columns have types, and keep them: in Python, in Parquet and in each database."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pytest

from dirscand import ConfigError

AUTO = {"type": "csvfile", "types": "auto"}
pytestmark = pytest.mark.usefixtures("either_way")
MOMENT = datetime(2025, 2, 3, 13, 29, 46, tzinfo=UTC)


def column(read, *cells, **options):
    content = "id\tv\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells))
    records, problems = read("a.csv", content, **AUTO | options)
    return [record["v"] for record in records], problems


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "-3"], [1, None, -3]),
        (["1", "2.5", "1e-05"], [1.0, 2.5, 0.00001]),
        (["0.30000000000000004"], [0.1 + 0.2]),
        (["1,5", "1.234,50", "1 000"], [1.5, 1234.5, 1000.0]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["true", "FALSE"], [True, False]),
        (["2025-02-03"], [date(2025, 2, 3)]),
        (["2025-02-03T15:29:46+02:00", "2025-02-03 13:29:46Z"], [MOMENT, MOMENT]),
        (["2025-02-03 13:29:46"], [MOMENT.replace(tzinfo=None)]),
        *(
            (cells, cells)
            for cells in (["12345", "01234"], ["1", "x"], ["1e5"], ["0x1F"], ["+4930123"], ["NA"])
        ),
        *((cells, cells) for cells in ([str(2**70)], ["1234567890.1234567891"], ["01/02/2025"], ["1.2.3"])),
    ],
)
def test_auto_decides_for_a_column(read, cells, values):
    found, problems = column(read, *cells)
    assert (found, list(map(type, found)), problems) == (values, list(map(type, values)), "")


@pytest.mark.parametrize("content", ["id;v\n1;1.234\n", 'id,v\n1,"1,234"\n'])
def test_a_number_that_could_be_either_names_decimal(read, content):
    records, problems = read("a.csv", content, **AUTO)
    assert (records, "set decimal" in problems) == ([], True)
    assert {read("a.csv", content, **AUTO, decimal=mark)[0][0]["v"] for mark in ".,"} == {1234, 1.234}


def test_another_column_shows_the_decimal_mark(read):
    assert read("a.csv", "v;w\n1.234;0,5\n", **AUTO) == ([{"v": 1234, "w": 0.5}], "")


@pytest.mark.parametrize("runs", [1, 3])
def test_auto_keeps_its_decision_from_file_to_file(site, runs):
    files = [
        "zip,n,Unit Price\n01234,1,1.5\n",
        "zip,n,unitprice\n12345,N/A,2\n",
        'zip;n;UNIT PRICE\n7;2;"2,5"\n',
    ]
    records = []
    for number, content in enumerate(files, 1):
        site.write(f"{number}.csv", content, mtime=number)
        if runs == 3 or number == 3:
            with site.scanner(handler=AUTO, start="auto") as scanner:
                records += scanner
    assert records == [
        {"zip": "01234", "n": 1, "Unit Price": 1.5},
        {"zip": "12345", "n": None, "Unit Price": 2.0, "_rescued": {"n": "N/A"}},
        {"zip": "7", "n": 2, "Unit Price": 2.5},
    ]


def test_one_file_has_two_headers_that_differ_in_case(site):
    site.write("1.csv", "name,n\na,1\n", mtime=1)
    site.write("2.csv", "Name,name\nb,c\n", mtime=2)
    assert list(site.scanner()) == [{"name": "a", "n": "1"}, {"Name": "b", "name": "c"}]


@pytest.mark.parametrize(
    ("declaration", "cell", "value", "misfit"),
    [
        ("date", "2025-02-03", date(2025, 2, 3), "03/02/2025"),
        ("date", "3 Feb 2025", date(2025, 2, 3), "2025-02-30"),
        ("date:%d.%m.%Y", "03.02.2025", date(2025, 2, 3), "2025-02-03"),
        ("timestamp", "2025-02-03T15:29:46+02:00", MOMENT, "Feb 2025"),
        ("timestamp", "1738589386", MOMENT, "3 Feb 2025 13:29 XYZ"),
        ("timestamp:%d/%b/%Y:%H:%M:%S %z", "03/Feb/2025:15:29:46 +0200", MOMENT, "x"),
        ("decimal(30,10)", "1234567890.1234567891", Decimal("1234567890.1234567891"), "0.12345678901"),
        ("decimal(4,2)", "99.9", Decimal("99.90"), "100"),
        ("integer", "007", 7, "1.7"),
        ("number", "1e3", 1000.0, str(2**53 + 1)),
        ("boolean", "yes", True, "maybe"),
    ],
)
def test_a_declared_type(read, declaration, cell, value, misfit):
    found, problems = column(read, cell, misfit, "", types={"v": declaration})
    assert found == [value, None]
    assert f"line 3: rejected: v is not of type {declaration.partition(':')[0]}" in problems


def test_times_without_a_zone_are_in_the_sources(site):
    site.write("a.csv", "id,at\n1,2025-02-03 14:29:46\n")
    handler = {"type": "csvfile", "types": {"at": "timestamp"}}
    assert next(iter(site.scanner(handler=handler, timezone="Europe/Paris")))["at"] == MOMENT
    assert next(iter(site.scanner(handler=handler)))["at"] == datetime(2025, 2, 3, 14, 29, 46)


@pytest.mark.parametrize("declaration", ["decimal", "decimal(50,2)", "date:%d", "integer:%Y", "datetime"])
def test_a_type_that_there_is_not(read, declaration):
    with pytest.raises(ConfigError, match="types"):
        column(read, "1", types={"v": declaration})


def test_null_values(read):
    assert column(read, "1", "NA", "-", null_values=["NA", "-"]) == ([1, None, None], "")


TYPED = {
    "type": "csvfile",
    "types": {"day": "date", "at": "timestamp", "cost": "decimal(30,10)", "id": "auto"},
}
TYPED_ROWS = "id,day,at,cost\n1,2025-02-03,2025-02-03T15:29:46.5+02:00,1234567890.1234567891\n2,,,\n"
TYPED_VALUES = date(2025, 2, 3), MOMENT.replace(microsecond=500_000), Decimal("1234567890.1234567891")


def test_types_in_a_database(site, db):
    site.write("a.csv", TYPED_ROWS)
    site.load(db.url, source={"handler": TYPED})
    day, at, cost = TYPED_VALUES
    expected = {
        "sqlite": ("2025-02-03", "2025-02-03T13:29:46.500000+00:00", str(cost)),
        "mysql": (day, at.replace(tzinfo=None), cost),
    }
    assert db.sql('select "day", "at", cost from logs order by id') == [
        expected.get(db.kind, TYPED_VALUES),
        (None,) * 3,
    ]


def test_types_in_parquet_and_json(site):
    from pyarrow import parquet

    site.write("a.csv", TYPED_ROWS)
    for kind in ("parquet", "jsonl"):
        site.load(f"{kind}:{site.folder}/{kind}", source={"handler": TYPED})
    assert tuple(parquet.read_table(site.folder / "parquet").to_pylist()[0].values())[1:4] == TYPED_VALUES
    (part,) = site.folder.glob("jsonl/part*")
    assert '"at":"2025-02-03T13:29:46.500000+00:00","cost":1234567890.1234567891}' in part.read_text()


VALUES = [1, "N/A", 2.5, 2**53 + 1, {"a": 1}, None, True]


def check_rescued(site, to, query):
    for n, value in enumerate(VALUES):
        site.write(f"{n}.json", json.dumps({"id": n, "v": value}) + "\n", mtime=n)
        stats = site.load(to) if n in (0, 2, 6) else None
    assert "3 values rescued, as they did not fit a column for v" in stats.summary()
    rows = [(v, json.loads(own) if isinstance(own, str) else own) for v, own in query()]
    assert rows == [(v, None) if v is None or n in (0, 2) else (None, {"v": v}) for n, v in enumerate(VALUES)]


def test_a_value_that_does_not_fit_is_rescued_in_a_database(site, db):
    check_rescued(site, db.url, lambda: db.sql("select v, _rescued from logs order by id"))


def test_a_value_that_does_not_fit_is_rescued_in_parquet(site):
    query = f"select v, _rescued from '{site.folder}/out/*.parquet' order by id"
    check_rescued(site, f"parquet:{site.folder}/out", lambda: duckdb.sql(query).fetchall())


def test_integers_that_a_double_would_round_keep_their_column(site):
    site.write("a.json", '{"v": 9007199254740993}\n{"v": 1.5}\n')
    site.load()
    assert site.sql("select v, _rescued from logs") == [(2**53 + 1, None), (None, '{"v":1.5}')]


def test_declaring_a_string_widens_the_column(site, db):
    site.write("a.json", '{"id": 1}\n')
    site.load(db.url)
    site.write("b.json", '{"id": "x"}\n')
    site.load(db.url, source={"handler": {"type": "jsonfile", "types": {"id": "string"}}})
    assert sorted(str(own) for (own,) in db.sql("select id from logs")) == ["1", "x"]


def test_nan_and_infinity(site, db):
    site.write("a.json", '{"id": 1, "x": 1.5}\n{"id": 2, "x": NaN}\n{"id": 3, "x": -Infinity}\n')
    assert site.load(db.url).rejects == 0
    expected = {"postgresql": ["nan", "-inf"], "sqlite": ["None", "-inf"], "mysql": ["None", "None"]}
    assert [str(x) for (x,) in db.sql("select x from logs order by id")] == ["1.5", *expected[db.kind]]


def test_path_fields(site):
    site.write("host=a%2Fb/n=7/x.json", '{"id": 1}\n{"id": 2, "host": "own"}\n')
    handler = {"type": "jsonfile", "types": {"n": "integer"}}
    assert list(site.scanner(path_fields="hive", handler=handler)) == [
        {"id": 1, "host": "a/b", "n": 7},
        {"id": 2, "host": "own", "n": 7},
    ]
    found = site.records("read", site.root, "--path-fields", r"/(?P<stem>\w+)\.(?P<ending>csv)?")
    assert found[0] == {"id": 1, "stem": "x", "ending": None}


def test_file_columns(site, db):
    path = site.write("a.json", 'bad\n{"id": 1, "_file": "own"}\n', mtime="2018-01-01")
    (record,) = site.records("read", site.root, "--file-columns", "_file,_record,_file_time", status=3)
    assert record == {
        "id": 1,
        "_file_2": "own",
        "_file": str(path),
        "_record": 1,
        "_file_time": "2018-01-01T00:00:00+00:00",
    }
    site.load(db.url, file_columns="_file_time,_loaded_at")
    ((_, own, file_time, loaded_at),) = db.sql("select * from logs")
    assert (own, str(file_time)[:10], str(loaded_at) > "2020") == ("own", "2018-01-01", True)
