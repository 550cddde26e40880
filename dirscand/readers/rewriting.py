"""Native parsing for lines that name their fields, as JSON and logfmt do.

A program writes the same fields in the same order, line after line. A regex is made for that shape. It
checks each line, and rewrites it as tab-separated cells, which Arrow's CSV parser reads:

    {"id": 7, "host": "a"}    becomes    7<tab>"a"

Arrow's own JSON parser takes twice as long, and alters values. Lines of any other shape are left to the
record-by-record way.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from dirscand.readers.formats import Unparsed
from dirscand.readers.records import Columns
from dirscand.records.column import Column

MAX_CELLS = 300
# Arrow undoes these three escapes as JSON does, and no others.
QUOTED = r'"(?:[^"\\\x00-\x1f]++|\\["\\/])*+"'
_SAMPLE_BYTES, _SAMPLE_LINES = 2**15, 20
_LONGEST_PAUSE = 256


class LineShape(NamedTuple):
    pattern: str  # of a line, without its end
    cells: tuple[str, ...]  # what each field is rewritten as, such as "${1}"
    kinds: tuple[tuple[str, str], ...]  # by field
    has_nulls: bool  # an unquoted null is one


def literal(text: str) -> str:
    return "".join(chr(own) if bytes([own]).isalnum() else f"\\o{{{own:o}}}" for own in text.encode())


class Rewriter:
    def __init__(self, shape: LineShape) -> None:
        import pcre2

        self._shape = shape
        # \G ends the work at the first line that does not match.
        self._substitute = pcre2.compile(rf"\G{shape.pattern}\r?\n".encode(), pcre2.ASCII).subn
        self._replacement = ("\t".join(shape.cells) + "\n").encode()

    def rewritten(self, data: bytes) -> Unparsed | None:
        """`data` is clean UTF-8, and ends with a line end. None unless all of its lines match."""
        cells, count = self._substitute(self._replacement, data)
        return Unparsed(self.columns, self, cells, count) if count == cells.count(b"\n") else None

    def columns(self, data: bytes) -> Columns:
        import pyarrow as pa
        from pyarrow import csv

        from dirscand.records import arrow

        kinds = self._shape.kinds
        types = {str(at): arrow.type_of(kind) for at, (_, kind) in enumerate(kinds)}
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(types)),
            csv.ParseOptions(delimiter="\t", double_quote=False, escape_char="\\", ignore_empty_lines=False),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=["null"],
                strings_can_be_null=self._shape.has_nulls,
                quoted_strings_can_be_null=False,
            ),
        )

        def column(field: str, kind: str, values: Any) -> Column:
            if values.null_count == len(values):
                return Column(field, "null", [None] * len(values))
            if kind == "long":
                return arrow.integer_column(field, values)
            return Column(field, kind, values, bool(values.null_count))

        return Columns([column(*pair, own.chunk(0)) for pair, own in zip(kinds, table)], {})


_rewriter = lru_cache(maxsize=64)(Rewriter)


class Rewriting:
    """Keeps the shape that lines have had lately. Where that keeps changing, it tries ever more rarely."""

    def __init__(self, shape_of: Callable[[list[bytes]], LineShape | None]) -> None:
        self._shape_of = shape_of
        self._rewriter: Rewriter | None = None
        self._pause = self._skips = 0

    def __call__(self, data: bytes) -> Unparsed | None:
        if self._skips > 0:
            self._skips -= 1
            return None
        if (rewriter := self._rewriter) and (found := rewriter.rewritten(data)):
            self._pause //= 2
            return found
        self._skips, self._pause = self._pause, min(2 * self._pause + 1, _LONGEST_PAUSE)
        sample = data[:_SAMPLE_BYTES].split(b"\n", _SAMPLE_LINES)[:-1]
        if not (shape := self._shape_of(sample) if sample else None) or _rewriter(shape) is rewriter:
            return None
        self._rewriter = rewriter = _rewriter(shape)
        return rewriter.rewritten(data)
