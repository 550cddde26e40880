"""Lines that are fields with fixed text between them, as most logs are.

Each field's pattern leaves out the text that follows it. So matching takes linear time, and native code can
cut a line that matches at that text, several times faster than it captures groups.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from dirscand.records.column import Column


class Part(NamedTuple):
    field: str
    pattern: str  # as both re and RE2 take it, with no capturing group
    then: str = ""
    width: int = 0  # in bytes, for a field that may hold the text that follows it


class Template:
    def __init__(self, parts: Sequence[Part], start: str = "") -> None:
        self._parts, self._start = parts, start
        self._pattern = _literal(start) + "".join(f"({part.pattern}){_literal(part.then)}" for part in parts)
        self._fullmatch = re.compile(self._pattern, re.ASCII | re.DOTALL).fullmatch
        self._fields = [part.field for part in parts]

    def record(self, line: str) -> dict[str, Any] | None:
        found = self._fullmatch(line)
        return found and dict(zip(self._fields, found.groups()))

    def columns(self, lines: Any) -> tuple[list[Column], list[int]] | None:
        """From an Arrow array. Also returns the rows that do not match, which hold another's values."""
        import pyarrow as pa

        from dirscand.records import arrow

        pc, odd = arrow.compute(), list[int]()
        fits = pc.match_substring_regex(lines, f"(?s)^{self._pattern}$")
        if fits.false_count > len(lines) // 2:
            return None
        if fits.false_count:
            odd, lines = arrow.rows_where(pc.invert(fits)), pc.if_else(fits, lines, lines.filter(fits)[0])
        rest, values = lines, []
        if self._start:
            rest = pc.binary_replace_slice(rest, 0, len(self._start.encode()), "")
        *inner, last = self._parts
        for (then, width), own in groupby(inner, lambda part: (part.then, part.width)):
            if width:
                values.append(pc.binary_replace_slice(rest, width, 2**30, ""))
                rest = pc.binary_replace_slice(rest, 0, width + len(then), "")
            else:
                cut = pc.split_pattern(rest, then, max_splits=(count := len(list(own)))).flatten()
                *cells, rest = (cut.take(pa.arange(at, len(cut), count + 1)) for at in range(count + 1))
                values += cells
        values.append(
            pc.binary_replace_slice(rest, -len(last.then.encode()), 2**30, "") if last.then else rest
        )
        columns = {field: Column(field, "string", own, False) for field, own in zip(self._fields, values)}
        return list(columns.values()), odd


def _literal(text: str) -> str:
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
