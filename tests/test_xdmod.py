"""Open XDMoD's own configurations and data give the records that XDMoD gives."""

import json

import pytest


def canonical(records):
    return sorted(json.dumps(record, sort_keys=True) for record in records)


def storage(xdmod, folder):
    files = ["--config", xdmod / "config/staging.json", "--schema-dir", xdmod / "schemas"]
    return ["usage-directory", *files, "--define", f"STORAGE_LOG_DIRECTORY={folder}"]


def expected(xdmod, name):
    return canonical(map(json.loads, (xdmod / "expected" / name).read_text().splitlines()))


def test_storage(site, xdmod):
    source = storage(xdmod, xdmod / "data/storage")
    assert canonical(site.records("ingest", *source)) == expected(xdmod, "storage.jsonl")
    assert site.records("ingest", *source) == []


def test_openstack(site, xdmod, needs):
    needs("jq")
    source = ["Open Stack event logs", "--config", xdmod / "config/jobs_cloud_openstack.json"]
    source += ["--schema-dir", xdmod / "schemas", "--define", "SERVICE_PROVIDER=ccr"]
    source += ["--define", f"CLOUD_EVENT_LOG_DIRECTORY={xdmod}/data/openstack"]
    assert canonical(site.records("ingest", *source)) == expected(xdmod, "openstack.jsonl")
    assert site.records("ingest", *source) == []


def test_a_backdated_file_beside_the_daemon(site, xdmod):
    for path in (xdmod / "data/storage").rglob("*.json"):
        site.write(path.relative_to(xdmod / "data/storage"), path.read_bytes())
    source = storage(xdmod, site.root)
    site.daemon(*source)
    assert len(site.records("ingest", *source)) == 3537
    content = (site.root / "recex/data-2018-12-27.json").read_text()
    late = site.write("recex/late.json", content, mtime="2017-01-01")
    assert site.query(*source, "--end", "2018") == [str(late)]
    assert len(site.records("ingest", *source)) == len(json.loads(content))


@pytest.mark.parametrize(
    ("root", "options"),
    [
        ("input/directory_scanner", {}),
        ("input", {"directory_pattern": "/_scanner/", "file_pattern": r"/euca.*\.json/"}),
    ],
)
def test_its_scanner_checks(site, xdmod, root, options):
    with site.scanner(xdmod / root, **options) as scanner:
        assert (len(list(scanner)), scanner.files_scanned) == (6, 3)


def test_its_reader_checks(site, xdmod):
    def read(name, **handler):
        scanner = site.scanner(
            xdmod / "input", file_pattern=f"^{name}$", handler={"type": "jsonfile"} | handler
        )
        return list(scanner), scanner.problems

    fields = ["event_type_id", "event_type", "display", "description"]
    assert read("event_types_with_header.json") == read("event_types_no_header.json", field_names=fields)
    schema = str(xdmod / "input/person.schema.json")
    assert read("xdmod_va_users.json", record_schema_path=schema)[1] == []
    assert "first_name" in read("xdmod_va_bad_users.json", record_schema_path=schema)[1][0]
    ((entry,), _) = read("test.log", type="webserverlog")
    assert (entry["stamp"], entry["user"], entry["ua_family"]) == (1625127426, "testuser1", "Chrome")
