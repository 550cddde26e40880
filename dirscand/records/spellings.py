"""How numbers, truth values and times are written as text. Each reader here raises ValueError for others."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from typing import Any

from dirscand.records.kinds import LongFloat


def _number_pattern(mark: str, groupers: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<by>[{groupers} \xa0\u202f'\u2019])[0-9]{{3}}(?:(?P=by)[0-9]{{3}})*"
    if groupers == ",":
        grouped += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # as in India
    return re.compile(
        rf"\s*(?P<sign>[-+\u2212]?)(?P<whole>{grouped}|[0-9]{{0,4000}})"
        rf"(?:[{mark}](?P<fraction>[0-9]{{0,4000}}))?(?P<exponent>[eE][+-]?[0-9]{{1,4}})?\s*"
    )


# By decimal mark. With none given, digits are not grouped, as 1,234 could then mean two things.
_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", "."), "": _number_pattern(".", "")}
_NOT_DIGITS = re.compile(r"[^0-9]")
ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = re.compile(
    ISO_DATE
    + r"[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]{1,6}0{0,3})?)?( ?(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?))?"
)
_is_iso_date = re.compile(ISO_DATE).fullmatch
TRUTHS = {"true": True, "false": False}
_TRUTH_WORDS = TRUTHS | {"1": True, "0": False, "yes": True, "no": False}


def standard_number(text: str, mark: str) -> str:
    """ "1.234,50" as "1234.50"."""
    if not (found := _NUMBERS[mark].fullmatch(text)) or not (found["whole"] or found["fraction"]):
        raise ValueError
    whole = _NOT_DIGITS.sub("", found["whole"]) or "0"
    fraction = "." + found["fraction"] if found["fraction"] else ""
    return f"{'-' * (found['sign'] not in '+')}{whole}{fraction}{found['exponent'] or ''}"


def plain_number(text: str, mark: str) -> int | float:
    """Only what loses nothing as a number: "007", "+4930123", "1e5" and "1 234 567 8" may well be names."""
    standard, bare = standard_number(text, mark), text.strip()
    digits, _, exponent = standard.lstrip("-").lower().partition("e")
    whole, point, fraction = digits.partition(".")
    if (whole.startswith("0") and whole != "0") or not bare[-1].isdigit():
        raise ValueError
    if not (point or exponent):
        if bare.startswith("+") or standard == "-0" or not -(2**63) <= (integer := int(standard)) < 2**63:
            raise ValueError
        return integer
    is_name = not point and exponent[:1].isdigit()
    significant, number = (whole + fraction).strip("0"), float(standard)
    if is_name or len(significant) > 17 or math.isinf(number) or (significant and not number):
        raise ValueError
    return number


def exact_number(value: Any, mark: str) -> Decimal:
    if type(value) is str:
        return Decimal(standard_number(value, mark))
    if type(value) is LongFloat:
        return Decimal(value.text)
    if type(value) in (int, Decimal) or (type(value) is float and math.isfinite(value)):
        return Decimal(str(value))
    raise ValueError


def truth(value: Any) -> bool:
    if type(value) in (str, int, bool) and (word := str(value).strip().lower()) in _TRUTH_WORDS:
        return _TRUTH_WORDS[word]
    raise ValueError


def iso_kind(text: str) -> str | None:
    """By its shape alone."""
    if found := _ISO_TIME.fullmatch(text):
        return "instant" if found[1] else "timestamp"
    return "date" if _is_iso_date(text) else None


def iso_time(text: str) -> date | datetime:
    if not (kind := iso_kind(text)):
        raise ValueError
    return date.fromisoformat(text) if kind == "date" else _in_utc(datetime.fromisoformat(text))


def any_time(value: Any, written_as: str | None) -> datetime:
    """In UTC if it has a zone, and else with none. `written_as` is a strptime format."""
    if type(value) in (date, datetime):
        return _in_utc(value) if type(value) is datetime else datetime.combine(value, time())
    if written_as and written_as != "%s" and type(value) in (str, int):
        return _in_utc(datetime.strptime(str(value).strip(), written_as))
    if type(value) not in (str, int, float):
        raise ValueError
    text = str(value).strip()
    if written_as or re.fullmatch(r"[0-9]{9,10}(\.[0-9]*)?", text):
        try:
            return datetime.fromtimestamp(float(text), UTC)
        except (OverflowError, OSError):
            raise ValueError from None
    with suppress(ValueError):
        return _in_utc(datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text)))
    return _in_utc(_with_month_name(text))


def _with_month_name(text: str) -> datetime:
    """Such as "3 Feb 2025 15:29 GMT". 01/02/2025 is two dates, and is refused."""
    from dateutil import parser

    def known_zone(name: str | None, offset: int | None) -> Any:
        if name and offset is None:
            raise ValueError
        return offset

    has_month = re.search(r"(?i)(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", text)
    if len(text) > 100 or not (has_month and re.search(r"\b\d{4}\b", text)):
        raise ValueError
    text = re.sub(r"(\d{4}):(?=\d\d:)", r"\1 ", text)  # as web servers write it
    try:  # what the text leaves out would come from the default
        one, other = (parser.parse(text, default=datetime(n, n, n), tzinfos=known_zone) for n in (1, 3))
    except OverflowError:
        raise ValueError from None
    if one != other:
        raise ValueError
    return one


def in_zone(moment: datetime, zone: tzinfo) -> datetime:
    """A time with no zone is taken to be in `zone`."""
    return _in_utc(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment
    except OverflowError:
        raise ValueError from None
