"""Convert a column to the type that `types` asks for. A value that is not of it costs its record."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, tzinfo
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from functools import partial
from typing import Any

from dirscand.records import spellings
from dirscand.records.column import Column, text_of
from dirscand.records.kinds import EXACT_IN_FLOAT, decimal_size

# Each raises ValueError for a value that is not of its type.
Converter = Callable[[Any], Any]
_KINDS = {"integer": "int", "number": "float", "boolean": "bool"}


def integer(value: Any, mark: str = "") -> int:
    exact = spellings.exact_number(value, mark)
    if exact != exact.to_integral_value() or exact.adjusted() > 4000:
        raise ValueError
    return int(exact)


def number(value: Any, mark: str = "") -> float:
    if type(value) is float:
        return value
    exact = spellings.exact_number(value, mark)
    found = float(exact)
    is_rounded_integer = abs(found) >= EXACT_IN_FLOAT and exact.as_tuple().exponent == 0 and exact != found
    if math.isinf(found) or is_rounded_integer:
        raise ValueError
    return found


def string(value: Any) -> str:
    if type(value) in (dict, list):
        raise ValueError
    return value if type(value) is str else text_of(value)


def decimal(value: Any, precision: int, scale: int, mark: str = "") -> Decimal:
    try:
        context = Context(precision, traps=[Inexact, InvalidOperation])
        return context.plus(context.quantize(spellings.exact_number(value, mark), Decimal(1).scaleb(-scale)))
    except DecimalException:
        raise ValueError from None


def day(value: Any, written_as: str | None = None) -> date:
    moment = spellings.any_time(value, written_as)
    if moment.time() != time() and not written_as:
        raise ValueError
    return moment.date()


class Declared:
    def __init__(self, declaration: str, mark: str, zone: tzinfo, is_zone_given: bool) -> None:
        """`declaration` is such as "integer", "decimal(10,2)" or "date:%d.%m.%Y"."""
        self._name, _, written_as = declaration.partition(":")
        self._mark, self._zone, self._is_zone_given = mark, zone, is_zone_given
        self._has_format = bool(written_as)
        self.kind = _KINDS.get(self._name, self._name)
        converters: dict[str, Converter] = {
            "integer": partial(integer, mark=mark),
            "number": partial(number, mark=mark),
            "boolean": spellings.truth,
            "string": string,
            "date": partial(day, written_as=written_as),
            "timestamp": partial(spellings.any_time, written_as=written_as),
        }
        size = decimal_size(self._name)
        self._convert = (lambda value: decimal(value, *size, mark)) if size else converters[self._name]

    def apply(self, column: Column, known_kind: str | None) -> tuple[Column, dict[int, str]]:
        """Also returns why rows are refused. `known_kind` says whether a column's times have had a zone."""
        if column.kind == self.kind and self.kind != "timestamp":
            return column, {}
        is_zoned = self.kind == "timestamp" and (self._is_zone_given or known_kind == "instant")
        column, refused = self._natively(column, is_zoned) or self._by_value(column, is_zoned)
        if column.kind == "instant" and known_kind == "timestamp":
            values, spread = column.distinct()
            column = spread(column.field, [own.astimezone(self._zone).replace(tzinfo=None) for own in values])
        return column, refused

    def _natively(self, column: Column, is_zoned: bool) -> tuple[Column, dict[int, str]] | None:
        if not (column.is_native and column.kind == "string") or self._has_format:
            return None
        from dirscand.records.casting import cast

        kinds = ("instant", *["timestamp"] * (not is_zoned)) if self.kind == "timestamp" else (self.kind,)
        for found in filter(None, (cast(column, kind, self._mark) for kind in kinds)):
            results = {row: self._converted(text) for row, text in found.odd.items()}
            has_values = found.column.values.null_count < len(column.values)
            if has_values and all(type(result) is _Refusal for result in results.values()):
                return found.column, {row: own.reason(column.field) for row, own in results.items()}
        return None

    def _by_value(self, column: Column, is_zoned: bool) -> tuple[Column, dict[int, str]]:
        values, spread = column.distinct()
        results, refused = list(map(self._converted, values)), {}
        if _Refusal in map(type, results):
            reasons = [own.reason(column.field) if type(own) is _Refusal else None for own in results]
            refused = {row: why for row, why in enumerate(spread("", reasons).filled()) if why}
            results = [None if type(own) is _Refusal else own for own in results]
        if self.kind == "timestamp" and (is_zoned or any(own and own.tzinfo for own in results)):
            results = [own and spellings.in_zone(own, self._zone) for own in results]
        done = spread(column.field, results)
        if decimal_size(self.kind) or (done.kind == "null" and self.kind != "timestamp"):
            done = Column(done.field, self.kind, done.listed(), True, done.has_absent)
        return done, refused

    def _converted(self, value: Any) -> Any:
        if value == "" and self.kind != "string":
            return None
        try:
            return self._convert(value)
        except ValueError:
            return _Refusal(self._name, self._hint(value))

    def _hint(self, value: Any) -> str:
        if self.kind in ("date", "timestamp"):
            is_time = type(value) is datetime or self._has_format
            return "" if is_time else f'; give its format, such as "{self._name}:%d/%m/%Y"'
        if not self._mark and re.search(r"\d[, ']\d", str(value)):
            return '; write numbers as 1234.5, or set decimal to "." or ","'
        return ""


class _Refusal:
    """It does not hold the value, which may be a secret, as reasons are stored."""

    def __init__(self, name: str, hint: str) -> None:
        self._words = f"is not of type {name}{hint}"

    def reason(self, field: str) -> str:
        return f"{field} {self._words}"
