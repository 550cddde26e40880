"""Turn text into the type that `types` or a schema asks for."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_INTEGER = re.compile(r"\s*([+-]?[0-9]{1,4000})(?:\.0*)?\s*").fullmatch
_NUMBER = re.compile(r"\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*").fullmatch
# Only what reads back the same: "007" and "1e5" may well be names.
_PLAIN_NUMBER = re.compile(r"(?:0|-?[1-9][0-9]{0,99})|(?=.{3,17}\Z)-?(?:0|[1-9][0-9]*)(\.[0-9]+)").fullmatch
_BOOLEANS = {"true": True, "false": False}
_BOOLEAN_WORDS = _BOOLEANS | {"1": True, "0": False, "yes": True, "no": False}


def _integer(value: Any) -> int:
    if type(value) is str and (match := _INTEGER(value)):
        return int(match[1])
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise ValueError


def _number(value: Any) -> float:
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if type(value) is str and _NUMBER(value):
        if "." not in value and _INTEGER(value):
            return int(value)
        if math.isfinite(number := float(value)):
            return number
    raise ValueError


def _boolean(value: Any) -> bool:
    if type(value) in (str, int, bool) and (word := str(value).strip().lower()) in _BOOLEAN_WORDS:
        return _BOOLEAN_WORDS[word]
    raise ValueError


def _string(value: Any) -> str:
    if type(value) in (str, int, float, bool):
        return str(value).lower() if type(value) is bool else str(value)
    raise ValueError


def _null(value: Any) -> None:
    if value not in ("", None):
        raise ValueError


def _auto(value: Any) -> Any:
    return _auto_text(value) if type(value) is str and len(value) <= 100 else value


@lru_cache(maxsize=8192)  # most columns repeat a few values
def _auto_text(value: str) -> Any:
    if match := _PLAIN_NUMBER(value):
        return float(value) if match[1] else int(value)
    return _BOOLEANS.get(value.lower(), value) if value else None


# Each raises ValueError for a value that is not of its type.
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "integer": _integer,
    "number": _number,
    "boolean": _boolean,
    "string": _string,
    "null": _null,
    "auto": _auto,
}
