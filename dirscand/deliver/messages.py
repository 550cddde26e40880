"""What passes between the delivery loop and its workers. None of it is stored."""

from collections import Counter
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import msgspec

from dirscand.config.source import Source
from dirscand.identity.terms import Terms
from dirscand.ledger.model import Entry, Update
from dirscand.ledger.worklist import Owed
from dirscand.readers.chunk import Chunk
from dirscand.readers.formats import Parsing
from dirscand.readers.shaping import Shape
from dirscand.records.decisions import NO_RELIANCE, Decisions, Reliance
from dirscand.sinks.base import Packing

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Update]).decode


class OnRewrite(Enum):
    """What becomes of a rewritten file's old rows."""

    KEEP = "keep"
    ASK = "keep, and say so"
    WITHDRAW = "withdraw"
    WITHDRAW_CORRECTED = "withdraw them for a correction, and else as ASK"


def _never_grew(entry: Entry) -> bool:
    return not entry.grown


class ReadOptions(NamedTuple):
    terms: Terms
    packing: Packing
    shape: Shape
    decisions: Decisions  # the writer's; a task reads with a copy
    tracked: bool = False  # False: there is no ledger, so files are read whole, as they are
    on_rewrite: OnRewrite = OnRewrite.KEEP
    corrects: Callable[[Entry], bool] = _never_grew  # whether what has replaced this is a correction

    @property
    def parsing(self) -> Parsing:
        shape = self.shape
        return Parsing(
            self.packing.takes_json and not shape.needs_columns,
            shape.needs_columns,
            shape.native,
            self.packing.exact,
            self.packing.needs_arrow or self.packing.takes_arrow,
        )


def shape_for(source: Source, packing: Packing) -> Shape:
    own = packing.as_columns, packing.keeps_types, source.path_fields, packing.file_columns
    return Shape(*own, source.selection.timezone, packing.caps_fields)


class ReadJob(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A file that is new, or that goes on from `entry`."""

    owed: Owed
    entry: Entry | None = None
    retry: frozenset[int] = frozenset()  # the numbers of rejected records to read again
    until: int = 0  # if the file is split: where this range of it ends; 0 for the last
    is_guess: bool = False  # `entry` is where the range before is expected to end


class ReadJobs(list[ReadJob]):
    """One task's share. It travels as msgpack, which is several times faster than pickle at this."""

    def __reduce__(self) -> tuple[Callable[..., list[ReadJob]], tuple[bytes]]:
        return _unpack_jobs, (_encode(self),)


def _unpack_jobs(packed: bytes) -> list[ReadJob]:
    return msgspec.msgpack.decode(packed, type=list[ReadJob])


class SecondLook(NamedTuple):
    """The file was not as expected, or has to settle first."""

    owed: Owed
    after: float = 0.0  # seconds


Step = tuple[Update, Chunk | None]


class Parcel:
    """Some of a task's results. The records in `payload` are in the order of the updates that count them."""

    __slots__ = ("payload", "reliance", "rescued", "second_looks", "size", "updates")

    def __init__(
        self, payload: Any, updates: list[Update], second_looks: list[SecondLook], size: int = 0
    ) -> None:
        self.payload = payload  # encoded for the destination
        self.updates = updates
        self.second_looks = second_looks
        self.size = size  # of the input
        self.reliance = NO_RELIANCE
        self.rescued: Counter[str] = Counter()  # values, by field

    def __reduce__(self) -> tuple[Callable[..., "Parcel"], tuple[object, ...]]:
        return _unpack, (
            self.payload,
            _encode(self.updates),
            self.second_looks,
            self.size,
            self.reliance,
            self.rescued,
        )


def _unpack(
    payload: Any,
    updates: bytes,
    second_looks: list[SecondLook],
    size: int,
    reliance: Reliance,
    rescued: Counter[str],
) -> Parcel:
    parcel = Parcel(payload, _decode(updates), second_looks, size)
    parcel.reliance, parcel.rescued = reliance, rescued
    return parcel
