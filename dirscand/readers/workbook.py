"""Excel and OpenDocument workbooks. A sheet's header is found as that of a CSV file is."""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from dirscand.config.handlers import Handler
from dirscand.readers.cells import Row, filled
from dirscand.readers.header import SAMPLE_ROWS, find_header
from dirscand.readers.records import SET_ASIDE, Bad, Item, Parsed, Unreadable
from dirscand.readers.table import UNITS, TableRows, names_in

Values = Sequence[Any]
_CHUNK = 5000


class _Sheets:
    """Asks `workbook_process.py`, which has a limit on its memory."""

    def __init__(self, file: IO[bytes]) -> None:
        program = [sys.executable, "-P", str(Path(__file__).with_name("workbook_process.py"))]
        self._process = subprocess.Popen(
            program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._file = file

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _ask(self, question: object) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(question, self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise Unreadable("the workbook is damaged, or needs more than 2 GiB of memory") from None
        if isinstance(answer, str):
            raise Unreadable(f"not readable as a workbook: {answer}", may_be_unfinished=True)
        return answer

    def names(self) -> dict[str, bool]:
        """Each sheet, and whether it is visible."""
        if self._file.seek(0, 2) > 2**29:
            raise Unreadable("the workbook is larger than 512 MiB")
        self._file.seek(0)
        return dict(self._ask(self._file.read()))

    def rows(self, sheet: str) -> Iterator[Values]:
        start = 0
        while len(part := self._ask((sheet, start, _CHUNK))) == _CHUNK:
            yield from part
            start += _CHUNK
        yield from part


def _text(values: Values) -> Row:
    return [value if type(value) is str else "" if value is None else str(value) for value in values]


class _Sheet:
    def __init__(self, handler: Handler, sheets: _Sheets, name: str) -> None:
        self._handler, self._sheets, self.name = handler, sheets, name
        self._start, self._has_units = handler.skip_lines or 0, False
        self._header: Row | None = None
        sample = list(map(_text, islice(self._rows(), self._start, self._start + SAMPLE_ROWS)))
        self.is_empty = not any(map(filled, sample))
        self.is_table = sum(len(filled(row)) > 1 for row in sample) > 1
        self._sample = sample

    def _rows(self) -> Iterator[Values]:
        comment = self._handler.comment
        rows = self._sheets.rows(self.name)
        return ([None] * len(row) if comment and str(row[0]).startswith(comment) else row for row in rows)

    def names(self) -> list[str]:
        handler, skipped = self._handler, self._handler.skip_lines or 0
        if not handler.header_record:
            return list(handler.field_names)
        numbers = range(skipped + 1, skipped + 1 + len(self._sample))
        found = find_header(
            self._sample, numbers, handler.field_names, is_first=handler.skip_lines is not None
        )
        self._header, self._has_units = self._sample[found.row], found.has_units
        self._start = skipped + found.row + 1 + found.has_units
        return names_in(self._header, handler)

    def read(self) -> Iterator[Parsed]:
        names = self.names()
        table = TableRows(self._handler, names, self._header, lambda: map(_text, self._rows()))
        yield Parsed([UNITS] * self._has_units, [self._start] * self._has_units)
        rows, line, held = islice(self._rows(), self._start, None), self._start + 1, list[Values]()
        while True:
            values = held + (more := list(islice(rows, _CHUNK)))
            may_end = not values or self._handler.skip_footer or table.may_end(_text(values[-1]))
            if not may_end and (records := table.plain_records(values)):
                yield Parsed(records, range(line, line + len(values)))
                held, line = [], line + len(values)
                continue
            texts = list(map(_text, values))
            end = table.end_of(texts)
            items: list[tuple[int, Item | None]] = list(enumerate(map(table.item, texts[:end], values)))
            if not more:
                items += [(end + at, item) for at, item in table.last_items(texts[end:], values[end:])]
            found = {line + at: item for at, item in items if item is not None}
            yield Parsed(list(found.values()), list(found))
            if not more:
                return
            held, line = values[end:], line + end


def _chosen(handler: Handler, sheets: _Sheets) -> tuple[list[_Sheet], list[str]]:
    """The sheets to read, and the names of others that are not empty."""
    names = sheets.names()
    if (wanted := handler.sheet) is not None:
        spellings: dict[Any, str] = {name.casefold(): name for name in names} | dict(enumerate(names, 1))
        if not (name := spellings.get(wanted.casefold() if isinstance(wanted, str) else wanted)):
            raise Unreadable(f"it has no sheet {wanted!r}, only {', '.join(names)}; see sheet")
        return [sheet for sheet in [_Sheet(handler, sheets, name)] if not sheet.is_empty], []
    others = [sheet for name in names if not (sheet := _Sheet(handler, sheets, name)).is_empty]
    visible = [sheet for sheet in others if names[sheet.name]]
    tables = [sheet for sheet in visible if sheet.is_table] or visible
    if len({frozenset(sheet.names()) for sheet in tables}) > 1:
        raise Unreadable(
            f"its sheets {', '.join(sheet.name for sheet in tables)} hold different tables; set sheet"
        )
    return tables, [sheet.name for sheet in others if sheet not in tables]


def read_workbook(file: IO[bytes], handler: Handler) -> Iterator[Parsed]:
    with closing(_Sheets(file)) as sheets:
        tables, others = _chosen(handler, sheets)
        notes = [Bad(f"{SET_ASIDE}sheet {name} is hidden, or holds no table; see sheet") for name in others]
        # These come first, so that rows which are added to the last sheet come last.
        yield from chain([Parsed(notes, [0] * len(notes))], *(sheet.read() for sheet in tables))
