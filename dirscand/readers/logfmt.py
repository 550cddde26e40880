"""logfmt: key=value pairs, with quotes around values that have spaces."""

import json
import re
from functools import lru_cache

from dirscand.config.handlers import Handler
from dirscand.readers.formats import LineFormat, Run
from dirscand.readers.records import Bad, Item, Parsed
from dirscand.readers.rewriting import MAX_CELLS, QUOTED, LineShape, Rewriting, literal
from dirscand.records.batch import Record, free_name

# A key; "=" if it has a value; the value in quotes, with the closing one; or the bare value.
_pairs = re.compile(r'([^\s=]++)(?:(=)(?:("(?:[^"\\]++|\\.?)*+)("?)|(\S*+)))?', re.S).findall
_MAX_KEYS = 1000
_decode = json.JSONDecoder(strict=False).decode


def _unquoted(opened: str) -> str:
    if "\\" not in opened:
        return opened[1:]
    try:
        text: str = _decode(opened + '"')
        text.encode()
    except ValueError:  # an escape that JSON lacks
        return re.sub(r'\\(["\\])', r"\1", opened[1:])
    return text


def _shape_of(lines: list[bytes]) -> LineShape | None:
    keys = [key for key, *_ in _pairs(lines[0].decode())]
    if not 0 < len(set(keys)) == len(keys) <= MAX_CELLS or sum(map(len, keys)) > 4000:
        return None
    pattern = " ".join(rf"{literal(key)}=({QUOTED}|[!#-\[\]-~]*+)" for key in keys)
    cells = tuple(f"${{{number}}}" for number, _ in enumerate(keys, 1))
    return LineShape(pattern, cells, tuple((key, "string") for key in keys), has_nulls=False)


@lru_cache(maxsize=64)
def _rewriting(_: Handler) -> Rewriting:
    return Rewriting(_shape_of)


class Logfmt(LineFormat):
    skips_blank_lines = True

    def run(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        # Only whole blocks: after a line of another shape, each try would copy the rest.
        found = self.parsing.native and not start and _rewriting(self.handler)(data[:end])
        return Run(Parsed(found, range(first, first + len(found))), end, len(found)) if found else None

    def record(self, line: str) -> Item:
        record: Record = {}
        pairs = _pairs(line) if "=" in line else ()
        if len(pairs) > _MAX_KEYS:
            return Bad(f"a line has more than {_MAX_KEYS:,} keys")
        for key, has_value, opened, closed, bare in pairs:
            if opened and not closed:
                return Bad("not logfmt: a quote is never closed")
            value = _unquoted(opened) if opened else bare if has_value else True
            record[free_name(key, set(record)) if key in record else key] = value
        return record or Bad("not logfmt: it has no key=value")
