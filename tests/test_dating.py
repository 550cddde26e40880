from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dirscand.dating.expressions import parse_duration, resolve_time
from dirscand.dating.names import NotADate, read_period
from dirscand.dating.patterns import Pattern
from dirscand.dating.zones import zone_named
from tests.support import epoch

NOW = epoch("2019-03-31T12:30:00")  # a Sunday


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now", "2019-03-31T12:30:00"),
        ("Today", "2019-03-31"),
        ("yesterday", "2019-03-30"),
        ("yesterday 14:05", "2019-03-30T14:05:00"),
        ("now - 1 week", "2019-03-24T12:30:00"),
        ("now-2h", "2019-03-31T10:30:00"),
        ("-5 days", "2019-03-26T12:30:00"),
        ("3 hours ago", "2019-03-31T09:30:00"),
        ("1 day 2 hours ago", "2019-03-30T10:30:00"),
        ("last monday", "2019-03-25"),
        ("last sunday", "2019-03-24"),
        ("first day of last month", "2019-02-01"),
        ("last day of last month", "2019-02-28"),
        ("2018-10-01 - 1 day", "2018-09-30"),
        ("2018-10-01 -1 day +2 hours", "2018-09-30T02:00:00"),
        ("2018-10-01", "2018-10-01"),
        ("2018-10", "2018-10-01"),
        ("2018/10/1 7:05", "2018-10-01T07:05:00"),
        ("2018-10-01T12:00:00+02:00", "2018-10-01T10:00:00"),
        ("2018-10-01T12:00:00.5Z", "2018-10-01T12:00:00"),
        ("2018-10-01 12:00 -0500", "2018-10-01T17:00:00"),
        ("2018-10-01 12:00 Europe/Paris", "2018-10-01T10:00:00"),
        ("2018-10-01 10:00 UTC+2", "2018-10-01T08:00:00"),
        ("Mon Oct 01 2018 10:00:00 GMT+0200", "2018-10-01T08:00:00"),
        ("2018-10-01T10:00-05", "2018-10-01T15:00:00"),
        ("2018-10-01 10:00:00-05", "2018-10-01T15:00:00"),
        ("1 Oct 2018", "2018-10-01"),
        ("October 1, 2018 3pm", "2018-10-01T15:00:00"),
        ("Mon, 01 Oct 2018 12:00:00 GMT", "2018-10-01T12:00:00"),
        ("@86400", "1970-01-02"),
    ],
)
def test_time_expressions(text, expected):
    assert resolve_time(text, UTC, NOW) == epoch(expected)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "soon",
        "Mon 01/02/2012",
        "now - 1M",
        "01-02-2012",
        "2018-02-30",
        "2018-10-01 12:00 XYZT",
        "+99999999999 years",
        "Oct 1",
        "-5",
    ],
)
def test_unreadable_expressions_are_refused(text):
    with pytest.raises(ValueError, match="write e"):
        resolve_time(text, UTC, NOW)


def test_days_follow_the_wall_clock_and_hours_do_not():
    paris = zone_named("Europe/Paris")  # its clocks went forward on NOW's morning
    assert NOW - resolve_time("-1 day", paris, NOW) == 23 * 3600
    assert NOW - resolve_time("-24 hours", paris, NOW) == 24 * 3600


@pytest.mark.parametrize(
    ("text", "first", "following"),
    [
        *[(text, "2012-01-01", "2012-02-01") for text in ("2012-01", "201201", "2012/01", "Jan-2012")],
        *[
            (text, "2018-10-01", "2018-10-02")
            for text in ("20181001", "2018_10_01", "_2018-10-01.", "01Oct2018")
        ],
        ("year=2018/month=10/day=01", "2018-10-01", "2018-10-02"),
        ("20180103.10.30", "2018-01-03T10:30:00", "2018-01-03T10:31:00"),
        ("2018-04-17T00.00.00", "2018-04-17", "2018-04-17T00:00:01"),
        ("2018-10-01-13", "2018-10-01T13:00:00", "2018-10-01T14:00:00"),
        ("2018100113", "2018-10-01T13:00:00", "2018-10-01T14:00:00"),
        ("1538352000", "2018-10-01", "2018-10-01T00:00:01"),
        ("2018", "2018-01-01", "2019-01-01"),
    ],
)
def test_dates_in_names(text, first, following):
    assert read_period(text, UTC) == (epoch(first), epoch(following) - 1)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("01-02-2012", "ambiguous"),
        ("01022012", "ambiguous"),
        ("2018-02-30", "calendar"),
        ("180101", "not a date"),
    ],
)
def test_names_are_never_guessed_at(text, why):
    with pytest.raises(NotADate, match=why):
        read_period(text, UTC)


def test_a_format_settles_an_ambiguous_date():
    assert read_period("01-02-2012", UTC, "%d-%m-%Y") == (epoch("2012-02-01"), epoch("2012-02-02") - 1)


@given(
    st.datetimes(datetime(1971, 1, 1), datetime(2099, 1, 1)),
    st.sampled_from(
        ["%Y%m%d%H%M%S", "%Y-%m-%dT%H.%M.%S", "%Y_%m_%d_%H_%M_%S", "%Y%m%d-%H%M%S", "%Y/%m/%d %H:%M:%S"]
    ),
)
def test_any_written_time_reads_back(moment, style):
    assert read_period(moment.strftime(style), UTC).start == int(moment.replace(tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("pattern", "subject", "found"),
    [
        (r"/\.JSON$/i", b"a.json", True),
        (r"/\.JSON$/", b"a.json", False),
        (r"#^/logs/\d+$#", b"/logs/12", True),
        (r"\.json$", b"\xff.json", True),
        (r"/a\Kb++(?<x>c)\g{x}/", b"abbcc", True),
        (r"/logs/2018/x", b"/logs/2018/x", True),
        ("/^é.$/u", "éé".encode(), True),
    ],
)
def test_patterns_are_pcre(pattern, subject, found):
    assert bool(Pattern(pattern).search(subject)) == found


def test_a_runaway_pattern_is_an_error_and_no_hang():
    with pytest.raises(ValueError, match="limit"):
        Pattern(r"^(a+)+$").search(b"a" * 100 + b"!")


def test_durations():
    assert list(map(parse_duration, ["90", "250ms", "6h", "30 days", "1.5 min"])) == [
        90,
        0.25,
        21600,
        2592000,
        90,
    ]
