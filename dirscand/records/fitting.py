"""A column keeps its type. A value that does not fit leaves a null, and goes into `_rescued`."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from dirscand.records import auto
from dirscand.records.batch import Batch
from dirscand.records.column import Column, text_of
from dirscand.records.decisions import Decisions, Key
from dirscand.records.kinds import ABSENT, NUMBERS, kind_of, wider

RESCUED = "_rescued"
_ANY_VALUE = ("text", "json")


def _with(kind: str, other: str) -> str | None:
    """What a column of `kind` is once it has a value of the `other`; None if that does not fit."""
    if kind in _ANY_VALUE:
        return kind
    return None if (both := wider(kind, other)) == "text" else both


def _most_common_kind(values: list[Any]) -> str:
    kinds = Counter("int" if kind in NUMBERS else kind for kind in map(kind_of, values) if kind != "null")
    return "text" if "text" in kinds else kinds.most_common(1)[0][0] if kinds else "null"


def as_kind(column: Column, kind: str) -> Column:
    """`kind` must hold the column's values."""
    if column.is_native:
        from dirscand.records import arrow

        return arrow.as_kind(column, kind)
    if kind == "float" and int in set(map(type, column.values)):
        return column._replace(kind=kind, values=[float(v) if type(v) is int else v for v in column.values])
    return column._replace(kind=kind)


class Fitting:
    """Fits one batch."""

    def __init__(
        self, batch: Batch, decisions: Decisions, reading: auto.Auto, earlier: Column | None = None
    ) -> None:
        """`earlier` has, as JSON text, what was rescued before a transform."""
        self._batch, self._decisions, self._reading = batch, decisions, reading
        self._rescued: dict[int, dict[str, Any]] = defaultdict(dict)
        self._rescued.update(
            (row, json.loads(own)) for row, own in enumerate(earlier.texts() if earlier else ()) if own
        )
        self.refused: dict[int, str] = {}

    def declared(self, column: Column) -> Column:
        """The user has asked for this type, so the column gives way, if it has another."""
        key: Key = "kind", column.field
        kind = wider(self._decisions.get(key) or "null", column.kind) if column.kind != "null" else None
        self._decisions.settle(key, kind) if kind else self._decisions.note_field(column.field)
        return as_kind(column, kind) if kind else column

    def fitted(self, column: Column, *, is_auto: bool) -> Column:
        field, decisions = column.field, self._decisions
        kind = decisions.get(("kind", field)) or "null"
        if kind == "null" and column.kind != "null":
            kind = self._first_kind(column, auto.guess if is_auto else _most_common_kind, is_auto)
        own, misfits = self._spelled(column, kind) if is_auto else (column, [])
        if own.kind == "null" and not misfits and not self.refused:
            decisions.note_field(field)
            return own
        if not (both := _with(kind, own.kind)):
            own, both, more = _fitted_by_value(own, kind)
            misfits = [*misfits, *more]
        for row, value in zip(misfits, column.take(misfits).listed() if misfits else ()):
            self._rescued[row][field] = value
        decisions.settle(("kind", field), both)
        return as_kind(own, both)

    def _first_kind(self, column: Column, guess: Callable[[list[Any]], str], is_auto: bool) -> str:
        """By the first file that has a value, so that it does not matter which files one run has found."""
        if column.kind not in (*NUMBERS, "text", *["string"] * is_auto):
            return column.kind
        kinds: Iterator[str] = (
            guess(column.part(start, end).listed()) for _, start, end in self._batch.ranges()
        )
        return "int" if column.kind in NUMBERS else next((kind for kind in kinds if kind != "null"), "null")

    def _spelled(self, column: Column, kind: str) -> tuple[Column, list[int]]:
        key: Key = "mark", column.field
        spelled = self._reading.read(column, kind, self._decisions.get(key))
        ambiguous = dict.fromkeys(spelled.ambiguous, f"{column.field} {auto.AMBIGUOUS}")
        if spelled.mark or ambiguous:
            self._decisions.settle(key, spelled.mark)
        self.refused |= ambiguous
        return spelled.column, list(spelled.odd)

    def rescue(self, column: Column) -> None:
        """All of a field that gets no column."""
        for row, value in enumerate(column.listed()):
            if value is not None and value is not ABSENT:
                self._rescued[row][column.field] = value

    def rescued(self) -> Column | None:
        if not self._rescued:
            return None
        values = [ABSENT] * self._batch.rows
        for row, fields in self._rescued.items():
            values[row] = fields
        return Column(RESCUED, "json", values, True, True)


def _fitted_by_value(column: Column, kind: str) -> tuple[Column, str, list[int]]:
    values, misfits = list(column.listed()), []
    outcomes: dict[tuple[str, str], str | None] = {}
    for row, own in enumerate(map(kind_of, values)):
        if (kind, own) not in outcomes:
            outcomes[kind, own] = _with(kind, own)
        if both := outcomes[kind, own]:
            kind = both
        elif kind == "string" and own not in _ANY_VALUE:  # a number or a date loses nothing as text
            values[row] = text_of(values[row]).strip('"')
        else:
            values[row] = None
            misfits.append(row)
    return Column(column.field, kind, values, True, column.has_absent), kind, misfits
