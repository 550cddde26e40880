"""Find a table's header, below any title, comments or key-value lines, from the shape of the rows."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dirscand.readers.cells import Row, filled, header_words, is_figure, is_null_word, is_unit, used_width
from dirscand.readers.records import Unreadable
from dirscand.records.decisions import folded

SAMPLE_ROWS = 200
_MOST_ABOVE = 150
_BODY = 30  # rows that show a table's shape
_is_year_or_date = re.compile(r"\s*((19|20)\d\d([-/.]\d\d){0,2}|\d\d?[-/.]\d\d?[-/.]\d{2,4})\s*").fullmatch


class Header(NamedTuple):
    row: int
    has_contrast: bool  # it has a name above a column of figures, so it is a header beyond doubt
    has_units: bool = False  # the row below it is a second header


class Ambiguous(Unreadable):
    def __init__(self, what: str, row: int, advice: str) -> None:
        super().__init__(f"{what}; {advice}", may_be_unfinished=True)
        self.row = row


def _is_names(row: Row) -> bool:
    """Figures can be names too, as in: country, 2019, 2020."""
    figures = list(filter(is_figure, row))
    if not figures or (len(filled(row)) > 2 and header_words(row)):
        return True
    if is_figure(row[0]):
        return row[0] == "0" and row == list(map(str, range(len(row))))  # as pandas numbers columns
    if all(map(_is_year_or_date, figures)):
        return len(figures) > 1 or (
            figures[0].strip().isdigit() and not row[0].rstrip().endswith(":") and not _is_prose(row)
        )
    numbers = [float(cell) for cell in figures if re.fullmatch(r"\d+(\.\d+)?", cell)]
    return len(numbers) == len(row) - 1 > 2 and all(a < b for a, b in pairwise(numbers))


def _is_prose(row: Row) -> bool:
    """A sentence that was split at its commas."""
    return len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])


def _is_comment(row: Row) -> bool:
    return row[0].startswith(("#", "//"))


def _figure_columns(body: Sequence[Row]) -> set[int]:
    found = set()
    for at in range(max(map(len, body), default=0)):
        cells = [row[at] for row in body if at < len(row) and row[at].strip()]
        if 2 * sum(map(is_figure, cells)) > len(cells):
            found.add(at)
    return found


class _Finder:
    def __init__(self, rows: Sequence[Row], lines: Sequence[int]) -> None:
        self._rows, self._lines = rows, lines
        self._filled = [at for at, row in enumerate(rows) if filled(row)]

    def below(self, at: int) -> list[Row]:
        own = (self._rows[other] for other in self._filled if other > at)
        return [row for row in own if not _is_comment(row) or len(row) == len(self._rows[at])][:_BODY]

    def body(self, at: int) -> list[Row]:
        """The rows below that have the width of this one."""
        header = self._rows[at]
        return [
            row for row in self.below(at) if used_width(header) <= len(row) and used_width(row) <= len(header)
        ]

    def fits(self, at: int) -> bool:
        return 2 * len(self.body(at)) >= len(self.below(at))

    def contrast(self, at: int) -> list[str]:
        """Its names above columns of figures."""
        row = self._rows[at]
        cells = (row[column] for column in _figure_columns(self.body(at)) if column < len(row))
        return [cell for cell in cells if cell.strip() and not is_figure(cell)]

    def find(self) -> Header:
        rows, top = self._rows, self._filled[:_MOST_ABOVE]
        first = next((at for at in top if not _is_comment(rows[at])), top[-1])
        chosen = self._commented_header(first)
        for at in top[top.index(chosen) + 1 :]:
            above = [rows[other] for other in top if first <= other < at]
            if len(above) > 40 or sum(len(filled(row)) > 2 for row in above) > 3:
                break
            if _is_names(rows[at]) and not _is_comment(rows[at]) and self._outranks(at, chosen, above):
                chosen = at
        if not _is_names(rows[chosen]):
            what = f"line {self._lines[chosen]} looks like data, and not like a header"
            advice = f"set header_record = false and field_names, or skip_lines = {self._lines[chosen] - 1}"
            raise Ambiguous(what, chosen, advice)
        return self.at(chosen)

    def _commented_header(self, first: int) -> int:
        """Such as "#id,name", right above the first row that is no comment."""
        rows = self._rows
        if not first or not filled(above := rows[first - 1]) or len(above) != len(rows[first]):
            return first
        is_header = not _is_names(rows[first]) or header_words(above) > header_words(rows[first])
        is_header |= not (
            self.contrast(first) or header_words(rows[first]) or _is_prose(above) or len(above) < 2
        )
        return first - 1 if is_header and _is_names(above) else first

    def _outranks(self, at: int, chosen: int, above: list[Row]) -> bool:
        row, rival = self._rows[at], self._rows[chosen]
        names = len(filled(row))
        if not (self.fits(at) and above) or (names < 2 and (len(row) > 1 or len(rival) > 1)):
            return False
        wide = [other for other in above if not _is_title(other, row)]
        if len(wide) > 1 and (names > 2 or not self._are_pairs(above, at)):
            return False
        has_contrast, words, rival_words = bool(self.contrast(at)), header_words(row), header_words(rival)
        is_phrase = len(filled(rival)) == 1 and " " in filled(rival)[0].strip()
        is_set_apart = not filled(self._rows[at - 1])
        if names < 2:  # a single column
            return (
                (is_phrase or is_set_apart)
                and not rival_words
                and bool(words or (is_phrase and (has_contrast or is_set_apart)))
            )
        if _is_names(rival) and len(above) > 1 and len(above[1]) == len(rival) > 1:
            # A table whose rows get wider, with or without a new header, is no title.
            is_repeated = set(map(folded, rival)) <= set(map(folded, row))
            if is_repeated or not (words or has_contrast or is_set_apart or rival[0].rstrip().endswith(":")):
                return False
        if not (_is_names(rival) and self.fits(chosen)):
            return len(rival) > 1 or is_phrase or is_set_apart or has_contrast or words > 0 or not rival_words
        if not self.body(at) and not words:
            return False
        if _is_prose(rival) and not _is_prose(row) and (has_contrast or words):
            return True
        if words != rival_words and (words < rival_words or not wide or has_contrast or is_set_apart):
            return words > rival_words and (not wide or not rival_words or names == 2)
        if (
            not wide
            and (has_contrast or is_set_apart or _style(row) != _style(self.body(at)[0]))
            and (has_contrast or is_phrase or is_set_apart)
        ):
            return True
        if (not wide and is_phrase) or (
            wide and not words and self._is_second_header(at) and not self._are_units(at)
        ):
            one, other = self._lines[chosen], self._lines[at]
            what = f"line {one} or line {other} could be the header"
            raise Ambiguous(what, at, f"set skip_lines to {one - 1} or {other - 1}")
        return False

    def _are_pairs(self, above: list[Row], at: int) -> bool:
        """Above a table of two columns: keys and values that are not shaped as its rows are."""
        figures = _figure_columns(self.body(at))
        unlike = [row for row in above[1:] if {c for c, cell in enumerate(row) if is_figure(cell)} != figures]
        has_colons = all(row[0].rstrip().endswith(":") for row in above[1:])
        return all(len(filled(row)) <= 2 for row in above) and (
            has_colons or (bool(figures) and len(unlike) == len(above) - 1)
        )

    def _is_second_header(self, at: int) -> bool:
        """Whether it has text above each of several columns of figures."""
        names = self.contrast(at)
        is_everywhere = len(names) == len(_figure_columns(self.body(at))) > 1
        return is_everywhere and len(set(names)) > 1 and not any(map(is_null_word, names))

    def _are_units(self, at: int) -> bool:
        row, names = self._rows[at], self.contrast(at)
        others = [cell for cell in filled(row) if cell not in names]
        has_units = any(is_unit(cell) and not is_null_word(cell) for cell in names) and all(
            map(is_unit, names)
        )
        return has_units and not any(map(is_figure, row)) and (len(names) > 1 or all(map(is_unit, others)))

    def at(self, row: int) -> Header:
        following = row + 1
        has_units = following in self._filled and len(self._rows[following]) >= used_width(self._rows[row])
        has_units = (
            has_units
            and not any(map(is_figure, self._rows[following]))
            and self._rows[following] != self._rows[row]
        )
        has_units = has_units and (self._are_units(following) or self._is_second_header(following))
        return Header(row, bool(self.contrast(row)), has_units)

    def with_names(self, wanted: Sequence[str]) -> Header | None:
        names = set(map(folded, wanted))
        counts = {
            at: len(names.intersection(map(folded, self._rows[at]))) for at in self._filled[:_MOST_ABOVE]
        }
        best = max(counts, key=lambda at: (counts[at], counts[at] and self.fits(at)))
        return self.at(best) if counts[best] else None


def _is_title(row: Row, header: Row) -> bool:
    """A line of text, a key and its value, or cells that were merged above several columns."""
    own, names = len(filled(row)), len(filled(header))
    if _is_comment(row) or len(row) < used_width(header):
        return True
    return own < names and (own == 1 or (own == 2 and bool(row[0].strip())) or 2 * own <= names)


def _style(row: Row) -> list[tuple[bool, bool, bool]]:
    return [(cell[:1].isupper(), cell.isupper(), any(map(str.isdigit, cell))) for cell in row]


def find_header(
    rows: Sequence[Row], lines: Sequence[int], wanted: Sequence[str], *, is_first: bool
) -> Header:
    """`rows` are not all empty, and start on `lines`. If it `is_first`, the user has said where it is."""
    finder = _Finder(rows, lines)
    if is_first:
        return finder.at(next(at for at, row in enumerate(rows) if filled(row)))._replace(has_contrast=True)
    if not wanted:
        return finder.find()
    if not (found := finder.with_names(wanted)):
        raise Ambiguous(
            "the header has none of field_names", 0, "if there is no header, set header_record = false"
        )
    return found._replace(has_contrast=True)
