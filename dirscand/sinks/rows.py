"""Batches in the form that each database loads fastest. This runs on workers."""

import math
import re
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import msgspec

from dirscand.records.column import Column, text_of
from dirscand.records.kinds import NUMBERS

_encode = msgspec.msgpack.Encoder(enc_hook=float).encode
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_ESCAPE = str.maketrans(_ESCAPES)
_UNESCAPES = {escaped: plain for plain, escaped in _ESCAPES.items()}


def flat_values(columns: list[Column]) -> bytes:
    """For SQLite: row after row in one list. Times and decimals are text there, as it has no such types."""
    width = len(columns)
    flat: list[Any] = [None] * (width * len(columns[0].values))
    for at, column in enumerate(columns):
        if column.kind == "text":  # each value keeps its own type, if SQLite has it
            flat[at::width] = [text_of(value) if _needs_text(value) else value for value in column.filled()]
        else:
            flat[at::width] = column.filled() if column.kind in (*NUMBERS, "bool") else column.texts()
    return _encode(flat)  # several times faster between processes than pickle


def _needs_text(value: Any) -> bool:
    is_too_long = type(value) is int and not -(2**63) <= value < 2**63
    return is_too_long or type(value) in (dict, list, date, datetime, Decimal)


def _for_mysql(column: Column) -> Column:
    """It has no truth values, no zones and no NaN."""
    if column.kind == "bool":
        return Column(column.field, "int", [None if value is None else +value for value in column.filled()])
    if column.kind == "instant" and column.is_native:
        return Column(column.field, "timestamp", column.values.view("timestamp[us]"))
    if column.kind == "instant":
        return Column(
            column.field, "timestamp", [own and own.replace(tzinfo=None) for own in column.filled()]
        )
    if column.kind == "float" and not math.isfinite(sum(filter(None, values := column.filled()))):
        return Column(
            column.field, "float", [own if own is None or math.isfinite(own) else None for own in values]
        )
    return column


def tab_separated(columns: list[Column], is_for_mysql: bool = False) -> bytes:
    """The text that PostgreSQL's COPY and MySQL's LOAD DATA both take."""
    columns = list(map(_for_mysql, columns)) if is_for_mysql else columns
    if any(column.is_native for column in columns):
        return _natively(columns)
    texts = []
    for column in columns:
        values: list[Any] = column.texts()
        if column.kind == "float" and "null" in values:  # which is how JSON spells NaN and infinity
            values = [own if own is None else str(own) for own in column.filled()]
        if column.kind in ("string", "text", "json") and any(
            map("".join(filter(None, values)).__contains__, _ESCAPES)
        ):
            values = [value and value.translate(_ESCAPE) for value in values]
        texts.append(["\\N" if value is None else value for value in values] if column.has_nulls else values)
    return ("\n".join(map("\t".join, zip(*texts))) + "\n").encode()


def _natively(columns: list[Column]) -> bytes:
    from dirscand.records import arrow

    pc, texts = arrow.compute(), []
    for column in columns:
        values = arrow.texts(column)
        whole = arrow.joined_bytes(values) if column.kind in ("string", "text", "json") else b""
        for plain in [plain for plain in _ESCAPES if plain.encode() in whole]:
            values = pc.replace_substring(values, plain, _ESCAPES[plain])
        texts.append(values.fill_null("\\N") if values.null_count else values)
    texts[-1] = pc.binary_join_element_wise(texts[-1], "", "\n")
    return arrow.joined_bytes(pc.binary_join_element_wise(*texts, "\t"))


def from_tab_separated(data: bytes) -> list[list[Any]]:
    def value(text: str) -> str | None:
        if text == "\\N":
            return None
        return re.sub(r"\\.", lambda m: _UNESCAPES[m[0]], text) if "\\" in text else text

    return [list(map(value, line.split("\t"))) for line in data.decode().split("\n")[:-1]]
