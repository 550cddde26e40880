"""Text: a record for each line, or for each run of lines from `record_start`; split up by `regex`."""

from functools import cached_property, reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from dirscand.readers.formats import LineFormat, Run
from dirscand.readers.records import Bad, Columns, Item, Parsed
from dirscand.records.column import Column

if TYPE_CHECKING:
    from dirscand.readers.expressions import Expression

MAX_LINES = 20_000  # of one record
_TOO_LONG = Bad(f"record_start matches none of {MAX_LINES:,} lines in a row")


class TextLines(LineFormat):
    @property
    def skips_blank_lines(self) -> bool:  # type: ignore[override]
        return bool(self.handler.regex) and not self.handler.record_start

    @cached_property
    def _field(self) -> str:
        return self.handler.field_names[0] if self.handler.field_names else "line"

    @cached_property
    def _regex(self) -> "Expression":
        from dirscand.readers.expressions import expression

        # Else a last group such as (?P<message>.*) would drop a stack trace without a word.
        return expression(self.handler.regex or "", bool(self.handler.record_start))

    def record(self, line: str) -> Item:
        if not self.handler.regex:
            return {self._field: line}
        from dirscand.readers.expressions import TooCostly

        try:
            return self._regex.groups(line) or Bad("does not match regex")
        except TooCostly:
            return Bad("regex takes too many steps on it")

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        if not self.handler.record_start:
            return super().parse(lines, first, final)
        records, numbers, left, _ = self._joined(lines, first, final)
        return Parsed([_TOO_LONG if own is None else self.item(own) for own in records], numbers, left)

    def _joined(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        """The text of each record; None for one that is too long."""
        lines = [line.removesuffix(b"\r") for line in lines]
        starts = self._starts(lines)
        starts = [at for a, b in pairwise([0, *starts, len(lines)]) for at in range(a, b, MAX_LINES)]
        left = 0 if final or len(lines) - starts[-1] == MAX_LINES else len(lines) - starts[-1]
        spans = list(pairwise(starts if left else [*starts, len(lines)]))
        texts = [b"\n".join(lines[a:b]).rstrip(b"\n") if b - a < MAX_LINES else None for a, b in spans]
        found = {first + a: text for (a, _), text in zip(spans, texts) if text != b""}
        return Parsed(list(found.values()), list(found), left)

    def _starts(self, lines: list[bytes]) -> list[int]:
        from dirscand.readers.expressions import TooCostly, expression

        start = expression(self.handler.record_start or "")

        def is_start(line: bytes) -> bool:
            try:
                return start.groups(line.decode(errors="replace")) is not None
            except TooCostly:
                return False

        if self.parsing.native and len(lines) > 1000 and start.linear and all(map(bytes.isascii, lines)):
            import pyarrow as pa

            from dirscand.records import arrow

            return arrow.rows_where(arrow.compute().match_substring_regex(pa.array(lines), start.linear))
        return [at for at, line in enumerate(lines) if is_start(line)]

    def run(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        if not (self.parsing.native and (not self.handler.regex or self._regex.linear)):
            return None
        if not self.handler.record_start:
            return self.run_to(data, start, end, first)
        lines = data[start:end].split(b"\n")[:-1]
        records, numbers, left, _ = self._joined(lines, first, False)
        if not records or None in records:
            return None
        deferred = self.unparsed(b"\0".join([*records, b""]), len(records), b"\0")
        return Run(
            Parsed(deferred, numbers),
            end - sum(map(len, lines[len(lines) - left :])) - left,
            len(lines) - left,
        )

    def columns(self, data: bytes) -> Columns | None:
        from dirscand.records import arrow

        lines, pc = arrow.lines_of(data, "\0" if self.handler.record_start else "\n"), arrow.compute()
        if not self.handler.regex:
            return Columns([Column(self._field, "string", lines, False)], {})
        found = pc.extract_regex(lines, self._regex.linear)
        columns = [Column(name, "string", own) for name, own in zip(self._regex.names, found.flatten())]
        # RE2 gives "" for a group that took no part, and its \w knows only ASCII.
        doubts: list[Any] = [pc.invert(pc.string_is_ascii(lines)), *(pc.equal(c.values, "") for c in columns)]
        odd = arrow.rows_where(reduce(pc.or_, doubts).fill_null(True))
        return self.patched(
            columns, dict(zip(odd, map(self.record, lines.take(arrow.integers(odd)).to_pylist())))
        )
