"""Application, system, container and web logs."""

import json
import logging
import resource

import pytest

from tests.support import epoch

pytestmark = pytest.mark.usefixtures("either_way")
TRACES = {"type": "textfile", "record_start": r"^\d{4}-"}
REQUEST = '192.0.2.1 - - [03/Oct/2026:21:59:42 +0200] "GET /a HTTP/1.1" 200 150'
COMBINED = REQUEST + ' "-" "curl/8.5.0"'


def test_regex(read):
    regex = r"^(?P<level>\w+)(?: \[(?P<user>\w+)\])?: (?P<text>.*)"
    records, problems = read("a.log", "INFO [Müller]: hi\n\n???\nWARN: \n", type="textfile", regex=regex)
    assert records == [
        {"level": "INFO", "user": "Müller", "text": "hi"},
        {"level": "WARN", "user": None, "text": ""},
    ]
    assert "line 3: rejected: does not match regex" in problems


@pytest.mark.parametrize("regex", [r"(?P<a>(a+)+)$", r"(?P<a>.*) (?P<b>.*) (?P<c>.*)x", r"(?P<a>(a+)+)(?=b)"])
def test_no_line_makes_a_regex_take_long(site, regex):
    site.write("a.log", "a" * 100_000 + " a" * 100_000 + "!\n")
    handler = json.dumps({"type": "textfile", "regex": regex})
    cpu = lambda: resource.setrlimit(resource.RLIMIT_CPU, (30, 30))  # noqa: E731
    assert (
        "line 1: rejected"
        in site.run("read", site.root, "--handler", handler, status=3, preexec_fn=cpu).stderr
    )


def test_pythons_logging_with_tracebacks(site):
    logger, to_file = logging.Logger("app"), logging.FileHandler(site.root / "app.log")
    to_file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(to_file)
    logger.warning("one")
    try:
        try:
            json.loads("{")
        except ValueError as error:
            raise KeyError("two") from error
    except KeyError:
        logger.exception("failed")
    to_file.close()
    handler = TRACES | {"regex": r"(?P<time>\S+ \S+) (?P<level>\w+) (?P<message>.*)", "types": "auto"}
    first, second = site.scanner(handler=handler)
    assert (first["message"], first["time"].year > 2000, second["level"]) == ("one", True, "ERROR")
    assert second["message"].startswith("failed\nTraceback") and second["message"].endswith("KeyError: 'two'")
    assert "\n\nThe above exception" in second["message"]


def test_a_record_that_may_still_grow_is_held_and_arrives_once(site):
    def taken():
        with site.scanner(handler=TRACES, start="auto", settle=5) as scanner:
            return [record["line"] for record in scanner]

    with open(site.root / "a.log", "w", buffering=1) as writer:
        writer.write("2026-a\n2026-b\n  at one\n")
        assert taken() == ["2026-a"]
        site.clock.ahead += 10
        assert taken() == []
        writer.write("  at two\n2026-c\n")
    assert taken() == ["2026-b\n  at one\n  at two", "2026-c"]
    site.append("a.log", "2026-d\n")
    assert (taken(), taken()) == (["2026-d"], [])


def test_a_record_start_that_matches_nothing(read):
    records, problems = read("a.log", "x\n" * 20_000 + "2026-a\n", **TRACES)
    assert (records, "record_start matches none" in problems) == ([{"line": "2026-a"}], True)


def test_syslog(site):
    site.write(
        "syslog",
        "Dec 31 23:59:59 web1 sshd[12]: Accepted: ann\n"
        "2027-01-01T01:00:00.123456+01:00 web1 kernel: [0.1] up\n"
        "<34>Jan  1 00:00:01 web1 su: failed\n"
        '<165>1 2027-01-01T00:00:02Z web1 app 7 ID47 [a@1 b="c\\]"] \ufeffsaid\n'
        "Jan  1 00:00:03 web1 last message repeated 2 times\n"
        "junk\n",
        mtime="2027-01-02",
    )
    with site.scanner(handler="syslog", timezone="UTC") as scanner:
        records = list(scanner)
        assert "line 6: rejected: not syslog" in scanner.problems[0]
    assert [record["stamp"] - epoch("2027-01-01") for record in records] == [-1, 0, 1, 2, 3]
    assert [(r["host"], r["app"], r["pid"], r["message"], r.get("severity")) for r in records] == [
        ("web1", "sshd", "12", "Accepted: ann", None),
        ("web1", "kernel", None, "[0.1] up", None),
        ("web1", "su", None, "failed", "crit"),
        ("web1", "app", "7", "said", "notice"),
        ("web1", None, None, "last message repeated 2 times", None),
    ]
    assert (records[3]["facility"], records[3]["structured_data"]) == ("local4", '[a@1 b="c\\]"]')


def test_logfmt(read):
    content = 'at=info msg="a \\"b\\"\\n" url=/x?a=1 empty= flag at=twice\nplain text\nmsg="open\n'
    records, problems = read("a.log", content, type="logfmt")
    assert records == [
        {"at": "info", "msg": 'a "b"\n', "url": "/x?a=1", "empty": "", "flag": True, "at_2": "twice"}
    ]
    assert "line 2: rejected" in problems and "line 3: rejected" in problems


def test_cri_joins_split_lines_once(site):
    def taken(more):
        site.append("0.log", b"".join(b"2026-10-03T12:00:00.123456789Z %s\n" % line for line in more))
        with site.scanner(handler="cri", start="auto", settle=5) as scanner:
            return [(record["stream"], record["message"]) for record in scanner]

    with open(site.root / "0.log", "a"):
        assert taken([b"stdout F", b"stdout P a \xc3", b"stderr F other"]) == [("stdout", "")]
        assert taken([b"stdout P \xa9", b"stdout F  b"]) == [("stdout", "a é b"), ("stderr", "other")]


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        (REQUEST, {"responseBytes": "150"}),
        (COMBINED + ' "198.51.100.7, 10.0.0.1"', {"HeaderXForwardedFor": "198.51.100.7, 10.0.0.1"}),
        ("a.org:443 " + COMBINED, {"serverName": "a.org", "port": "443", "sentBytes": "150", "user": "-"}),
        ("a.org " + REQUEST, {"serverName": "a.org", "host": "192.0.2.1"}),
        ("a.org:80 ::1" + COMBINED[9:].replace("- -", "- ann lee"), {"host": "::1", "user": "ann lee"}),
        (COMBINED + " 80 400", {"receivedBytes": "80", "sentBytes": "400"}),
        (COMBINED.replace("curl", '\\"a\\x22'), {"HeaderUserAgent": '"a"/8.5.0'}),
        (COMBINED.replace("GET /a HTTP/1.1", "\\x16\\x03"), {"requestMethod": None, "status": "200"}),
        ("http://a.org/ -> /b c", {"HeaderReferer": "http://a.org/", "URL": "/b c"}),
        ("curl/8.5.0", {"ua_family": "curl"}),
    ],
)
def test_stock_formats(read, line, fields):
    (record,), problems = read("access.log", line + "\n", type="webserverlog")
    assert ({key: record[key] for key in fields}, problems) == (fields, "")


@pytest.mark.parametrize(
    ("log_format", "line", "fields"),
    [
        (r'LogFormat "%h %l %u %t \"%r\" %>s %O" common', REQUEST, {"sentBytes": "150"}),
        (r'"%h %l %u %t \"%r\" %>s %O"', REQUEST, {"URL": "/a"}),
        (r"%h\t%{sec}t", "a\t1791057582", {"host": "a"}),
        (
            "log_format timed '$remote_addr - $remote_user [$time_local] \"$request\" '\n"
            '    \'$status $body_bytes_sent "$http_referer" "$http_user_agent"\'\n'
            "    ' rt=$request_time $upstream_addr';",
            COMBINED + " rt=0.003 10.0.0.2:80",
            {"requestTime": "0.003", "upstream_addr": "10.0.0.2:80", "ua_family": "curl"},
        ),
        ("$time_iso8601|${status}|100%", "2026-10-03T21:59:42+02:00|200|100%", {"status": "200"}),
    ],
)
def test_a_format_as_it_is_pasted(read, log_format, line, fields):
    (record,), problems = read("access.log", line + "\n", type="webserverlog", log_format=log_format)
    assert ({key: record[key] for key in fields}, record["stamp"], problems) == (fields, 1791057582, "")
