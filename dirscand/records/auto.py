"""`types = "auto"`: read a column of text as the numbers, truth values or ISO times that it spells."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from dirscand.records import spellings
from dirscand.records.batch import Batch
from dirscand.records.column import Column
from dirscand.records.kinds import NUMBERS, kind_of

_SHARE = 0.9  # of a column's first values that must be of one type; the rest are rescued
# Texts are judged by their shape, in which each digit but 0 is a 1. A column has few shapes.
_SHAPE = bytes.maketrans(b"23456789", b"11111111")
_has_leading_zero = re.compile(r"\s*0[0-9]+\s*").fullmatch
AMBIGUOUS = 'could have a decimal point or a decimal comma; set decimal to "." or ","'


class Spelled(NamedTuple):
    column: Column  # values that spell nothing are as they were, or null if they are in `odd`
    mark: str | None = None  # the decimal mark that the text has shown
    odd: dict[int, str] = {}  # noqa: RUF012
    ambiguous: Iterable[int] = ()  # rows


def _shapes(values: Iterable[Any]) -> Counter[str]:
    texts = "\0".join([value for value in values if type(value) is str and value])
    return Counter(texts.encode().translate(_SHAPE).decode().split("\0") if texts else ())


@lru_cache(maxsize=4096)
def _readings(shape: str) -> dict[str, int | float]:
    """The number that it is with each decimal mark."""
    found = {}
    for mark in ".,":
        with suppress(ValueError):
            found[mark] = spellings.plain_number(shape, mark)
    return found


def _kind_spelled(shape: str) -> str:
    if len(shape) > 100:
        return "string"
    if _readings(shape):
        return "int"
    return "bool" if shape.lower() in spellings.TRUTHS else spellings.iso_kind(shape) or "string"


def guess(values: list[Any]) -> str:
    """The kind of a new column, from its first file. Any numbers count as "int", which can widen."""
    shapes = _shapes(values)
    if any(map(_has_leading_zero, shapes)):  # such as postal codes
        return "string"
    votes = Counter(kind_of(value) for value in values if type(value) is not str)
    votes = Counter({"int": sum(votes.pop(kind, 0) for kind in NUMBERS)}) + votes
    del votes["null"]
    for shape, count in shapes.items():
        votes[_kind_spelled(shape)] += count
    kind, count = votes.most_common(1)[0] if votes else ("null", 0)
    return kind if count >= _SHARE * votes.total() else "string"


def _marks_shown(values: Iterable[Any]) -> tuple[Counter[str], bool]:
    """How many values are numbers with only one of the marks, and whether any is a number with both."""
    shown, has_ambiguous = Counter[str](), False
    for shape, count in _shapes(values).items():
        readings = _readings(shape) if len(shape) <= 100 else {}
        shown.update(dict.fromkeys(readings, count) if len(readings) == 1 else {})
        has_ambiguous |= len(set(readings.values())) == 2
    return shown, has_ambiguous


def _is_ambiguous(value: Any) -> bool:
    return type(value) is str and _marks_shown([value])[1]


def _truth(text: str) -> bool:
    if text.lower() not in spellings.TRUTHS:
        raise ValueError
    return spellings.TRUTHS[text.lower()]


def _read(values: list[Any], read: Callable[[str], Any]) -> list[Any]:
    results: dict[str, Any] = {"": None}
    for text in {value for value in values if type(value) is str} - {""}:
        try:
            results[text] = read(text) if len(text) <= 100 else text
        except ValueError:
            results[text] = text
    return [results[value] if type(value) is str else value for value in values]


class Auto:
    def __init__(self, batch: Batch, given_mark: str, has_semicolons: bool) -> None:
        """Spreadsheets separate fields by semicolons where the comma is the decimal mark."""
        self._batch, self._given_mark, self._has_semicolons = batch, given_mark, has_semicolons

    def read(self, column: Column, kind: str, known_mark: str | None) -> Spelled:
        if column.kind not in ("string", "text"):
            return Spelled(column)
        if kind in ("string", "text", "json", "null"):
            return Spelled(without_texts(column, ("",)))
        if column.is_native and (found := self._natively(column, kind, known_mark)):
            return found
        if kind in NUMBERS:
            return self._numbers(column, known_mark)
        return Spelled(Column.of(column.field, _read(column.listed(), _reader_of(kind, ""))))

    def _natively(self, column: Column, kind: str, known_mark: str | None) -> Spelled | None:
        from dirscand.records.casting import cast

        mark = self._given_mark or known_mark
        shown = None if mark or kind not in NUMBERS else self._shown_first(column)
        mark = mark or shown
        # Until a file has shown its decimal mark, only whole numbers are beyond doubt.
        kinds = (
            ("int", *["float"] * bool(mark)) if kind == "int" or (kind == "float" and not mark) else (kind,)
        )
        for found in filter(None, (cast(column, own, mark or "") for own in kinds)):
            odd = list(found.odd.values())
            if all(_read(odd, _reader_of(kind, either)) == odd for either in ".,"):
                return Spelled(found.column, shown, found.odd)
        return None

    def _shown_first(self, column: Column) -> str | None:
        """The decimal mark, if the first rows show one, and only one."""
        _, start, end = next(iter(self._batch.ranges()))
        shown = _marks_shown(column.part(start, min(end, start + 200)).listed())[0]
        return next(iter(shown)) if len(shown) == 1 else None

    def _numbers(self, column: Column, known_mark: str | None) -> Spelled:
        """One vendor's file may have decimal commas, and the next decimal points."""
        values, results, ambiguous = column.listed(), [], []
        for _, start, end in self._batch.ranges():
            own = values[start:end]
            shown, has_ambiguous = _marks_shown(own)
            mark = self._given_mark or (shown.most_common(1)[0][0] if shown else known_mark)
            if has_ambiguous and not mark:
                mark = self._mark_of_file(start, end, own)
            if has_ambiguous and (not mark or (len(shown) > 1 and not self._given_mark)):
                ambiguous += [row for row, value in enumerate(own, start) if _is_ambiguous(value)]
                own = [None if _is_ambiguous(value) else value for value in own]
            known_mark = known_mark or mark
            results += _read(own, _reader_of("int", mark or "."))
        return Spelled(Column.of(column.field, results), known_mark, {}, ambiguous)

    def _mark_of_file(self, start: int, end: int, own: list[Any]) -> str | None:
        """For a column of values such as 1.234, by the numbers in the columns beside it."""
        texts = (
            column.part(start, end).listed() for column in self._batch.columns if column.kind == "string"
        )
        shown = sum((_marks_shown(values)[0] for values in texts if guess(values) == "int"), Counter[str]())
        if len(shown) == 1:
            return next(iter(shown))
        has_commas = any("," in shape for shape in _shapes(own))
        return None if shown or has_commas or self._has_semicolons else "."


def _reader_of(kind: str, mark: str) -> Callable[[str], Any]:
    if kind in NUMBERS:
        return partial(spellings.plain_number, mark=mark)
    return _truth if kind == "bool" else spellings.iso_time


def without_texts(column: Column, nulls: tuple[str, ...]) -> Column:
    """With null in the place of these texts."""
    if column.kind not in ("string", "text"):
        return column
    if column.is_native:
        import pyarrow as pa

        from dirscand.records import arrow

        pc = arrow.compute()
        is_null = (
            pc.equal(column.values, *nulls) if len(nulls) == 1 else pc.is_in(column.values, pa.array(nulls))
        )
        values = pc.if_else(is_null, None, column.values) if is_null.true_count else column.values
        return (
            Column(column.field, column.kind, values)
            if values.null_count < len(values)
            else Column.of(column.field, [None] * len(values))
        )
    if not any(text in column.values for text in nulls):
        return column
    return Column.of(column.field, [None if type(v) is str and v in nulls else v for v in column.values])
