import json
import stat

import pytest

from dirscand import ConfigError


def test_all_problems_are_reported_at_once_under_their_keys(site):
    site.configure(
        'recursion_depth = "2"\nfile_pattern = 1\nexlude = []\n'
        'handler = {type = "jsonfile", feild_names = []}'
    )
    errors = site.run("check", status=2).stderr
    assert "sources.logs.recursion_depth: expected a whole number" in errors
    assert "sources.logs.file_pattern: expected text" in errors
    assert "sources.logs.exlude: unknown key; did you mean 'exclude'?" in errors
    assert "sources.logs.handler.feild_names: unknown key; did you mean 'field_names'?" in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"file_pattern": "/(/"}, "file_pattern: .* not a valid regular expression"),
        ({"last_modified_file_regex": "/[/"}, "last_modified_file_regex: .* not a valid"),
        ({"last_modified_dir_regex": "/(/"}, "last_modified_dir_regex: .* not a valid"),
        ({"last_modified_file_regex": "/[a-z]{4}/"}, "last_modified_file_regex: .* can match no date"),
        ({"last_modified_dir_regex": "/logs/"}, "last_modified_dir_regex: .* can match no date"),
        ({"last_modified_start": "whenever"}, "last_modified_start: 'whenever'"),
        ({"last_modified_end": "auto"}, "last_modified_end"),
        ({"last_modified_start": "2019", "last_modified_end": "2018"}, "last_modified_start is after"),
        ({"last_modified_methods": "directory"}, "needs last_modified_dir_regex or layout"),
        ({"last_modified_methods": "mtime"}, "last_modified_methods"),
        ({"layout": "%Y/%Q"}, "layout: '%Q'"),
        ({"timezone": "Mars/Olympus"}, "timezone"),
        ({"file_pattern": "${NOWHERE_DEFINED}"}, r"file_pattern: variable \$\{NOWHERE_DEFINED\}"),
        ({"handler": "jsonfil"}, "did you mean 'jsonfile'"),
        ({"handler": {"type": "csvfile", "encoding": "klingon"}}, "handler.encoding"),
        ({"handler": {"type": "csvfile", "header_record": False}}, "needs field_names"),
        ({"handler": {"type": "jsonfile", "filters": [{"path": "jq", "arguments": "'"}]}}, "arguments"),
        ({"poll_interval": 0}, "poll_interval"),
        ({"exclude": "[z-a]"}, "exclude"),
        ({"file_pattern": "/a/g"}, "file_pattern: .* flag"),
        ({"exclude": ["!"]}, "exclude"),
    ],
)
def test_bad_options_name_their_key(site, options, message):
    with pytest.raises(ConfigError, match=message):
        site.scanner(**options)


@pytest.mark.parametrize("command", ["scan", "query", "read", "ingest", "check", "daemon"])
def test_a_root_that_is_no_directory(site, command):
    assert "path: " in site.run(command, site.write("file"), status=2).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[sources", "dirscand.toml"),
        (b'{"a": ' * 100_000, "nested too deeply"),
        (b"# \xe9", "not UTF-8"),
        (b'{"sources": {}, "sources": 1}', "given twice"),
        (b"state_dri = 'x'", "did you mean 'state_dir'"),
        (b"group = 'no such group'", "group: there is no group"),
    ],
    ids=range(6),
)
def test_bad_files(site, content, message):
    site.config.write_bytes(content)
    assert message in site.run("scan", status=2).stderr


def test_a_configuration_saved_on_windows(site):
    site.write("a.json")
    site.config.write_bytes(b'\xef\xbb\xbf[sources.logs]\r\npath = "logs"\r\n')
    assert site.names("logs") == ["a.json"]


def test_variables_come_from_defines_then_the_table_then_the_environment(site):
    for name in "abc":
        site.write(f"{name}.json")
    site.env["NAME"] = "c"
    site.configure('file_pattern = "^${NAME}"\n[sources.unused]\npath = "${UNDEFINED}"')
    assert site.query("logs") == [str(site.root / "c.json")]
    site.configure('file_pattern = "^${NAME}"', top='[variables]\nNAME = "b"')
    assert site.query("logs") == [str(site.root / "b.json")]
    assert site.query("logs", "--define", "NAME=a") == [str(site.root / "a.json")]


def test_an_xdmod_file_with_window_variables_and_paths(site):
    site.write("old.json", mtime="2018-01-01")
    site.write("new.json", mtime="2019-01-01")
    endpoint = {"type": "directoryscanner", "name": "x", "path": "logs", "#": "a comment"}
    endpoint |= {
        "last_modified_start": "${LAST_MODIFIED_START_DATE}",
        "last_modified_end": "${LAST_MODIFIED_END_DATE}",
    }
    etl = site.folder / "etc/etl.json"
    etl.parent.mkdir()
    etl.write_text(
        json.dumps(
            {"paths": {"data_dir": ".."}, "module": "m", "step": [{"endpoints": {"source": endpoint}}]}
        )
    )
    assert len(site.query("x", "--config", etl)) == 2
    assert site.query(etl, "--start", "2018-06-01") == [str(site.root / "new.json")]


def test_a_file_with_one_source_and_flags_that_override_it(site):
    site.write("a.json")
    site.write("sub/b.json")
    (site.folder / "one.toml").write_text(
        'path = "logs"\nrecursion_depth = 0\nlast_modified_start = 2001-01-01'
    )
    assert len(site.query("one.toml")) == 1
    assert len(site.query("one.toml", "--recursion-depth", "-1")) == 2


def test_an_unknown_source_suggests_the_nearest(site):
    site.configure()
    assert "did you mean 'logs'" in site.run("query", "lgos", status=2).stderr


def test_state_is_private_whatever_the_umask(site):
    site.write("a.json", "{}")
    site.run("ingest", site.root, umask=0)
    assert [
        path for path in (site.state, *site.state.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077
    ] == []


@pytest.mark.parametrize("part", ["index", "ledger"])
def test_a_newer_format_is_refused_by_name(site, part):
    site.run("ingest", site.root)
    (database,) = (site.state / part).glob("*.db")
    site.sql("pragma user_version = 99", database)
    assert f"{database} has format 99" in site.run("ingest", site.root, status=1).stderr
