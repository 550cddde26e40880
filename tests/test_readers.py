import bz2
import csv
import gzip
import io
import json
import lzma
import resource
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dirscand import ConfigError
from tests.support import Site, ids, lines

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

AB = [{"a": "1", "b": "é"}, {"a": "2", "b": "y"}]


@pytest.mark.parametrize(
    "content",
    [
        '{"a":"1","b":"é"}\n{"a":"2","b":"y"}\n',
        '\ufeff{"a":"1","b":"é"}\r\n\r\n  \n{"a":"2","b":"y"}',
        '{"a":"1","b":"é"}{"a":"2","b":"y"}',
        '{"a":"1","b":"é"}\r{"a":"2","b":"y"}\r',
        json.dumps(AB),
        "\ufeff" + json.dumps(AB, indent=2).replace("\n", "\r\n"),
        json.dumps(AB[0], indent=1) + "\n" + json.dumps(AB[1], indent=1),
        '[{"a":"1","b":"é"}]\n[{"a":"2","b":"y"}, {}]\n',
        '[\n{"a":"1","b":"é"},\n{"a":"2","b":"y"},\n]',
        '[["a","b"],["1","é"],["2","y"]]',
        '["a","b"]\n["1","é"]\n["2","y"]\n',
    ],
)
def test_json_as_people_save_it(read, content):
    assert read("a.json", content) == (AB, "")


@pytest.mark.parametrize("content", ["", "\n", "[]", "{}", "[\n]\n", "{\n}"])
def test_json_that_holds_no_records(read, content):
    assert read("a.json", content) == ([], "")


def test_json_values_arrive_unharmed(site):
    site.write("a.json", '{"big": 123456789012345678901234567890, "f": 0.1}\n{"nan": NaN, "other": [1]}\n')
    assert site.records("read", site.root) == [
        {"big": 123456789012345678901234567890, "f": 0.1},
        {"nan": None, "other": [1]},
    ]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b'{"id": oops}', "not JSON"),
        (b'{"id": "\xe9"}', "encoding"),
        (b'{"id": "\\ud83d"}', "surrogate"),
        (b"42", "not a JSON object"),
        (b'{"a":' * 300 + b"1" + b"}" * 300, "nested"),
        (b'{"a":' * 100_000, "nested"),
        (b'{"a":' + b"9" * 5000 + b"}", "digits"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_set_aside_and_its_neighbours_are_delivered(read, bad, reason):
    records, problems = read("a.json", lines(1).encode() + bad + b"\n" + lines(2).encode())
    assert ids(records) == [1, 2]
    assert "a.json, line 2: rejected" in problems
    assert reason in problems


@pytest.mark.parametrize("first", ["Exported on Monday", '{"id": 0,', '{"id": 0, "x": "cut'])
def test_a_bad_first_line(read, first):
    records, problems = read("a.json", f"{first}\n{lines(1, 2)}")
    assert ids(records) == [1, 2]
    assert "line 1: rejected" in problems


def test_a_title_above_a_document(read):
    records, problems = read("a.json", "// exported\n" + json.dumps(AB, indent=1))
    assert records == AB
    assert "line 1: rejected" in problems


@pytest.mark.parametrize(("indent", "line"), [(None, 1), (1, 2 + 4 * 7)])
def test_rejects_in_an_array_have_their_line(read, indent, line):
    content = json.dumps([{"id": n, "v": "x" if n == 7 else n} for n in range(20)], indent=indent)
    records, problems = read("a.json", content, type="jsonfile", types={"v": "integer"})
    assert len(records) == 19
    assert f"line {line}: rejected" in problems


def test_a_broken_element_of_an_array(read):
    records, problems = read(
        "a.json", json.dumps([{"id": n, "x": {"y": n}} for n in range(3)], indent=2).replace('"y": 1', "y")
    )
    assert ids(records) == [0, 2]
    assert "line 8: rejected" in problems


def test_an_array_that_is_cut_off(read):
    records, problems = read("a.json", '[{"id": 1}, {"id": 2}, {"id"')
    assert ids(records) == [1, 2]
    assert "failed: line 1: not JSON" in problems


def test_field_names_and_passthrough(read):
    content = '{"b": 1, "c": 2}\n'
    records, _ = read("a.json", content, type="jsonfile", field_names=["a", "b"])
    assert [list(record.items()) for record in records] == [[("a", None), ("b", 1)]]
    assert read("a.json", content, type="jsonfile", field_names=["a"], record_passthrough=True)[0] == [
        {"b": 1, "c": 2}
    ]


def test_a_record_separator(read):
    assert ids(read("a.json", '{"id":\n1}\x1e{"id":2}\x1e', type="jsonfile", record_separator="\x1e")[0]) == [
        1,
        2,
    ]


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,é\n2,y\n",
        "\ufeffa,b\r\n1,é\r\n2,y",
        "a;b\n1;é\n2;y\n",
        "a\tb\n1\té\n2\ty\n",
        "a|b|\n1|é|\n2|y|\n",
        "a,b\r1,é\r2,y\r",
        'a, b\n1, é\n2, "y"\n',
        "sep=;\na;b\n1;é\n2;y\n",
        '"a", b \n"1","é"\n\n,\n2,y\n\n',
        "Monthly report\na,b\n1,é\n2,y\n",
        "Monthly report,\n,\na,b\n1,é\n2,y\n",
        "Sales, by region, for March\n\na;b\n1;é\n2;y\n",
        "\n\n# made by a script, today, here\na,b\n1,é\n2,y\n",
        "\n" * 70 + "a,b\n1,é\n2,y\n",
        "a,b\n1,é\n\ufeffa,b\n2,y\n",
    ],
)
def test_csv_as_people_save_it(read, content):
    assert read("a.csv", content) == (AB, "")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le"])
def test_another_encoding_needs_the_option_and_says_so(read, encoding):
    content = "a,b\n1,é\n2,y\n".encode(encoding)
    assert "encoding" in read("a.csv", content)[1]
    assert read("a.csv", content, type="csvfile", encoding=encoding) == (AB, "")


def test_csv_headers(read):
    assert read("a.csv", "Who,,Where,\na,b,c,d\n1,2,3,4\n")[0] == [dict(zip("abcd", "1234"))]
    assert read("a.csv", "a,a,,c\n1,2,3,4\n")[0] == [{"a": "1", "a_2": "2", "column_3": "3", "c": "4"}]
    assert read("a.csv", "B,A\né,1\ny,2\n", type="csvfile", field_names=["a", "b"])[0] == AB
    assert read("a.csv", "1,é\n2,y\n", type="csvfile", field_names=["a", "b"], header_record=False)[0] == AB
    assert "header_record = false" in read("a.csv", "1,é\n2,y\n", type="csvfile", field_names=["a", "b"])[1]
    assert read("a.csv", "x,1\na,b\n1,é\n2,y\n", type="csvfile", skip_lines=1)[0] == AB
    assert read("a.csv", "name\nSmith; J\nLee\n")[0] == [{"name": "Smith; J"}, {"name": "Lee"}]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [("3,4,5", "3 fields"), ("3", "1 field"), ('3,"open', "never closed"), ('3,"a"b', "quote")],
)
def test_a_bad_csv_row(read, bad, reason):
    records, problems = read("a.csv", f"a,b\n1,é\n{bad}\n2,y\n")
    assert records == AB
    assert "line 3: rejected" in problems
    assert reason in problems


def test_types(read):
    content = "n,zip,x,flag,name\n4,007,1.5,true,1e5\n,010,2,FALSE,\n"
    assert read("a.csv", content, type="csvfile", types="auto")[0] == [
        {"n": 4, "zip": "007", "x": 1.5, "flag": True, "name": "1e5"},
        {"n": None, "zip": "010", "x": 2, "flag": False, "name": None},
    ]
    records, problems = read(
        "a.csv", "n;x\n4;1.5\n5;1,5\n", type="csvfile", types={"n": "integer", "x": "number"}
    )
    assert records == [{"n": 4, "x": 1.5}]
    assert "x is not of type number; write numbers as 1234.5" in problems


def test_slurm_accounting(read):
    slurm = {"type": "csvfile", "field_separator": "|", "quote": "none", "last_field_takes_rest": True}
    expected = [{"JobID": "1", "JobName": '"a|b'}, {"JobID": "2", "JobName": ""}]
    assert read("a", 'JobID|JobName\n1|"a|b\n2|\n', **slurm) == (expected, "")
    assert read("a", 'JobID|JobName|\n1|"a|b|\n2||\n', **slurm) == (expected, "")
    assert read("a", '1|"a|b\n2|\n', **slurm, header_record=False, field_names=["JobID", "JobName"]) == (
        expected,
        "",
    )


def test_a_schema_validates_after_coercion(site, read):
    schema = site.folder / "schema.json"
    properties = {"n": {"$ref": "#/definitions/n"}, "s": {"type": "string"}, "m": {"type": "number"}}
    schema.write_text(
        json.dumps({"properties": properties, "required": ["n"], "definitions": {"n": {"type": "integer"}}})
    )
    handler = {"type": "jsonfile", "record_schema_path": str(schema)}
    records, problems = read("a", '{"n": "4", "s": 5}\n{"n": "hunter2"}\n{"s": "x"}\n', **handler)
    assert records == [{"n": 4, "s": "5"}]
    assert "line 2: rejected: fails the schema: n" in problems
    assert "line 3" in problems
    assert "hunter2" not in problems
    assert read("a", "n,s,m\n1,,\n", **handler | {"type": "csvfile"}) == ([{"n": 1, "s": "", "m": None}], "")


@pytest.mark.parametrize("content", [None, "{", '{"type": 5}', '{"$ref": "http://127.0.0.1:9/schema"}'])
def test_a_bad_schema_is_a_configuration_error(site, read, content):
    schema = site.folder / "schema.json"
    if content:
        schema.write_text(content)
    with pytest.raises(ConfigError, match="record_schema_path"):
        read("a", "{}", type="jsonfile", record_schema_path=str(schema))


def test_filters_run_last_to_first_with_no_shell(site):
    site.write("a.json", '{"v": "a"}\n')
    filters = [
        {"type": "external", "path": "sed", "arguments": script} for script in ("'s/b/${TEXT}/'", "s/a/b/")
    ]
    scanner = site.scanner(
        handler={"type": "jsonfile", "filters": filters}, variables={"TEXT": "c; $(id) 'd'"}
    )
    assert list(scanner) == [{"v": "c; $(id) 'd'"}]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ({"path": "no-such-program"}, "No such file"),
        ({"path": "sh", "arguments": "-c 'cat; echo broke >&2; exit 4'"}, "exited with status 4: broke"),
        ({"path": "sleep", "arguments": "60", "timeout": 0.1}, "timed out"),
    ],
)
def test_a_failing_filter_fails_its_file(site, step, reason):
    site.write("a.json", lines(1), mtime=1)
    site.write("b.jsonl", lines(2))
    handlers = [{"type": "jsonfile", "extension": ".json", "filters": [step]}, {"type": "jsonfile"}]
    done = site.run("ingest", site.root, "--handlers", json.dumps(handlers), status=3)
    assert list(map(json.loads, done.stdout.splitlines())) == [{"id": 2}]
    assert f"{site.root}/a.json: failed" in done.stderr
    assert reason in done.stderr
    assert ids(site.records("ingest", site.root)) == [1]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_compression_and_rotation_suffixes(read, suffix, module):
    packed = module.compress(b"a,b\n1,\xc3\xa9\n") + module.compress(b"2,y\n")
    assert read(f"a.CSV.1.{suffix}", packed) == (AB, "")
    assert "corrupt" in read(f"a.CSV.1.{suffix}", packed[:-6])[1]


def test_a_file_that_no_handler_takes_is_named(site):
    site.write("picture.png")
    for command in ("read", "ingest", "ingest"):
        assert "picture.png: no handler" in site.run(command, site.root).stderr


def test_textfile(read):
    assert read("a.log", "one\r\n\nthree")[0] == [{"line": "one"}, {"line": ""}, {"line": "three"}]


def test_webserverlog(read):
    agent = "Mozilla/5.0 (X11; Linux x86_64; rv:109.0) Gecko/20100101 Firefox/115.0"
    content = (
        f'10.0.0.1 - ann [01/Jul/2021:03:17:06 -0500] "GET /é?a=1 HTTP/1.1" 200 381 "-" "{agent}"\nnonsense\n'
    )
    (record,), problems = read("access.log", content, type="webserverlog")
    assert {key: value for key, value in record.items() if not key.startswith("ua_")} == {
        **{"host": "10.0.0.1", "logname": "-", "user": "ann", "stamp": 1625127426},
        **{"time": "01/Jul/2021:03:17:06 -0500", "requestMethod": "GET", "URL": "/é?a=1"},
        **{"requestProtocol": "HTTP/1.1", "status": "200", "responseBytes": "381"},
        **{"HeaderReferer": "-", "HeaderUserAgent": agent},
        **{"geo_city_name": "NA", "geo_subdivision": "NA", "geo_country": "NA"},
    }
    assert (record["ua_family"], record["ua_major"], record["ua_os_family"]) == ("Firefox", "115", "Linux")
    assert "line 2: rejected: does not fit log_format" in problems
    custom = read("access.log", "a.org 404 12\n", type="webserverlog", log_format="%v %>s %D")[0]
    assert custom == [{"serverName": "a.org", "status": "404", "timeServeRequest": "12"}]


def test_a_reader_plugs_in_by_entry_point(site):
    plugins = site.folder / "plugins"
    (plugins / "pairs-1.dist-info").mkdir(parents=True)
    (plugins / "pairs-1.dist-info/METADATA").write_text("Name: pairs\nVersion: 1\n")
    (plugins / "pairs-1.dist-info/entry_points.txt").write_text("[dirscand.readers]\npairs = pairs:read\n")
    (plugins / "pairs.py").write_text(
        "def read(stream, options):\n    for line in stream:\n        yield {options['key']: int(line)}\n"
    )
    site.env["PYTHONPATH"] = str(plugins)
    command = ["ingest", site.root, "--settle", "0", "--handler", '{"type": "pairs", "key": "id"}']
    site.write("a", "1\n")
    assert site.records(*command) == [{"id": 1}]
    site.append("a", "2\nx\n")
    assert site.records(*command, status=3) == [{"id": 2}]


def test_oversized_records_are_refused_under_a_memory_cap(site):
    site.write("a.json", lines(1) + '{"x": "' + "x" * 40_000_000 + '"}\n' + lines(2), mtime=1)
    site.write("array.json", '[{"id": 3}, {"x": "' + "x" * 40_000_000 + '"}]', mtime=2)
    site.write("bomb.json.gz", gzip.compress(b"x" * 10_000_000) * 1000, mtime=3)
    site.write("zeros.json.gz", gzip.compress(b"\0" * 10_000_000) * 1000, mtime=4)
    cap = lambda: resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)  # noqa: E731
    done = site.run("read", site.root, status=3, preexec_fn=cap)
    assert ids(map(json.loads, done.stdout.splitlines())) == [1, 2, 3]
    assert done.stderr.count("larger than 32 MiB") == 4


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), max_size=8)
values = st.recursive(
    st.none() | st.integers() | cells,
    lambda inner: st.lists(inner) | st.dictionaries(cells, inner),
    max_leaves=4,
)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(cells, cells), max_size=8),
    st.lists(st.dictionaries(cells, values, min_size=1, max_size=3), max_size=6),
    st.sampled_from([None, 1]),
    st.integers(1, 40),
)
def test_any_records_read_back_wherever_blocks_end(tmp_path_factory, rows, records, indent, block):
    site = Site(tmp_path_factory.mktemp("blocks"))
    table = [{"id": str(n), "a": a, "b": b} for n, (a, b) in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text).writerows([["id", "a", "b"], *(row.values() for row in table)])
    site.write("1.csv", text.getvalue(), mtime=1)
    site.write("2.json", json.dumps(records, indent=indent, ensure_ascii=False), mtime=2)
    site.write("3.json", "".join(json.dumps(record) + "\n" for record in records), mtime=3)

    def in_small_blocks(content, start=0, end=None):
        data = content.head[start:end]
        return (data[at : at + block] for at in range(0, len(data), block))

    with pytest.MonkeyPatch.context() as patch, site.scanner() as scanner:
        patch.setattr("dirscand.readers.content.Content.blocks", in_small_blocks)
        assert list(scanner) == table + records + records
