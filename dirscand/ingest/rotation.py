"""The names that log rotation and compression give to a file."""

import re

from dirscand.readers.content import COMPRESSED_SUFFIXES

_NUMBERED = re.compile(rb"(.*[^/])\.([0-9]{1,3})", re.S)
_DATED = re.compile(
    rb"(.*?[^/])(?:[-._](?:(?:19|20)[0-9]{2}-?[0-9]{2}-?[0-9]{2}(?:[-._T]?[0-9]{1,10}){0,3}|[0-9]{10})|\.old|\.bak)",
    re.S,
)


def _uncompressed(name: bytes) -> bytes:
    return name.rpartition(b".")[0] if name.lower().endswith(COMPRESSED_SUFFIXES) else name


def former_names(name: bytes) -> list[bytes]:
    """What a file may have been called before: for a.log.1.gz, a.log.1 and a.log."""
    plain = _uncompressed(name)
    names = [plain] if plain != name else []
    if plain[-1:].isdigit() or plain.endswith((b".old", b".bak")):
        prefix, slash, own = plain.rpartition(b"/")
        if match := _DATED.fullmatch(own) or _NUMBERED.fullmatch(own):
            names.append(prefix + slash + match[1])
    return names


def family(name: bytes) -> tuple[bytes, int]:
    """For a.log.2.gz, a.log and 2. Rotation moves a file to a higher number in its family."""
    plain = _uncompressed(name)
    match = _NUMBERED.fullmatch(plain) if plain[-1:].isdigit() else None
    return (match[1], int(match[2])) if match else (plain, -1)


def is_renumbered(old: bytes, new: bytes) -> bool:
    (old_family, old_number), (new_family, new_number) = family(old), family(new)
    return old != new and old_family == new_family and new_number >= old_number
