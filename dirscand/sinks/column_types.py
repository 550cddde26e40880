"""Convert values to the types of a table that the user has made. Nothing is rounded or cut."""

import re
from datetime import UTC, datetime, time, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple

from dirscand.records import declared, spellings
from dirscand.records.column import JSON, Column, text_of

_CATEGORIES = {
    "boolean": r"bool",
    "integer": r"(tiny|small|medium|big|unsigned big )?int(eger|\d)?\b|year",
    "decimal": r"numeric|decimal",
    "number": r"float|double|real",
    "instant": r"timestamp.* with time zone|timestamptz",
    "timestamp": r"datetime|timestamp",
    "date": r"date",
    "json": r"json",
    "text": r".*(char|text|clob)|enum",
}
_FITS_AS_IT_IS = {"integer": ("int", "long"), "number": ("float",), "text": ("string",), "boolean": ("bool",)}


class ColumnType(NamedTuple):
    name: str
    declaration: str  # such as "numeric(30,10)"
    default: str | None = None  # the SQL that gives it, if there is one other than null
    is_generated: bool = False
    is_serial: bool = False
    ignores_case: bool = False
    is_lax: bool = False  # SQLite would store a long decimal as a float

    @property
    def category(self) -> str:
        own = "" if self.declaration.endswith("]") else self.declaration.lower()
        return next((name for name, pattern in _CATEGORIES.items() if re.match(pattern, own)), "any")

    @property
    def size(self) -> list[int]:
        found = re.search(r"\(([\d, ]+)\)", self.declaration)
        return list(map(int, found[1].split(","))) if found else []


class _Misfit(NamedTuple):
    words: str


class Conversion:
    def __init__(self, to: ColumnType, mark: str, zone: tzinfo | None) -> None:
        self._to, self._category, self._size, self._mark, self._zone = to, to.category, to.size, mark, zone

    def apply(self, column: Column, field: str) -> tuple[Column, dict[int, str]]:
        """Also returns why rows are refused."""
        if self._category == "any" or column.kind in ("null", *_FITS_AS_IT_IS.get(self._category, ())):
            return column, {}
        values, spread = column.distinct()
        results = list(map(self._converted, values))
        if _Misfit not in map(type, results):
            return spread(column.field, results), {}
        whose = f"column {self._to.name} ({self._to.declaration})" + f", from {field}," * (
            field != self._to.name
        )
        reasons = [f"{whose} {own.words}" if type(own) is _Misfit else None for own in results]
        refused = {row: why for row, why in enumerate(spread("", reasons).filled()) if why}
        return spread(column.field, [None if type(own) is _Misfit else own for own in results]), refused

    def _converted(self, value: Any) -> Any:
        if self._category != "text" and type(value) is str and not value.strip():
            return None
        try:
            return getattr(self, f"_{self._category}")(value)
        except ValueError:
            # Reasons are stored, and any other text could be a secret. `rejects` shows it from the file.
            text = value if type(value) is str else text_of(value)
            is_figure = re.fullmatch(r"[-+]?\d[\d.,:TZ +-]{0,39}", text) and not re.fullmatch(
                r"[\d -]{12,}", text
            )
            return _Misfit(f"cannot hold {text if is_figure else 'the value'} as it is")

    def _boolean(self, value: Any) -> bool:
        return spellings.truth({"t": "1", "f": "0", "y": "1", "n": "0"}.get(str(value).lower(), value))

    def _integer(self, value: Any) -> int:
        if str(value).lower() in spellings.TRUTHS:
            return int(spellings.truth(value))
        found = declared.integer(value, self._mark)
        if self._to.is_lax and not -(2**63) <= found < 2**63:
            raise ValueError
        return found

    def _number(self, value: Any) -> float:
        return declared.number(value, self._mark)

    def _decimal(self, value: Any) -> str:
        precision, scale, *_ = *self._size, 0, 0
        exact = (
            declared.decimal(value, precision, scale, self._mark)
            if precision
            else spellings.exact_number(value, self._mark)
        )
        if (
            self._to.is_lax
            and Decimal(f"{float(exact):.15g}") != exact
            and not (exact == int(exact) and abs(exact) < 2**63)
        ):
            raise ValueError
        return f"{exact:f}"

    def _moment(self, value: Any) -> datetime:
        moment, digits = spellings.any_time(value, None), self._size[0] if self._size else 6
        is_cut = type(value) is str and re.search(r"[.,]\d{6}0*[1-9]", value)
        if is_cut or moment.microsecond % 10 ** (6 - min(digits, 6)):
            raise ValueError
        return moment

    def _timestamp(self, value: Any) -> str:
        """A time with a zone is stored as it is in UTC."""
        return str(self._moment(value).replace(tzinfo=None))

    def _instant(self, value: Any) -> str:
        moment = self._moment(value)
        return str(spellings.in_zone(moment, self._zone or UTC) if self._zone else moment)

    def _date(self, value: Any) -> str:
        if (moment := self._moment(value)).time() != time():
            raise ValueError
        return str(moment.date())

    def _json(self, value: Any) -> str:
        is_json_already = type(value) is str and value.lstrip().startswith(("{", "["))
        return value if is_json_already else JSON.encode(value).decode()

    def _text(self, value: Any) -> str:
        return value if type(value) is str else text_of(value)
