"""The text from which stored names are hashed: those of indexes, and of consumers that have none.

The encoding is fixed. Any change would give every user's state another name.
"""

import hashlib
from collections.abc import Sequence

Value = str | bytes | int | Sequence["Value"]
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def digest_of(value: Value) -> str:
    return hashlib.sha256(encoded(value).encode()).hexdigest()


def encoded(value: Value) -> str:
    """For example: [('exclude', ('*.tmp',)), ('root', b'/logs')]"""
    if isinstance(value, int):
        return f"{value:d}"
    if isinstance(value, bytes):
        return "b" + _quoted(value.decode("latin-1"), only_ascii=True)
    if isinstance(value, str):
        return _quoted(value, only_ascii=False)
    items = ", ".join(map(encoded, value))
    return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"


def _quoted(text: str, *, only_ascii: bool) -> str:
    quote = '"' if "'" in text and '"' not in text else "'"
    escapes = _ESCAPES | {quote: "\\" + quote}

    def spelled(character: str) -> str:
        if character in escapes:
            return escapes[character]
        if character.isprintable() and (character.isascii() or not only_ascii):
            return character
        code = ord(character)
        return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    return quote + "".join(map(spelled, text)) + quote
