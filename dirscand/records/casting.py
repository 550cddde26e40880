"""Read the usual spellings of a type with native code. All others are left to `spellings`."""

from typing import Any, NamedTuple

import pyarrow as pa

from dirscand.records import arrow
from dirscand.records.column import Column
from dirscand.records.spellings import ISO_DATE

# Arrow's own casts would also take "007" and "0x1F" for integers.
_INTEGER = "0|-?[1-9][0-9]{0,14}"
_TIME = ISO_DATE + r"[T ][0-2][0-9]:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?"
_PATTERNS = {
    **dict.fromkeys(("int", "long"), "0|-?[1-9][0-9]{0,17}"),
    "float": _INTEGER + "|-?(0|[1-9][0-9]{0,6})MARK[0-9]{1,10}|-?[1-9][0-9]{0,11}MARK[0-9]{1,5}",
    "bool": "true|false|True|False|TRUE|FALSE",
    "date": ISO_DATE,
    "timestamp": _TIME,
    "instant": _TIME + "(Z|[+-][01][0-9]:[0-5][0-9])",
}


class Cast(NamedTuple):
    column: Column  # null in the odd rows
    odd: dict[int, str]  # rows with another spelling


def _are_plainly(kind: str, values: Any) -> bool:
    """Says for the commonest columns, in a fifth of the regex's time, that all values match it."""
    pc = arrow.compute()
    if kind not in ("int", "long", "date") or values.null_count:
        return False
    lengths = pc.binary_length(values)
    shortest, longest = pc.min_max(lengths).as_py().values()
    if kind == "date":  # Arrow's cast takes no other spelling of that length
        return bool(shortest == longest == 10 and not pc.starts_with(values, "2").false_count)
    has_leading_zero = pc.and_(pc.starts_with(values, "0"), pc.greater(lengths, 1))
    return bool(
        longest <= 18 and not (pc.ascii_is_decimal(values).false_count or has_leading_zero.true_count)
    )


def cast(column: Column, kind: str, mark: str) -> Cast | None:
    """For a native column of strings; an empty one is null. None if most would be odd."""
    if kind not in _PATTERNS:
        return None
    values, pc = column.values, arrow.compute()
    # Arrow has a year 0, and Python has none.
    pattern = _PATTERNS[kind].replace("MARK", f"[{mark or '.'}]").replace("[0-9]{4}-", "[1-8][0-9]{3}-")
    rows = list[int]()
    if (
        not _are_plainly(kind, values)
        and (usual := pc.match_substring_regex(values, f"^(?:{pattern})$")).false_count
    ):
        odd = pc.and_not(pc.not_equal(values, ""), usual)
        if odd.true_count > max(100, len(values) // 10):
            return None
        rows, values = arrow.rows_where(odd), pc.if_else(usual, values, None)
    if mark == "," and kind == "float":
        values = pc.replace_substring(values, ",", ".")
    try:
        values = values.cast(arrow.type_of(kind))
    except pa.ArrowInvalid:  # such as February 30th
        return None
    done = (
        arrow.integer_column(column.field, values)
        if values.type == pa.int64()
        else Column(column.field, kind, values)
    )
    return Cast(done, dict(zip(rows, column.take(rows).listed())) if rows else {})
