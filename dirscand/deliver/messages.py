"""What passes between the delivery loop and its workers. None of it is stored."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import msgspec

from dirscand.identity.terms import Terms
from dirscand.ledger.model import Entry, Update
from dirscand.ledger.worklist import Owed
from dirscand.readers.batch import Batch

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Update]).decode


class OnRewrite(Enum):
    """What becomes of a rewritten file's old rows."""

    KEEP = "keep"
    ASK = "keep, and say so"
    WITHDRAW = "withdraw"
    WITHDRAW_CORRECTED = "withdraw them if the file never grew, and else as ASK"


class ReadOptions(NamedTuple):
    terms: Terms
    encode: Callable[[list[Batch]], Any]
    tracked: bool = False  # False: there is no ledger, so files are read whole, as they are
    on_rewrite: OnRewrite = OnRewrite.KEEP


class ReadJob(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A file that is new, or that goes on from `entry`."""

    owed: Owed
    entry: Entry | None = None
    retry: frozenset[int] = frozenset()  # the numbers of rejected records to read again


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


class Parcel:
    """Some of a task's results. Each update that has records stands for one batch in `payload`, in order."""

    __slots__ = ("payload", "second_looks", "size", "updates")

    def __init__(
        self, payload: Any, updates: list[Update], second_looks: list[SecondLook], size: int = 0
    ) -> None:
        self.payload = payload  # encoded for the destination
        self.updates = updates
        self.second_looks = second_looks
        self.size = size  # of the input

    def __reduce__(self) -> tuple[Callable[..., "Parcel"], tuple[object, ...]]:
        return _unpack, (self.payload, _encode(self.updates), self.second_looks, self.size)


def _unpack(payload: Any, updates: bytes, second_looks: list[SecondLook], size: int) -> Parcel:
    return Parcel(payload, _decode(updates), second_looks, size)
