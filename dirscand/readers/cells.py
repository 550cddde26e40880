"""What the cells of a table look like, in the languages that reports most often come in."""

import re

Row = list[str]
_FIGURE = re.compile(
    r"\s*[-+\u2212(]?(?:[$€£¥]\s?)?-?(?:\d|[.,]\d)"
    r"[\d.,:/'\u2019 \xa0\u202fTZ+-]*(?:[eE][+-]?\d+)?\s?[%€$£)]?\s*"
)
_HEADER_WORDS = frozenset(
    """account address age amount anzahl betrag category city code cost count country currency customer
    date datum day department description email event fecha group host id item key label level message month
    montant name nom nombre note number ort preis price prix product qty quantity region score size sku state
    status time timestamp title total type unit url user value weight wert year zip""".split()  # noqa: SIM905
)
_NULL_WORDS = frozenset(
    ("-", "--", "?", "n/a", "na", "nan", "none", "null", "nil", "unknown", "missing", "#n/a")
)
_UNIT = re.compile(
    r"[(\[].{0,20}[)\]]|-+|(?:in )?(?:[%‰#$€£¥°]|°[CFK]|deg ?[CF]?"
    r"|[kKMGTPmcµun]?(?:m|g|s|l|L|B|iB|W|Wh|V|A|Hz|J|N|Pa|bar|bps)"
    r"|hPa|K|t|h|d|[A-Z]{3}|(?i:min|sec|hr|second|minute|hour|day|year|byte|core|count|pc|piece|item|unit|lb|oz"
    r"|ft|mi|mph|percent|pct|ppm|rpm|euro?|dollar|text|string|int|integer|float|number|date|datetime)s?)"
    r"(?:\^?[23²³])?(?:/\w{1,6})?"
)


def filled(row: Row) -> Row:
    return [cell for cell in row if cell.strip(" \t")]


def used_width(row: Row) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip(" \t")), 0)


def is_figure(cell: str) -> bool:
    """A number, an amount, a date or a time."""
    return len(cell) <= 40 and bool(_FIGURE.fullmatch(cell))


def header_words(row: Row) -> int:
    """How many cells are such words as columns are often named by: "id", "Unit price", "start_time"."""
    words = (re.split(r"[ _.-]", cell.strip().lstrip("# ").lower()) for cell in row if len(cell) <= 40)
    return sum(own[-1] in _HEADER_WORDS and len(own) <= 3 for own in words)


def is_null_word(cell: str) -> bool:
    return cell.strip().lower() in _NULL_WORDS


def is_unit(cell: str) -> bool:
    return bool(_UNIT.fullmatch(cell.strip()))
