from datetime import UTC, datetime

import duckdb
import pytest

from tests.support import ids, lines

AUTO = {"last_modified_start": "auto", "consumer": "billing"}


def test_items_files_and_batches(site):
    path = site.write("a.json", lines(1, 2), mtime="2018-01-01")
    with site.scanner({"path": str(site.root)}) as scanner:
        assert list(scanner.items()) == [(f"{path}[0]", {"id": 1}), (f"{path}[1]", {"id": 2})]
        assert list(scanner.batches()) == [[{"id": 1}, {"id": 2}]]
        (file,) = scanner.files()
        assert (file.path, file.last_modified, file.size) == (str(path), datetime(2018, 1, 1, tzinfo=UTC), 20)
        assert (scanner.files_scanned, scanner.records_parsed) == (1, 2)


def test_a_size_is_current_when_files_are_dated_by_name(site):
    site.write("2018.json", "1")
    site.take(last_modified_file_regex=r"\d{4}")
    site.append("2018.json", "23")
    assert [file.size for file in site.scanner(last_modified_file_regex=r"\d{4}").files()] == [3]


def test_nothing_is_marked_before_a_commit(site):
    site.write("a.json", lines(1, 2, 3, 4))
    with pytest.raises(RuntimeError), site.scanner(**AUTO) as scanner:
        for record in scanner:
            if record["id"] == 2:
                scanner.commit()
        raise RuntimeError
    assert site.take(**AUTO) == [3, 4]
    assert site.take(**AUTO) == []


def test_only_what_was_handed_out_is_marked(site):
    for n in range(3):
        site.write(f"{n}.json", lines(*range(n * 70_000, n * 70_000 + 70_000)), mtime=n)
    seen = []
    for stop in (5, 1, 69_994, 100_000, None):
        with site.scanner(**AUTO) as scanner:
            for count, record in enumerate(scanner, 1):
                seen.append(record["id"])
                if count == stop:
                    break
    assert seen == list(range(210_000))


def test_iterating_again_goes_on_where_it_stopped(site):
    site.write("a.json", lines(1, 2, 3))
    with site.scanner(**AUTO) as scanner:
        assert len(scanner.files()) == 1
        assert next(iter(scanner)) == {"id": 1}
        site.append("a.json", lines(4))
        assert ids(scanner) == [2, 3, 4]
        assert scanner.files() == []


def test_the_command_and_python_share_a_consumer(site):
    site.write("a.json", lines(1))
    assert site.take(**AUTO) == [1]
    assert site.records("ingest", site.root, "--consumer", "billing") == []


def test_arrow(site):
    site.write("a.json", '{"id": 1, "v": 5}\n{"id": 2, "v": "five", "more": {"x": 1}}\n', mtime=100)
    with site.scanner(**AUTO) as scanner:
        files, records = scanner.files_to_arrow(), scanner.to_arrow()
    assert duckdb.from_arrow(records).fetchall() == [(1, "5", None), (2, "five", '{"x":1}')]
    assert duckdb.from_arrow(files).project("epoch(last_modified), size").fetchall() == [(100, 59)]
    assert site.take(**AUTO) == []
