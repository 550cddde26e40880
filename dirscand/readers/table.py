"""The rows below a header as records, from delimited text or from a workbook.

Totals, footers and comments are set aside. What only looks like one of them stays data: a company named
Total, or a ticket #123.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, repeat
from typing import Any

from dirscand.config.handlers import Handler
from dirscand.readers.cells import Row, filled, is_figure, used_width
from dirscand.readers.records import SET_ASIDE, Bad, Item, Unreadable, column_names, wrong_encoding
from dirscand.records.spellings import standard_number

MAX_HEADER = 20_000
MAX_FOOTER = 10  # rows
UNDECODED = re.compile("[\udc80-\udcff]")
# Native code must leave rows that start with this to `TableRows`.
TOTAL_ANYWHERE = r"(?i:(?:grand[ _]|sub[-_ ]?|sous-)?total)"
_is_total_anywhere = re.compile(rf"\s*{TOTAL_ANYWHERE}(?i:[se]?(?:[ _:(].{{0,40}})?)\s*").fullmatch
_is_total_at_the_end = re.compile(
    r"(?i)\s*(?:sum|summe|gesamt(?:summe|betrag|ergebnis)?|insgesamt|totaal|somme|suma|soma|summa|razem"
    r"|итого|всего|合计|总计|合計|average|avg|mean|overall)(?:[ :].{0,40})?\s*"
).fullmatch
_is_unmistakable = re.compile(
    r"(?i)\s*(?:(?:grand[ _]|sub[-_ ]?|sous-)total|totals?[ _](?:rows|records|count))"
).match
_has_footer_words = re.compile(
    r"(?i)^\s*(?:[*©]|--|==|\(?\d[\d,]* (?:rows?|records?)\b"
    r"|(?:report )?(?:generated|exported|printed|created)\b"
    r"|(?:source|notes?|rows|records|row count|record count|count):"
    r"|end of\b|page \d|confidential|copyright\b)"
).match
_KEEP = "; if it is data, set skip_footer = 0"
TOTALS = Bad(f"{SET_ASIDE}a row of totals{_KEEP}")
FOOTER = Bad(f"{SET_ASIDE}a footer{_KEEP}")
UNITS = Bad(f"{SET_ASIDE}a second header, such as a row of units")
COMMENT = Bad(f"{SET_ASIDE}a comment")


def names_in(header: Row, handler: Handler) -> list[str]:
    """Empty cells at its end name no columns, unless rows have values there."""
    if any(map(UNDECODED.search, header)):
        raise Unreadable(f"the header is {wrong_encoding(handler.encoding)}")
    if len(header) > MAX_HEADER:
        raise Unreadable(f"the header has more than {MAX_HEADER:,} columns")
    wanted = [*handler.field_names, *(name for name, _ in handler.types if name)]
    names = column_names(header[: used_width(header)], wanted)
    if handler.field_names and not set(names) & set(handler.field_names):
        raise Unreadable(
            "the header has none of field_names; if there is no header, set header_record = false"
        )
    return names


def _label(row: Row) -> str | None:
    """The text of a row that has one, and figures after it."""
    label, *others = filled(row)
    figures = [cell for cell in others if cell.strip() not in ("-", "--")]
    return label if figures and all(map(is_figure, figures)) and not is_figure(label) else None


def _amounts(cell: str) -> list[float]:
    """With a decimal point, and with a decimal comma; NaN where it is no number."""
    amounts = [math.nan] * 2
    for at, mark in enumerate(".,"):
        with suppress(ValueError):
            amounts[at] = float(standard_number(cell.strip(" $€£¥%"), mark))
    return amounts


class TableRows:
    def __init__(
        self, handler: Handler, names: list[str], header: Row | None, all_rows: Callable[[], Iterable[Row]]
    ) -> None:
        """`all_rows` gives the file's rows from the top. It is called only where a row is in doubt."""
        self._handler, self._names, self._header, self._all_rows = handler, names, header, all_rows
        self._finds_footers = handler.skip_footer is None

    def _data_rows(self) -> Iterator[Row]:
        rows = iter(self._all_rows())
        for row in islice(rows, 1200) if self._header else ():
            if row == self._header:
                break
        for row in rows:
            if len(row) >= len(self._names) and filled(row) and row != self._header and not self.may_end(row):
                yield row

    @cached_property
    def _sample(self) -> list[Row]:
        return [row for row in islice(self._data_rows(), 50) if not row[0].startswith(("# ", "##"))]

    def _has_figures(self, column: int) -> bool:
        cells = [row[column] for row in self._sample if column < len(row) and row[column].strip()]
        return bool(cells) and all(map(is_figure, cells))

    def _lacks_what_rows_have(self, row: Row, *, texts_only: bool) -> bool:
        blank = (at for at in range(len(self._names)) if at >= len(row) or not row[at].strip())
        return bool(self._sample) and any(
            all(other[at].strip() for other in self._sample) and not (texts_only and self._has_figures(at))
            for at in blank
        )

    def _is_unlike_data(self, row: Row, label: str) -> bool:
        """For a row that starts with a word for a total."""
        is_misplaced = len(row) < len(self._names) or self._has_figures(row.index(label))
        return (
            is_misplaced or bool(_is_unmistakable(label)) or self._lacks_what_rows_have(row, texts_only=True)
        )

    def _adds_up(self, row: Row) -> bool:
        """Whether one of its figures is the sum of its column."""
        wanted = {at: _amounts(cell) for at, cell in enumerate(row[: len(self._names)]) if is_figure(cell)}
        sums, count = {at: [0.0, 0.0] for at in wanted}, 0
        for count, other in enumerate(self._data_rows(), 1):  # noqa: B007
            for at, own in sums.items():
                own[:] = [a if math.isnan(b) else a + b for a, b in zip(own, _amounts(other[at]))]
        pairs = (pair for at in wanted for pair in zip(wanted[at], sums[at]))
        # Each figure may have been rounded by itself.
        return any(
            a and math.isclose(a, b, rel_tol=1e-6, abs_tol=0.005 * min(count, 100) * (a % 1 > 0))
            for a, b in pairs
        )

    def may_end(self, row: Row) -> bool:
        """Whether it could be a footer, if nothing but footers follow it."""
        if not self._finds_footers or not (cells := filled(row)) or len(self._names) < 2:
            return False
        if _is_total_anywhere(cells[0]) or _is_total_at_the_end(cells[0]):
            return len(cells) == 1 or bool(_label(row))
        is_sparse = len(row) < len(self._names) or len(cells) < min(3, len(self._names))
        is_text = len(cells) == 1 and " " in cells[0].strip() and not is_figure(cells[0])
        return is_sparse and bool(row[0].strip()) and (is_text or bool(_has_footer_words(cells[0])))

    def footers(self, rows: Sequence[Row]) -> list[Bad | None]:
        """For a file's last rows, each of which `may_end`. None: it is read as any other."""
        found: list[Bad | None] = [None] * len(rows)
        for at, row in reversed(list(enumerate(rows))):
            first = filled(row)[0]
            if (label := _label(row)) and (_is_total_anywhere(label) or _is_total_at_the_end(label)):
                found[at] = TOTALS if self._is_unlike_data(row, label) or self._adds_up(row) else None
            else:
                is_sentence = bool(_has_footer_words(first)) or first.count(" ") > 2 or first.endswith(".")
                is_sparse = len(row) < len(self._names) or self._lacks_what_rows_have(row, texts_only=False)
                found[at] = FOOTER if is_sparse and (is_sentence or self._has_figures(0)) else None
        return found

    def _is_comment(self, row: Row) -> bool:
        if self._handler.comment or not row[0].startswith("#"):
            return False
        if any(other[0].startswith("#") for other in self._sample):
            return False
        is_spaced = row[0].startswith(("# ", "##"))
        if len(row) < len(self._names) or used_width(row) > len(self._header or self._names):
            return True
        misfits = (at for at, cell in enumerate(row) if not is_figure(cell) and self._has_figures(at))
        return is_spaced and (any(True for _ in misfits) or (len(row) > 1 and len(filled(row)) == 1))

    @cached_property
    def _doubtful_start(self) -> Callable[[str], object]:
        own = [re.escape(cell.strip()) + r"\s*\Z" for cell in filled(self._header or [])[:1]]
        return re.compile(rf"\s*(?:#|\Z|{'|'.join([TOTAL_ANYWHERE, *own])})").match

    def plain_records(self, rows: Sequence[Sequence[Any]]) -> list[Item] | None:
        """A shortcut past `item` for a workbook's rows, if their first cells leave no doubt."""
        firsts = [row[0] for row in rows]
        if set(map(len, rows)) != {len(self._names)} or None in firsts:
            return None
        if any(map(self._doubtful_start, map(str, firsts))):
            return None
        return list(map(dict, map(zip, repeat(self._names), rows)))

    def item(self, row: Row, values: Sequence[Any] | None = None) -> Item | None:
        """A workbook's cells have `values`, of which `row` is the text."""
        names, header = self._names, self._header
        if (
            not (cells := filled(row))
            or row == header
            or [cell.strip() for cell in cells] == names == filled(header or [])
        ):
            return None
        if UNDECODED.search("".join(row)):
            return Bad(wrong_encoding(self._handler.encoding))
        if self._is_comment(row):
            return COMMENT
        is_total = self._finds_footers and _is_total_anywhere(cells[0]) and _label(row)
        if is_total and self._is_unlike_data(row, cells[0]):
            return TOTALS
        record, extra = dict(zip(names, values or row)), row[len(names) :]
        if any(extra) and header and used_width(row) <= len(header):
            own = (values or row)[len(names) :]
            record |= {
                f"column_{at}": own[at - len(names) - 1]
                for at, cell in enumerate(extra, len(names) + 1)
                if cell
            }
        elif any(extra) or len(row) < len(names):
            expected = f"the header has {len(names)}" if header else f"field_names has {len(names)}"
            return Bad(
                f"{len(row)} fields, but {expected};"
                " see field_separator, skip_lines and last_field_takes_rest"
            )
        return record

    def end_of(self, rows: Sequence[Row]) -> int:
        """Where the rows start that could be a footer, or that `skip_footer` says are one."""
        end, left = len(rows), self._handler.skip_footer or MAX_FOOTER
        for at in range(len(rows) - 1, -1, -1):
            if filled(rows[at]):
                if not left or not (self._handler.skip_footer or self.may_end(rows[at])):
                    break
                end, left = at, left - 1
        return end

    def last_items(
        self, rows: Sequence[Row], values: Sequence[Any] = ()
    ) -> Iterator[tuple[int, Item | None]]:
        """For the rows from `end_of` on, once it is known that no more follow."""
        own = [at for at, row in enumerate(rows) if filled(row) and not self._handler.skip_footer]
        for at, footer in zip(own, self.footers([rows[at] for at in own])):
            yield at, footer or self.item(rows[at], values[at] if values else None)
