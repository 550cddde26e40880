"""Delimited text: CSV, TSV and Slurm's pipe-separated accounting logs."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

from dirscand.config.handlers import Handler
from dirscand.readers.cells import Row, filled, is_figure
from dirscand.readers.delimited import Layout, Split, Splitter, find_layout
from dirscand.readers.formats import LineFormat, Run
from dirscand.readers.header import SAMPLE_ROWS, Ambiguous
from dirscand.readers.records import Bad, Columns, Item, Parsed
from dirscand.readers.table import MAX_FOOTER, TOTAL_ANYWHERE, UNDECODED, UNITS, TableRows, names_in
from dirscand.records.column import Column

_MAX_OPEN_QUOTE = 4 * 2**20  # a quote that is still open after this much is a stray one
_KNOWN_HEADERS = 200
_STRAY = "a quote spans lines that could each be a row"


def _texts(lines: list[bytes]) -> list[str]:
    return [line.decode(errors="surrogateescape") + "\n" for line in lines]


@lru_cache(maxsize=64)
def _layouts_of(_: Handler) -> dict[str, tuple[Layout, list[str]]]:
    """By a file's first line, where that was a header beyond doubt. A folder's files mostly share it."""
    return {}


class _Regular:
    """Finds the runs of lines that are one plain row each, which any CSV parser reads alike."""

    def __init__(self, handler: Handler, separator: str, width: int, first_name: str) -> None:
        self._separator, self._quote, self._width = separator.encode(), handler.quote.encode(), width
        signs = b"\r\n" + self._separator + self._quote
        self._others = bytes(set(range(256)) - set(signs))
        own = re.escape(separator + handler.quote)
        starts = ["#", TOTAL_ANYWHERE, r"\n", *map(re.escape, filter(None, [handler.comment]))]
        starts += [rf"{re.escape(first_name)}\s*[{own}\n]"] * bool(first_name)
        self._doubtful = rf"\n[ \t\r{own}]*+(?:{'|'.join(starts)})".encode()
        self.doubtful_line = re.compile(self._doubtful).search

    @cached_property
    def _doubtful_among_many(self) -> Any:
        import pcre2

        return pcre2.compile(self._doubtful, pcre2.ASCII).search

    @cached_property
    def _rows(self) -> Any:
        import pcre2  # several times faster than re at this

        separator, quote = (b"\\o{%o}" % sign[0] if sign else b"" for sign in (self._separator, self._quote))
        cell = rb"[^\r\n%s%s]*+" % (separator, quote)
        cell = rb"(?:%s(?:[^\r\n%s]++|%s%s)*+%s|%s)" % (*[quote] * 5, cell) if quote else cell
        return pcre2.compile(
            rb"(?:%s(?:%s%s){%d}\r?\n)*+" % (cell, separator, cell, self._width - 1), pcre2.ASCII
        ).match

    def end_of_run(self, data: bytes, start: int, end: int, *, is_hopeful: bool) -> int:
        if not (is_hopeful and self._all_plain(data[start:end])):
            end = self._rows(data, start, end).end() if self._width <= 200 else start
        first_line = b"\n" + data[start : data.find(b"\n", start) + 1]
        if end == start or self.doubtful_line(first_line):
            return start
        found = self._doubtful_among_many(data, start, end)
        return found.start() + 1 if found else end

    def _all_plain(self, data: bytes) -> bool:
        """Ten times faster than the regex, for lines without quotes."""
        signs, is_dos = data.translate(None, self._others), data.endswith(b"\r\n")
        line = self._separator * (self._width - 1) + b"\r" * is_dos + b"\n"
        lines = len(signs) // len(line)
        return signs == line * lines and (not is_dos or data.count(b"\r\n") == lines)


_regular = lru_cache(maxsize=64)(_Regular)


class CsvLines(LineFormat):
    """The context is the separator, the names of the columns, and the header as it is written."""

    _has_run = False

    @property
    def skips_blank_lines(self) -> bool:  # type: ignore[override]
        is_counting = self.context is None and self.handler.skip_lines
        return not (is_counting or self.handler.last_field_takes_rest)

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(self.handler, self.context[0])

    @cached_property
    def _table(self) -> TableRows:
        def all_rows() -> Iterator[Row]:
            lines, is_over = self.from_the_top(), False
            while not is_over:
                is_over = True
                for _, row, error in self._splitter.rows(lines):
                    is_over = not error
                    yield row

        return TableRows(self.handler, self.context[1], self.context[2], all_rows)

    @cached_property
    def _regular(self) -> _Regular:
        separator, names, header = self.context
        return _regular(self.handler, separator, len(names), filled(header)[0].strip() if header else "")

    def _known_header(self, text: list[str]) -> tuple[Layout, list[str]] | None:
        """Only above a row with a figure, as any other may be a row of units."""
        found = _layouts_of(self.handler).get(text[0])
        cells = (
            text[-1].replace(self.handler.quote, "").split(found[0].separator) if found and text[1:] else ()
        )
        return found if any(map(is_figure, cells)) else None

    def _read_header(self, text: list[str], first: int, final: bool) -> Layout | None:
        """Set the context, unless there is not enough to tell yet."""
        handler, known = self.handler, _layouts_of(self.handler)
        if found := self._known_header(text[:2]):
            layout, names = found
        else:
            skipped = handler.skip_lines or 0
            skipped = next((at for at in range(skipped, len(text)) if text[at].strip()), len(text))
            sample = text[skipped : skipped + SAMPLE_ROWS]
            is_all = final or len(sample) == SAMPLE_ROWS
            try:
                new = find_layout(handler, sample, first - 1 + skipped) if sample else None
            except Ambiguous:
                if is_all:
                    raise
                return None
            if not new or not (new.is_certain or is_all):
                return None
            layout = new._replace(start=new.start + skipped)
            names = names_in(layout.header, handler) if layout.header else list(handler.field_names)
            if layout.is_at_the_top and not (skipped or layout.has_units) and len(known) < _KNOWN_HEADERS:
                known[text[0]] = layout, names
        self.context = layout.separator, names, layout.header
        return layout

    def run(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        if not self.parsing.native:
            return None
        top = Run(Parsed([], []), start, 0)
        if self.context is None:
            lines = data[start:end].split(b"\n", 2)[:-1]
            if not self._known_header(_texts(lines)):
                lines = data[start:end].split(b"\n", SAMPLE_ROWS + (self.handler.skip_lines or 0))[:-1]
            if not (layout := self._read_header(_texts(lines), first, False)):
                return None
            taken = layout.start + layout.has_units
            start, first = start + sum(map(len, lines[:taken])) + taken, first + taken
            top = Run(Parsed([UNITS] * layout.has_units, [first - 1] * layout.has_units), start, taken)
        stop = start if top.parsed.items else self._end_of_run(data, start, end)
        if stop == start:
            return top if top.lines else None
        count = data.count(b"\n", start, stop)
        return Run(
            Parsed(self.unparsed(data[start:stop], count), range(first, first + count)),
            stop,
            top.lines + count,
        )

    def _end_of_run(self, data: bytes, start: int, end: int) -> int:
        handler, (_, names, header) = self.handler, self.context
        if (
            start == end
            or not self._splitter.is_plain
            or len(header or names) != len(names)
            or not handler.quote.isascii()
        ):
            return start
        is_hopeful, self._has_run = not (self._has_run and start), True
        end = self._regular.end_of_run(data, start, end, is_hopeful=is_hopeful)
        # What the last lines are may depend on what follows them.
        certain = (handler.skip_footer or 0) + handler.last_field_takes_rest
        for back in range(certain + MAX_FOOTER):
            last = data.rfind(b"\n", start, max(start, end - 1)) + 1 or start
            if end == start or not (back < certain or self._may_end(data[last:end].decode())):
                break
            end = last
        return end

    def _may_end(self, line: str) -> bool:
        return self._table.may_end(next(self._splitter.rows([line])).row)

    def columns(self, data: bytes) -> Columns:
        import pyarrow as pa
        from pyarrow import csv

        separator, names, _ = self.context
        places = list(map(str, range(len(names))))
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=places),
            csv.ParseOptions(delimiter=separator, quote_char=self.handler.quote or False),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(places, pa.string())),
        )
        return Columns(
            [Column(name, "string", own.combine_chunks(), False) for name, own in zip(names, table)], {}
        )

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        text, units = _texts(lines), list[int]()
        if self.context is None:
            if not (layout := self._read_header(text, first, final)):
                return Parsed([], [], 0 if final else len(lines))
            units = [first + layout.start] * layout.has_units
            text, first = text[layout.start + layout.has_units :], first + layout.start + layout.has_units
        parsed = self._all_regular(text, first) or self._row_by_row(text, first, final)
        return Parsed([UNITS, *parsed.items], [*units, *parsed.lines], parsed.left) if units else parsed

    def _all_regular(self, text: list[str], first: int) -> Parsed | None:
        handler, names, whole = self.handler, self.context[1], "".join(text)
        if not text or handler.skip_footer or handler.last_field_takes_rest or not self._splitter.is_plain:
            return None
        if not whole.isascii() and UNDECODED.search(whole):
            return None
        rows = not self._regular.doubtful_line(b"\n" + whole.encode()) and self._splitter.all_at_once(text)
        if not rows or set(map(len, rows)) != {len(names)} or self._table.may_end(rows[-1]):
            return None
        return Parsed(list(map(dict, map(zip, repeat(names), rows))), range(first, first + len(rows)))

    def _row_by_row(self, text: list[str], first: int, final: bool) -> Parsed:
        splits, end = list[Split](), len(text)
        for split in self._splitter.all_rows(text):
            is_open = split.error and "end of data" in split.error and not final
            if is_open and sum(map(len, text[split.line :])) < _MAX_OPEN_QUOTE:
                end = split.line
                break
            splits.append(split._replace(error=_STRAY) if self._swallows_rows(split, text) else split)
        if self.handler.last_field_takes_rest:
            splits = self._with_whole_last_fields(splits)
        rows = [["not CSV"] * len(self.context[1]) if split.error else split.row for split in splits]
        footer = self._table.end_of(rows)
        if self.handler.last_field_takes_rest and not final:  # the last record may go on in the next line
            footer = min(footer, next((at for at in range(len(rows))[::-1] if filled(rows[at])), footer))
        items: dict[int, Item | None] = {
            split.line: _not_csv(split.error) if split.error else self._table.item(split.row)
            for split in splits[:footer]
        }
        if final:
            items |= {splits[footer + at].line: item for at, item in self._table.last_items(rows[footer:])}
        elif splits[footer:]:
            end = splits[footer].line
        found = {line: item for line, item in items.items() if item is not None}
        return Parsed(list(found.values()), [first + line for line in found], len(text) - end)

    def _swallows_rows(self, split: Split, text: list[str]) -> bool:
        """Many programs write tab-separated text with no quoting. Two stray quotes would join its rows."""
        if self._splitter.separator != "\t" or not (breaks := "".join(split.row).count("\n")):
            return False
        own, width = text[split.line : split.line + breaks + 1], len(self.context[1])
        return width > 1 and all(line.count("\t") == width - 1 and line[0] != "\t" for line in own)

    def _with_whole_last_fields(self, splits: list[Split]) -> list[Split]:
        """The last field takes extra separators, and the lines after it that have too few."""
        _, names, header = self.context
        width, separator, joined = len(names), self._splitter.separator, list[Split]()
        parts: list[list[str]] = []  # of each last field
        for split in splits:
            if parts and len(joined[-1].row) == width and len(split.row) < width and not split.error:
                parts[-1].append(separator.join(split.row))
            else:
                joined.append(split._replace(row=split.row[:width]))
                parts.append([separator.join(split.row[width - 1 :])])
        padding = separator * (len(header) - width) if header else ""  # sacct -p ends each line with one
        for split, own in zip(joined, parts):
            if len(split.row) == width:
                split.row[-1] = "\n".join(own).rstrip("\n").removesuffix(padding)
        return joined


def _not_csv(error: str) -> Bad:
    cause = "a quote is never closed" if "end of data" in error else error.partition(" - ")[0]
    return Bad(f'not CSV: {cause}; if quotes are plain text, set quote = "none"')
