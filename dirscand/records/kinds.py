"""The types that a column can have. Their names are stored in destinations and ledgers.

| kind                 | holds                                                       |
|----------------------|-------------------------------------------------------------|
| null                 | nothing so far                                              |
| bool, float, string  |                                                             |
| int, long            | 64-bit integers; `long` has some that a float would round   |
| date, decimal(P,S)   |                                                             |
| timestamp, instant   | a time as it was written, with no zone; a time in UTC       |
| json                 | objects and arrays, and so any value                        |
| text                 | any value, as text: what no other kind holds without a loss |
"""

from datetime import date, datetime
from typing import Any

import msgspec

ABSENT: Any = msgspec.UNSET  # the value of a field that a record lacks, which is not the same as null
EXACT_IN_FLOAT = 2**53
NUMBERS = ("int", "long", "float")
TIMES = ("date", "timestamp", "instant")


class LongFloat(float):
    """A JSON number with more digits than a float holds. A decimal column takes them from its `text`."""

    __slots__ = ("text",)
    text: str


def read_float(text: str) -> float:
    if len(text) < 16:
        return float(text)
    (number := LongFloat(text)).text = text
    return number


BY_TYPE: dict[type, str] = {
    **dict.fromkeys((type(None), type(ABSENT)), "null"),
    **dict.fromkeys((dict, list), "json"),
    **{bool: "bool", float: "float", LongFloat: "float", str: "string", date: "date"},
}


def integer_kind(low: int, high: int) -> str:
    if low < -(2**63) or high >= 2**63:
        return "text"
    return "int" if max(high, -low) <= EXACT_IN_FLOAT else "long"


def kind_of(value: Any) -> str:
    if type(value) is int:
        return integer_kind(value, value)
    if type(value) is datetime:
        return "instant" if value.tzinfo else "timestamp"
    return BY_TYPE.get(type(value), "text")


def wider(one: str, other: str) -> str:
    """The kind that holds the values of both, without a loss."""
    kinds = {one, other} - {"null"}
    if len(kinds) < 2:
        return kinds.pop() if kinds else "null"
    return "float" if kinds == {"int", "float"} else "long" if kinds == {"int", "long"} else "text"


def decimal_size(kind: str) -> tuple[int, int] | None:
    """For "decimal(10,2)": 10 digits, of which 2 follow the point."""
    if not kind.startswith("decimal("):
        return None
    precision, scale = kind[8:-1].split(",")
    return int(precision), int(scale)
