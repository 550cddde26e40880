"""Directory layouts such as "*/%Y/%m/%d", which date a directory level by level."""

import re
from calendar import isleap
from collections.abc import Sequence
from datetime import timedelta, tzinfo

from dirscand.dating.names import NotADate, date_from_fields, period_from
from dirscand.dating.window import ANY_TIME, Window

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CODES = {"Y": r"\d{4}", "y": r"\d\d", "j": r"\d{3}", "b": f"(?i:{'|'.join(_MONTHS)})"}
_CODES |= dict.fromkeys("mdHMS", r"\d\d|(?<!\d)\d(?!\d)")
_WILDCARDS = {"*": ".*?", "?": ".", "%%": "%"}


class Layout:
    def __init__(self, template: str) -> None:
        self.levels = [_level(part) for part in template.strip("/").split("/")]
        if not any(code in "Yy" for _, codes in self.levels for code in codes):
            raise ValueError(f"{template!r} has no year (%Y)")

    def period(self, parts: Sequence[str], zone: tzinfo) -> Window | None:
        """What these levels below the root say of the date, or None if they do not fit."""
        found: dict[str, int] = {}
        for (regex, codes), part in zip(self.levels, parts):
            if not (match := regex.fullmatch(part)):
                return None
            for code, text in zip(codes, match.groups()):
                value = _MONTHS.index(text.lower()) + 1 if code == "b" else int(text)
                if code == "y":
                    value += 2000 if value < 69 else 1900
                found[{"b": "m", "y": "Y"}.get(code, code)] = value
        if "j" in found and "Y" in found:
            if not 1 <= found["j"] <= 365 + isleap(found["Y"]):
                raise NotADate("is not a date on the calendar")
            day = date_from_fields([found["Y"]], zone)[0] + timedelta(found["j"] - 1)
            found |= {"m": day.month, "d": day.day}
        fields = []
        for code in "YmdHMS":
            if code not in found:
                break
            fields.append(found[code])
        return period_from(*date_from_fields(fields, zone)) if fields else ANY_TIME


def _level(template: str) -> tuple[re.Pattern[str], list[str]]:
    regex, codes = "", []
    for token in re.findall("%.?|.", template):
        if token in _WILDCARDS:
            regex += _WILDCARDS[token]
        elif token[0] != "%":
            regex += re.escape(token)
        elif token[1:] in _CODES:
            regex += f"({_CODES[token[1]]})"
            codes.append(token[1])
        else:
            raise ValueError(f"{token!r} is not one of {', '.join('%' + code for code in _CODES)}")
    return re.compile(regex, re.S | re.ASCII), codes
