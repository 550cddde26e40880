"""What the delivery loop needs of whatever it delivers to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from dirscand.deliver.messages import Parcel
from dirscand.deliver.stats import RunStats
from dirscand.ledger.ledger import Ledger
from dirscand.readers.batch import Batch
from dirscand.sinks.base import as_batches


class Target(ABC):
    """It puts an update into the ledger when, and only when, the records in it count as delivered."""

    encode: Callable[[list[Batch]], Any] = staticmethod(as_batches)
    whole_files = False  # it takes paths, not records
    can_withdraw = False  # rows that it has had

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    def expect(self, files: int) -> None:  # noqa: B027
        """Told before each backlog."""

    @abstractmethod
    def add(self, parcel: Parcel, stats: RunStats) -> Iterator[None]:
        """Yields wherever the run may report progress, or stop."""

    @abstractmethod
    def flush(self, stats: RunStats) -> Iterator[None]:
        """Afterwards, all that was added is in the ledger."""

    def verify(self) -> None:  # noqa: B027
        """Between a follower's passes: if the destination is not as we left it, owe it what it lacks."""

    def was_emptied(self) -> bool:
        """See `Sink.was_emptied`."""
        return False

    def flush_if_due(self, *, final: bool) -> None:  # noqa: B027
        """Nothing is owed for now, so a folder may publish its next file."""

    def close(self) -> None:  # noqa: B027
        pass
