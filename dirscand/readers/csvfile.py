"""Delimited text: CSV, TSV and Slurm's pipe-separated accounting logs."""

import csv
import re
from itertools import repeat
from typing import Any

from dirscand.readers.csvheader import dialect, find_layout
from dirscand.readers.records import (
    MAX_RECORD,
    Bad,
    Item,
    LineFormat,
    Parsed,
    Unreadable,
    column_names,
    wrong_encoding,
)

_MAX_OPEN_QUOTE = 4 * 2**20  # a quote that is still open after this much is a stray one
_MAX_COLUMNS = 20_000
_UNDECODED = re.compile("[\udc80-\udcff]")
csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))


class CsvLines(LineFormat):
    """The context is the separator, the names of the columns, and the header as it is written."""

    @property
    def skips_blank_lines(self) -> bool:  # type: ignore[override]
        return self.context is not None or not self.handler.skip_lines

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        text = [line.decode(errors="surrogateescape") + "\n" for line in lines]
        start = 0
        if self.context is None and (start := self._read_header(text, final)) < 0:
            return Parsed([], [], 0 if final else len(lines))
        separator, names, header = self.context
        options = dialect(self.handler, separator)
        options["strict"] = True
        text, first = text[start:], first + start
        try:
            rows = list(csv.reader(text, **options))
            "".join(text).encode()
        except (csv.Error, UnicodeError):
            rows = []
        regular = len(rows) == len(text) and set(map(len, rows)) == {len(names)}
        if regular and all(map(any, rows)) and header not in rows:
            return Parsed(list(map(dict, map(zip, repeat(names), rows))), range(first, first + len(rows)))
        return self._row_by_row(text, first, final, options)

    def _read_header(self, text: list[str], final: bool) -> int:
        """Set the context and return where the rows start; -1 if there is not enough to tell yet."""
        handler = self.handler
        layout = find_layout(handler, text)
        lone_line = layout.width == 1 and sum(bool(line.strip()) for line in text[layout.skipped :]) < 2
        if not layout.width and len(text) > layout.skipped + 1:  # nothing but empty lines so far
            blank = next((at for at in range(layout.skipped, len(text)) if text[at].strip()), len(text))
            start = self._read_header(text[blank - handler.skip_lines :], final) if blank < len(text) else -1
            return start if start < 0 else start + blank - handler.skip_lines
        if not layout.width or (lone_line and not final and handler.header_record):
            return -1
        if not handler.header_record:
            self.context = layout.separator, list(handler.field_names), None
            return layout.skipped
        reader = csv.reader(text[layout.skipped :], **dialect(handler, layout.separator))
        try:
            header = next(reader)
        except csv.Error as error:
            raise Unreadable(f"the header is not CSV: {error}") from None
        if any(_UNDECODED.search(cell) for cell in header):
            raise Unreadable(f"the header is {wrong_encoding(handler.encoding)}")
        if len(header) > _MAX_COLUMNS:
            raise Unreadable(f"the header has more than {_MAX_COLUMNS:,} columns")
        named = max(at for at, cell in enumerate(header, 1) if cell.strip())
        names = column_names(
            header[:named], [*handler.field_names, *(name for name, _ in handler.types if name)]
        )
        if handler.field_names and not set(names) & set(handler.field_names):
            raise Unreadable(
                "the header has none of field_names; if there is no header, set header_record = false"
            )
        self.context = layout.separator, names, header
        return layout.skipped + reader.line_num

    def _row_by_row(self, text: list[str], first: int, final: bool, options: dict[str, Any]) -> Parsed:
        items: list[Item] = []
        numbers: list[int] = []
        at = 0
        while at < len(text):
            reader, base = csv.reader(map(text.__getitem__, range(at, len(text))), **options), at
            try:
                for row in reader:
                    if row and (item := self._item(row)) is not None:
                        items.append(item)
                        numbers.append(first + at)
                    at = base + reader.line_num
            except csv.Error as error:
                unclosed = "end of data" in str(error)
                if unclosed and not final and sum(map(len, text[at:])) < _MAX_OPEN_QUOTE:
                    return Parsed(items, numbers, len(text) - at)
                cause = "a quote is never closed" if unclosed else str(error).partition(" - ")[0]
                items.append(Bad(f'not CSV: {cause}; if quotes are plain text, set quote = "none"'))
                numbers.append(first + at)
                at += 1
        return Parsed(items, numbers)

    def _item(self, row: list[str]) -> Item | None:
        separator, names, header = self.context
        if row == header or not any(cell.strip() for cell in row):
            return None
        if _UNDECODED.search("".join(row)):
            return Bad(wrong_encoding(self.handler.encoding))
        record = dict(zip(names, row))
        extra = row[len(names) :]
        if extra and self.handler.last_field_takes_rest:
            padding = len(header) - len(names) if header else 0  # sacct -p ends each line with a separator
            record[names[-1]] = separator.join(row[len(names) - 1 : max(len(names), len(row) - padding)])
        elif any(extra) and header and len(row) <= len(header):
            record |= {f"column_{at}": cell for at, cell in enumerate(extra, len(names) + 1) if cell}
        elif any(extra) or len(row) < len(names):
            expected = f"the header has {len(names)}" if header else f"field_names has {len(names)}"
            return Bad(
                f"{len(row)} fields, but {expected}; see field_separator, skip_lines"
                " and last_field_takes_rest"
            )
        return record
