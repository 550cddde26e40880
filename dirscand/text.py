"""Names, counts and sizes as text for people."""

import os
import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str | bytes) -> str:
    """Escape whatever could move a terminal's cursor, forge a log line or fail to encode."""
    return _UNPRINTABLE.sub(_escape, os.fsdecode(text))


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]


def storable(path: bytes) -> str:
    """A path as valid Unicode, for text columns."""
    return path.decode("utf-8", "backslashreplace")


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"


def duration(seconds: float) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, length = next((pair for pair in units if seconds >= 2 * pair[1]), ("second", 1))
    return counted(round(seconds / length), unit)
