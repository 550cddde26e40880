"""Time expressions such as "2018-10-01 - 1 day", and durations such as "6h"."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from dirscand.dating.names import NotADate, read_date
from dirscand.dating.window import DAY, to_datetime

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY, "fortnight": 14 * DAY}
_MONTHS = {"month": 1, "year": 12}
_SHORT = {"s": "second", "sec": "second", "m": "minute", "min": "minute", "h": "hour", "hr": "hour"}
_SHORT |= {"d": "day", "w": "week", "y": "year"}
_UNIT = "(" + "|".join([*_SECONDS, *_MONTHS, *_SHORT]) + ")s?"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DIRECTIONS = {"last": -1, "previous": -1, "this": 0, "next": 1}
_DIRECTION = "(" + "|".join(_DIRECTIONS) + ")"
_DAYS = {"today": 0, "midnight": 0, "yesterday": -1, "tomorrow": 1}
_TRAILING_SHIFT = re.compile(
    rf"(?:(?:(?:^|\s)([+-]?)|(\+)|(?<=[a-z])(-))\s*(\d+)\s*{_UNIT}|\b{_DIRECTION} {_UNIT})( ago)?$", re.I
)


def resolve_time(expression: str, zone: tzinfo, now: float) -> int:
    """Seconds since the epoch. Raises ValueError, with a message for the user."""
    try:
        if len(expression) > 200:
            raise NotADate("is too long to be a time")
        return int(_evaluate(" ".join(expression.split()), to_datetime(int(now), zone)).timestamp())
    except (ValueError, OverflowError) as error:
        cause = error if isinstance(error, NotADate) else "is out of range"
        raise ValueError(f"{expression!r} {cause}; write e.g. 2018-10-01 or 'now - 1 week'") from None


def _evaluate(text: str, now: datetime) -> datetime:
    if edge := re.fullmatch(r"(first|last) day of (.+)", text, re.I):
        from dateutil.relativedelta import relativedelta

        day = 1 if edge[1].lower() == "first" else 31
        return _midnight(_evaluate(edge[2], now)) + relativedelta(day=day)
    shifts: list[tuple[int, str]] = []
    ago = False
    while shift := _TRAILING_SHIFT.search(text):
        sign, _, minus, number, unit, direction, named_unit, said_ago = shift.groups()
        if unit == "M":
            raise NotADate("is ambiguous: M may be minutes or months")
        ago = ago or bool(said_ago)  # it turns all shifts before it: "1 day 2 hours ago"
        amount = _DIRECTIONS[direction.lower()] if direction else int((minus or sign or "") + number)
        shifts.append((-amount if ago else amount, (unit or named_unit).lower()))
        text = text[: shift.start()].strip()
    moment = _anchor(text, now) if text or not shifts else now
    for amount, unit in reversed(shifts):
        moment = _shifted(moment, amount, _SHORT.get(unit, unit))
    return moment


def _anchor(text: str, now: datetime) -> datetime:
    assert now.tzinfo
    word = text.lower()
    if word == "now":
        return now
    if re.fullmatch(r"@-?\d+(\.\d*)?", word):
        return to_datetime(int(float(word[1:])), now.tzinfo)
    if timed := re.fullmatch(r"([a-z ]+) (\d\d?):(\d\d)(?::(\d\d))?", word):
        hour, minute, second = (int(field or 0) for field in timed.groups()[1:])
        return _anchor(timed[1], now).replace(hour=hour, minute=minute, second=second)
    if word in _DAYS:
        return _midnight(now) + timedelta(_DAYS[word])
    if weekday := re.fullmatch(rf"(?:{_DIRECTION} )?({'|'.join(_WEEKDAYS)})", word):
        ahead = (_WEEKDAYS.index(weekday[2]) - now.weekday()) % 7
        return _midnight(now) + timedelta((ahead - 7, ahead, ahead or 7)[_DIRECTIONS.get(weekday[1], 0) + 1])
    if word.startswith("-"):
        raise NotADate("is not a date")
    return read_date(text, now.tzinfo)[0]


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)


def _shifted(moment: datetime, amount: int, unit: str) -> datetime:
    from dateutil.relativedelta import relativedelta

    if unit in _MONTHS:
        return moment + relativedelta(months=amount * _MONTHS[unit])
    step = timedelta(seconds=amount * _SECONDS[unit])
    # Days follow the wall clock across a change of UTC offset; hours are elapsed time.
    if _SECONDS[unit] >= DAY:
        return moment + step
    return (moment.astimezone(UTC) + step).astimezone(moment.tzinfo)


def parse_duration(text: str) -> float:
    """Seconds in "90", "250ms", "6h" or "30 days"."""
    match = re.fullmatch(rf"(\d{{1,12}}(?:\.\d+)?)\s*(?:(ms)|{_UNIT})?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a duration such as 30s, 6h or '7 days'")
    unit = _SHORT.get(match[3], match[3] or "second")
    seconds = _SECONDS | {"month": 30 * DAY, "year": 365 * DAY}
    return float(match[1]) * (0.001 if match[2] else seconds[unit])
