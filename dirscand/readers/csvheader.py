"""Find a delimited file's separator and its header, below any title."""

import csv
import re
from collections import Counter
from typing import Any, NamedTuple

from dirscand.config.handlers import Handler

_SEPARATORS = ",\t;|"
_SAMPLE = 50


class Layout(NamedTuple):
    separator: str
    skipped: int  # lines above the header
    width: int


def dialect(handler: Handler, separator: str) -> dict[str, Any]:
    quoting = (
        {"quotechar": handler.quote} if handler.quote else {"quoting": csv.QUOTE_NONE, "quotechar": None}
    )
    return {"delimiter": separator[0], "skipinitialspace": separator[1:] == " ", **quoting}


def find_layout(handler: Handler, lines: list[str]) -> Layout:
    skipped = handler.skip_lines
    separators = handler.field_separator or _SEPARATORS
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', "".join(lines[skipped : skipped + 1]), re.I):  # Excel's
        separators, skipped = handler.field_separator or declared[1], skipped + 1
    sample = lines[skipped : skipped + _SAMPLE]
    # A separator that the sample lacks is tried only if it is the first, the default.
    present = [s for s in separators if any(s in line for line in sample)]
    scored = [_layout_with(handler, separator, sample) for separator in present or separators[0]]
    _, layout = max(scored, key=lambda pair: pair[0])
    if layout.width == 1:
        layout = layout._replace(separator=separators[0])
    elif layout.width and not handler.field_separator:
        header = sample[layout.skipped]  # "a, b, c" is typed by hand, and its spaces are no part of any value
        if header.count(layout.separator) == header.count(layout.separator + " "):
            layout = layout._replace(separator=layout.separator + " ")
    return layout._replace(skipped=skipped + layout.skipped)


def _layout_with(handler: Handler, separator: str, sample: list[str]) -> tuple[tuple[int, ...], Layout]:
    reader = csv.reader(sample, **dialect(handler, separator))
    rows: list[tuple[int, list[str]]] = []
    start = 0
    try:
        for row in reader:
            rows.append((start, row))
            start = reader.line_num
    except csv.Error:
        pass  # the row is refused later, with its reason
    filled = [(line, row) for line, row in rows if any(cell.strip() for cell in row)]
    if not filled:
        return (0,), Layout(separator, len(sample), 0)
    widths = Counter(len(row) for _, row in filled)
    width = max(widths, key=lambda size: (widths[size], size))
    if width == 1 and len(filled[0][1]) > 1:  # a header, and rows that are broken
        width = len(filled[0][1])
    header = next((line for line, row in filled if not _is_title(row, width)), filled[0][0])
    # Narrow rows with an empty one below them are a title too.
    table = next(line for line, row in filled if len(row) >= width and line >= header)
    if any(line == table - 1 and not any(row) for line, row in rows):
        header = table
    (_, upper), (below, lower), *_ = [*(pair for pair in filled if pair[0] >= header), (header, [])]
    if _spans_columns(upper, lower):
        header = below
    header_row = next(row for line, row in filled if line == header)
    if not handler.header_record:
        header = filled[0][0]
    # A separator that is only part of the values leaves a first line that looks like a title.
    score = (width > 1, widths[width] - sum(line < header for line, _ in filled), len(header_row))
    return score, Layout(separator, header, width)


def _spans_columns(upper: list[str], lower: list[str]) -> bool:
    """Whether `upper` is a spreadsheet's merged cells, above the real header."""
    names = len(set(lower)) == len(upper) and all(re.search(r"[^\W\d]", cell) for cell in lower)
    return names and upper.count("") >= max(2, len(upper) / 2) and any(upper[1:])


def _is_title(row: list[str], width: int) -> bool:
    """One cell of text, which a spreadsheet pads with empty ones; or a comment."""
    alone = not any(cell.strip() for cell in row[1:]) and (len(row) == 1 or width > 2 or " " in row[0])
    return width > 1 and (alone or (row[0].startswith("#") and len(row) != width))
