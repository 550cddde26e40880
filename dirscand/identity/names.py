"""The names that rotation, compression and editors give to a file, traced back to its live name.

There is no list of schemes. A rotated name is the live name with a token put in: a number, a date,
or a word such as "old". So `app.log.1.gz`, `app.1.log` and `app-2027-01-02-1.log` all lead to `app.log`.
"""

import re
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

COMPRESSED_SUFFIXES = (b".gz", b".bz2", b".xz", b".zst", b".zstd", b".zip")
# Names are matched by their shape, in which every digit is 0. A million files have few shapes.
_SHAPE = bytes.maketrans(b"123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"000000000abcdefghijklmnopqrstuvwxyz")
_COMPRESSED_SHAPES = tuple(suffix.translate(_SHAPE) for suffix in COMPRESSED_SUFFIXES)
_MONTH = rb"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_PART = rb"(?:0*%s-?0+|w?0+(?:t0+)?z?|old|bak|orig)(?![a-z0])" % _MONTH
_PARTS = re.compile(rb"(?:\A|[-_.:+ ])%s" % _PART)
_TOKEN = re.compile(
    rb"(?:(?:\A|[-_. ])%s|(?<=[a-z])(?:0{8,14}|0000-00-00|0{6}\Z)(?![a-z0]))(?:[-_.:+ ]%s)*" % (_PART, _PART)
)
_DATE = re.compile(rb"0{6,}|0000[-_.]00(?:[-_.]00(?:[t_ ]00(?:[-_.:]00){1,2})?)?(?!0)")
_EXTENSION = re.compile(rb"\.[a-z]+\Z")
_COUNTED = re.compile(rb"(.*?)\D*(?<![0-9])([1-9][0-9]{0,2}|0)\D*", re.S)


class Kind(Enum):
    COMPRESSED = "compressed"  # a.log.gz
    BACKUP = "backup"  # a.log.bak, a.log~
    SUFFIX = "suffix"  # a.log.1, a.log-20270102
    INFIX = "infix"  # a.1.log. People name separate files so too: out_1.json beside out.json.


class LiveName(NamedTuple):
    name: bytes
    kind: Kind
    token: bytes  # what was put in


class _Cut(NamedTuple):
    """The live name is name[:start] + name[end:stop]."""

    start: int
    end: int
    stop: int
    kind: Kind


def uncompressed(name: bytes) -> bytes:
    return name.rpartition(b".")[0] if name.lower().endswith(COMPRESSED_SUFFIXES) else name


def live_names(name: bytes) -> list[LiveName]:
    """What a file may be a rotation of, the closest name first."""
    return [
        LiveName(name[:start] + name[end:stop], kind, name[start:end])
        for start, end, stop, kind in _cuts(name.translate(_SHAPE))
    ]


def bare_live_names(name: bytes) -> list[bytes]:
    """The names alone, for loops over all files."""
    return [name[:start] + name[end:stop] for start, end, stop, _ in _cuts(name.translate(_SHAPE))]


def shapes_of(joined_names: bytes) -> set[bytes]:
    return set(joined_names.translate(_SHAPE).split(b"\0"))


def is_backup(name: bytes) -> bool:
    return any(cut.kind is Kind.BACKUP for cut in _cuts(name.translate(_SHAPE)))


@lru_cache(maxsize=4096)
def _cuts(shape: bytes) -> tuple[_Cut, ...]:
    plain = shape.rpartition(b".")[0] if shape.endswith(_COMPRESSED_SHAPES) else shape
    stop = len(plain)
    cuts = [_Cut(stop, stop, stop, Kind.COMPRESSED)] * (0 < stop < len(shape))
    if plain.endswith(b"~"):
        cuts.append(_Cut(stop - 1, stop, stop, Kind.BACKUP))
    for start, end in _spans(plain):
        head, token, tail = plain[:start], plain[start:end], plain[end:]
        backup = b"bak" in token or b"orig" in token
        if not head:  # 2027-01-02.app.log
            if len(tail) > 1:
                cuts.append(_Cut(0, end + 1, stop, Kind.INFIX))
            continue
        # Nobody compresses only the second of two separate files.
        firm = not tail or stop < len(shape)
        cuts.append(_Cut(start, end, stop, Kind.BACKUP if backup else Kind.SUFFIX if firm else Kind.INFIX))
        if _EXTENSION.fullmatch(tail) and _EXTENSION.search(head) and not backup:
            cuts.append(_Cut(start, end, end, Kind.SUFFIX))  # app.log.1.txt, from logrotate's addextension
    return tuple(sorted(cuts, key=lambda cut: cut.end - cut.start + stop - cut.stop))


def _spans(plain: bytes) -> Iterator[tuple[int, int]]:
    """Each run of numbers; and parts of it, as the live name may have numbers too: worker-1.2.log."""
    for token in list(_TOKEN.finditer(plain))[-4:]:
        start, end = token.span()
        inner = [part.start() for part in _PARTS.finditer(plain, start, end) if part.start() > start]
        dates = [at for at in inner if _DATE.match(plain, at + 1)]
        for date in _DATE.finditer(plain, start, end):  # no date is cut in two
            inner = [at for at in inner if not date.start() < at < date.end()]
        yield from ((at, end) for at in sorted({start, *inner[:1], *inner[-1:], *dates[:1]}))


class Shift(Enum):
    """How one rotated name could become another of the same live name."""

    UP = "up"  # a.log.1 to a.log.2.gz, or to another folder
    DOWN = "down"  # a.2.log to a.1.log, as some Java loggers count
    NEVER = "never"  # a.log-20270101 to a.log-20270102: rotation changes no date


def shift_between(old_token: bytes, new_token: bytes) -> Shift:
    (old_date, old_count), (new_date, new_count) = _date_and_count(old_token), _date_and_count(new_token)
    if old_date and new_date and old_date != new_date:
        return Shift.NEVER
    return Shift.DOWN if new_date == old_date and new_count < old_count else Shift.UP


def is_count(token: bytes) -> bool:
    return bool(_COUNTED.fullmatch(token)) and not _date_and_count(token)[0]


def _date_and_count(token: bytes) -> tuple[bytes, int]:
    """For -2027-01-02-3: 20270102 and 3."""
    counted = _COUNTED.fullmatch(token)
    if counted and len(date := re.sub(rb"\D", b"", counted[1])) not in range(1, 8):
        return date, int(counted[2])
    return re.sub(rb"\D", b"", token), 0


def distance(folder: bytes, other: bytes) -> tuple[int, int]:
    """Steps from one folder to another.

    Among equals, archive/web1/ is nearer to live/web1/ than to live/web2/.
    """
    one, two = folder.split(b"/"), other.split(b"/")
    shared = next((at for at, (a, b) in enumerate(zip(one, two)) if a != b), min(len(one), len(two)))
    return len(one) + len(two) - 2 * shared, -len(set(one[shared:]) & set(two[shared:]))
