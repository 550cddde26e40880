"""Read the period that a date in a name stands for. The answer never depends on today's date."""

import re
import warnings
from datetime import datetime, timedelta, tzinfo

from dirscand.dating.window import Window
from dirscand.dating.zones import zone_named

_YEAR_FIRST = re.compile(
    r"""(\d{4}) (?:[-_./ ]? (\d\d|(?<=\D)\d(?!\d)) (?:[-_./ ]? (\d\d|(?<=\D)\d(?!\d))
        (?:[-_./ T]? (\d\d|(?<=\D)\d(?!\d)) (?:[-_./:h]? (\d\d) (?:[-_.:]? (\d\d) (?:[.,]\d+)? )?
        [ ]?(Z|UTC|GMT|[+-]\d\d:?\d\d|\+\d\d)? )? )? )? )? (Z)?""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"\d\d?([-_./ ])\d\d?\1\d\d(\d\d)?(\D.*)?|[0-3]\d[0-3]\d(19|20)\d\d")
_DAY_AND_MONTH = re.compile(r"(?<![\d:])\d\d?([-_./])\d\d?\1\d{4}(?!\d)")
_LOOSE_OFFSET = re.compile(
    r"(?:(?<=:\d\d) ?|(?<=[\d ])(?:UTC|GMT))([+-])(\d\d?)(?::?(\d\d))?(?: \(.*\))?$", re.IGNORECASE
)
_PARTITION_KEY = re.compile(r"[A-Za-z_]+=")
_FORMAT_PRECISION = ("Yy", "mbB", "djFD", "HI", "MR", "STXcs")


class NotADate(ValueError):
    """Its text completes the sentence "this match ..."; warnings are grouped by it."""


def read_period(text: str, zone: tzinfo, strptime_format: str | None = None) -> Window:
    """The period that `text` names: a whole month for "2012-01", one second for a full time."""
    return period_from(*read_date(text, zone, strptime_format))


def read_date(text: str, zone: tzinfo, strptime_format: str | None = None) -> tuple[datetime, int]:
    """The first instant that `text` names, and how many of its fields (year to second) are given."""
    if strptime_format:
        return _formatted(text, zone, strptime_format)
    text = (_PARTITION_KEY.sub("", text) if "=" in text else text).strip("-_./ ")
    # An offset of whole hours, or after a zone's name, in the one form that cannot be taken for seconds.
    if ":" in text and (offset := _LOOSE_OFFSET.search(text)):
        text = f"{text[: offset.start()].rstrip()} {offset[1]}{offset[2]:0>2}{offset[3] or '00'}"
    if len(text) in (10, 13) and text.isascii() and text.isdigit():
        return _hour_or_epoch(text, zone)
    if (match := _YEAR_FIRST.fullmatch(text)) and "1900" <= match[1] <= "2999":
        *fields, named, zulu = match.groups()
        try:
            zone = zone_named(named or zulu) if named or zulu else zone
        except ValueError:
            raise NotADate("has an impossible UTC offset") from None
        return date_from_fields(list(map(int, filter(None, fields))), zone)
    if _YEAR_LAST.fullmatch(text) or _DAY_AND_MONTH.search(text):
        if max(map(int, re.findall(r"\d\d?", (_DAY_AND_MONTH.search(text) or [text])[0])[:2])) > 12:
            raise NotADate("does not start with its year, as 2016-12-31 does")
        raise NotADate("is ambiguous: day and month could be either way round")
    return _spelled_out(text, zone)


def date_from_fields(fields: list[int], zone: tzinfo) -> tuple[datetime, int]:
    year, month, day, hour, minute, second = fields + [1, 1, 0, 0, 0][len(fields) - 1 :]
    try:
        return datetime(year, month, day, hour, minute, second, 0, zone), len(fields)
    except ValueError:
        raise NotADate("is not a date on the calendar") from None


def period_from(first: datetime, precision: int) -> Window:
    start = int(first.timestamp())
    if precision == 6:
        return Window(start, start)
    from dateutil.relativedelta import relativedelta

    steps = (relativedelta(years=1), relativedelta(months=1), timedelta(1), timedelta(hours=1))
    try:
        following = first + (*steps, timedelta(minutes=1))[precision - 1]
    except (ValueError, OverflowError):
        raise NotADate("is not a date on the calendar") from None
    return Window(start, max(start, int(following.timestamp()) - 1))


def _hour_or_epoch(digits: str, zone: tzinfo) -> tuple[datetime, int]:
    if len(digits) == 10 and "1970" <= digits[:4] <= "2099":
        try:
            return date_from_fields([int(digits[:4]), *(int(digits[n : n + 2]) for n in (4, 6, 8))], zone)
        except NotADate:
            pass
    return datetime.fromtimestamp(int(digits[:10]), zone), 6


def _formatted(text: str, zone: tzinfo, strptime_format: str) -> tuple[datetime, int]:
    try:
        first = datetime.strptime(text, strptime_format)
    except (ValueError, re.error):
        raise NotADate("does not fit last_modified_format") from None
    used = set(re.findall("%(.)", strptime_format))
    precision = max((n for n, codes in enumerate(_FORMAT_PRECISION, 1) if used & set(codes)), default=1)
    return first.replace(tzinfo=first.tzinfo or zone), precision


def _spelled_out(text: str, zone: tzinfo) -> tuple[datetime, int]:
    """Dates with words in them, such as "01-Oct-2018" or "2018-10-01 3pm Europe/Paris"."""
    from dateutil import parser

    if re.search(r"(?i)[a-z][+-]\d+(:\d\d)?$", text) and ":" in text:  # dateutil turns the sign of "EST+2"
        raise NotADate("has a zone that is ambiguous")
    if len(text) > 100 or not re.search(r"(19|2\d)\d\d", text) or not re.search("[A-Za-z]", text):
        raise NotADate("is not a date")
    try:
        if named := re.fullmatch(r"(.*) ([A-Za-z]+/[\w/+-]+)", text):
            text, zone = named[1], zone_named(named[2])
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # dateutil only warns when it drops an unknown zone
            # A field that comes out the same under two defaults was given in the text.
            first, other = (
                parser.parse(text.replace("_", " "), default=default, tzinfos=_named_offset)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3, 3, 3, 3))
            )
    except (ValueError, OverflowError, Warning):
        raise NotADate("is not a date") from None
    given = [a == b for a, b in zip(first.timetuple()[:6], other.timetuple()[:6])]
    precision = given.count(True)
    if not all(given[: max(precision, 2)]):
        raise NotADate("is not a whole date")
    return first.replace(tzinfo=first.tzinfo or zone), precision


def _named_offset(name: str | None, offset: int | None) -> tzinfo | None:
    """Keeps dateutil from reading zone abbreviations through the caller's TZ."""
    from dateutil import tz

    if offset is not None:
        return tz.tzoffset(None, offset)
    return zone_named(name) if name else None
