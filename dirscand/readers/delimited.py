"""Split lines into cells, and find the separator that does it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dirscand.config.handlers import Handler
from dirscand.readers.cells import Row, filled, is_figure, used_width
from dirscand.readers.header import Ambiguous, Header, find_header
from dirscand.readers.records import MAX_RECORD

# Where two split all rows alike, the rarer is meant, as in: Datum;Betrag, EUR
_SEPARATORS = ",|;\t"
_STAND_IN = "\udc00"  # for a separator of several characters; no decoded text has it
csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))


class Split(NamedTuple):
    line: int  # among those that were given, from 0
    row: Row
    error: str | None = None


class Splitter:
    def __init__(self, handler: Handler, separator: str) -> None:
        """A found separator that ends with a space, as in "a, b, c", stands for any number of them."""
        self._skips_spaces = separator[1:] == " " and not handler.field_separator
        self.separator = separator[0] if self._skips_spaces else separator
        self.is_plain = len(separator.encode()) == 1
        self._quote, self._comment = handler.quote, handler.comment

    def all_at_once(self, lines: Sequence[str]) -> list[Row] | None:
        """If each line is a row."""
        if not (self._quote and self.is_plain):
            return None if self._quote else list(map(self._unquoted, lines))
        try:
            rows = list(csv.reader(lines, delimiter=self.separator, quotechar=self._quote, strict=True))
        except csv.Error:
            return None
        return rows if len(rows) == len(lines) else None

    def _unquoted(self, line: str) -> Row:
        row = line.removesuffix("\n").removesuffix("\r").split(self.separator)
        return [cell.lstrip(" ") for cell in row] if self._skips_spaces else row

    def rows(self, lines: Iterable[str]) -> Iterator[Split]:
        """Lines have their line ends. Comments give empty rows. It ends at a row that is not CSV."""
        separator, start, given = self.separator, 0, 0
        is_long = len(separator) > 1 and bool(self._quote)

        def prepared() -> Iterator[str]:
            nonlocal given
            for line in lines:
                is_comment = self._comment and given == start and line.startswith(self._comment)
                given += 1
                yield "\n" if is_comment else line.replace(separator, _STAND_IN) if is_long else line

        reader: Iterable[Row] = map(self._unquoted, prepared())
        if self._quote:
            delimiter = _STAND_IN if is_long else separator
            reader = csv.reader(
                prepared(),
                delimiter=delimiter,
                quotechar=self._quote,
                strict=True,
                skipinitialspace=self._skips_spaces,
            )
        try:
            for row in reader:
                yield Split(
                    start, [cell.replace(_STAND_IN, separator) for cell in row] if is_long else row or [""]
                )
                start = given
        except csv.Error as error:
            yield Split(start, [""], str(error))

    def all_rows(self, lines: Sequence[str]) -> Iterator[Split]:
        """Goes on with the next line after a row that is not CSV."""
        at = 0
        while at < len(lines):
            base, at = at, len(lines)
            for line, row, error in self.rows(map(lines.__getitem__, range(base, len(lines)))):
                yield Split(base + line, row, error)
                at = base + line + 1 if error else at


class Layout(NamedTuple):
    separator: str
    header: Row | None
    start: int  # the line on which the rows start
    is_certain: bool
    has_units: bool = False
    is_at_the_top: bool = False


def find_layout(handler: Handler, lines: Sequence[str], skipped: int) -> Layout | None:
    """`lines` follow the `skipped` ones. None if they are all empty. Raises Ambiguous."""
    separators: Sequence[str] = [handler.field_separator] if handler.field_separator else _SEPARATORS
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.I):  # Excel's
        separators, lines = [handler.field_separator or declared[1]], ["\n", *lines[1:]]
    text = "".join(lines)
    tried = [_try(handler, own, lines, skipped) for own in separators if own in text or own == separators[0]]
    _, layout = max(enumerate(tried), key=lambda pair: (pair[1][0], pair[0] if pair[1][0][0] else -pair[0]))[
        1
    ]
    if isinstance(layout, Ambiguous):
        raise layout
    return layout


def _try(
    handler: Handler, separator: str, lines: Sequence[str], skipped: int
) -> tuple[tuple[bool, int], Layout | Ambiguous | None]:
    """Also gives a score: whether the separator makes several columns, and how many rows fit them."""
    splits = list(Splitter(handler, separator).all_rows(lines))
    rows = [split.row for split in splits]
    if not any(map(filled, rows)):
        return (False, len(rows)), None
    first = next(at for at, row in enumerate(rows) if filled(row))
    if not handler.header_record:
        fitting = sum(len(row) >= len(handler.field_names) > 1 for row in rows)
        exact = sum(len(row) == len(handler.field_names) for row in rows)
        return (fitting > 0, fitting + exact), Layout(separator, None, 0, True)
    numbers = [skipped + split.line + 1 for split in splits]
    try:
        found: Header | Ambiguous = find_header(
            rows, numbers, handler.field_names, is_first=handler.skip_lines is not None
        )
    except Ambiguous as doubt:
        found = doubt
    header, below = rows[found.row], rows[found.row + 1 :]
    fitting = sum(used_width(header) <= len(row) and used_width(row) <= len(header) for row in below)
    # A separator that is only part of the values leaves a first line that looks like a title.
    score = len(header) > 1, 2 * (fitting - sum(bool(filled(row)) for row in rows[first : found.row]))
    if isinstance(found, Ambiguous):
        is_hopeless = bool(handler.field_names) or (found.row > first and len(rows[first]) == 1)
        return (score[0] and not is_hopeless, score[1] - 1 - 2 * len(rows) * is_hopeless), found
    written = lines[splits[found.row].line]
    if (
        len(header) > 1
        and not handler.field_separator
        and written.count(separator) == written.count(separator + " ")
    ):
        separator += " "  # "a, b, c" is typed by hand, and its spaces are no part of any value
        header = [
            cell.lstrip(" ")
            for cell in next(Splitter(handler, separator).rows(lines[splits[found.row].line :])).row
        ]
    start = splits[found.row + 1].line if below else len(lines)
    is_certain = (
        found.has_contrast
        or (len(filled(header)) == len(header) > 1 and not any(map(is_figure, header)))
        or len(below) >= 20
    )
    return score, Layout(
        separator, header, start, is_certain, found.has_units, start == 1 and found.has_contrast
    )
