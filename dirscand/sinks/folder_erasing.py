"""Take records out of a folder's published parts, for `reload` and `on_rewrite = "replace"`."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dirscand.ledger.model import Erasure
from dirscand.sinks.folder_manifest import runs_in


class Cut(NamedTuple):
    """What becomes of one part."""

    name: str
    runs: bytes  # of the rows that stay
    stays: bytes  # 1 or 0 for each of its rows
    is_withdrawn: bytes  # the same for the rows that are kept aside


def cuts_for(parts: dict[str, bytes], erasures: Iterable[Erasure]) -> Iterator[Cut]:
    by_stream: dict[int, list[Erasure]] = defaultdict(list)
    for erasure in sorted(erasures, key=lambda own: own.first):
        by_stream[erasure.stream].append(erasure)
    for name, runs in parts.items():
        if by_stream.keys().isdisjoint(array("q", runs)[0::3]):
            continue
        kept, stays, withdrawn = array("q"), bytearray(), bytearray()
        for stream, first, count in runs_in(runs):
            at, end = first, first + count
            for erasure in [*by_stream.get(stream, ()), Erasure(stream, end, end)]:
                start, stop = min(max(erasure.first, at), end), min(max(erasure.end, at), end)
                kept.extend((stream, at, start - at) if start > at else ())
                stays += b"\1" * (start - at) + b"\0" * (stop - start)
                withdrawn += b"\0" * (start - at) + bytes([erasure.is_correction]) * (stop - start)
                at = stop
        if 0 in stays:
            yield Cut(name, kept.tobytes(), bytes(stays), bytes(withdrawn))
