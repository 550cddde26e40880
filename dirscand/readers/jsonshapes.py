"""The shape of some lines of JSON, for `rewriting`. It takes only values that come out as from msgspec."""

from itertools import count
from typing import Any

import msgspec

from dirscand.readers.rewriting import MAX_CELLS, QUOTED, LineShape, literal
from dirscand.records.column import Column

_BY_KIND = {
    "null": "null",
    "string": f"{QUOTED}|null",
    "int": "-?[1-9][0-9]{0,14}+|0|null",
    "long": "-?[1-8][0-9]{18}|-?[1-9][0-9]{0,17}+|0|null",
    "float": r"-?(?:0|[1-9][0-9]{0,30}+)(?:\.[0-9]++(?:[eE][-+]?[0-9]{1,2})?|[eE][-+]?[0-9]{1,2})|null",
    "bool": "true|false|null",
}
# A nested object becomes JSON text as it is, so its values must be spelled as msgspec would spell them.
_INNER = (
    r'"[^"\\\x00-\x1f]*+"|-?[1-9][0-9]{0,7}\.(?:[0-9]{0,6}[1-9]|0)|-?0\.0{0,3}[1-9](?:[0-9]{0,9}[1-9])?'
    r"|0\.0|-?[1-9][0-9]{0,17}+|0|true|false|null"
)
_MAX_DEPTH = 4


class _NoShape(Exception):
    pass


def _object(members: dict[str, str]) -> str:
    return r"\{" + ", ?".join(f'"{literal(name)}": ?{own}' for name, own in members.items()) + r"\}"


def _nested(value: Any, groups: "count[int]", depth: int) -> tuple[str, str]:
    """A pattern, and what it is rewritten as."""
    if type(value) is not dict:
        if type(value) is list:
            raise _NoShape
        return f"({_INNER})", f"${{{next(groups)}}}"
    if depth > _MAX_DEPTH:
        raise _NoShape
    _require_plain_names(value)
    inner = {name: _nested(own, groups, depth + 1) for name, own in value.items()}
    text = ",".join(f'"{name.replace("$", "$$")}":{cell}' for name, (_, cell) in inner.items())
    return _object({name: pattern for name, (pattern, _) in inner.items()}), f"{{{text}}}"


def _require_plain_names(record: dict[str, Any]) -> None:
    if any(sign in '"\\' or sign < " " for sign in "".join(record)):
        raise _NoShape


def shape_of(lines: list[bytes]) -> LineShape | None:
    try:
        records = [msgspec.json.decode(line, type=dict) for line in lines]
        first, groups = records[0], count(1)
        _require_plain_names(first)
        patterns, cells, kinds = {}, [], {}
        for name, value in first.items():
            column = Column.of(name, [record.get(name) for record in records])
            is_long = column.kind == "int" and max(map(abs, filter(None, column.values)), default=0) >= 10**14
            kinds[name] = kind = "long" if is_long else column.kind
            if type(value) is dict and kind == "json":
                patterns[name], cell = _nested(value, groups, 1)
            elif kind in _BY_KIND:
                patterns[name], cell = f"({_BY_KIND[kind]})", f"${{{next(groups)}}}"
            else:
                return None
            cells.append(cell)
    except (ValueError, RecursionError, _NoShape):
        return None
    pattern = _object(patterns)
    is_too_large = next(groups) > MAX_CELLS or len(pattern) > 20_000
    return (
        LineShape(pattern, tuple(cells), tuple(kinds.items()), True) if first and not is_too_large else None
    )
