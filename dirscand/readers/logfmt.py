"""logfmt: key=value pairs, with quotes around values that have spaces."""

import json
import re

from dirscand.readers.formats import LineFormat
from dirscand.readers.records import Bad, Item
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


class Logfmt(LineFormat):
    skips_blank_lines = True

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
