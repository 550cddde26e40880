"""What the delivery loop needs of whatever it delivers to."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from dirscand.deliver.stats import RunStats
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Entry
from dirscand.records.decisions import Decisions
from dirscand.sinks.base import Packing

if TYPE_CHECKING:
    from dirscand.deliver.messages import Parcel


class Handing(NamedTuple):
    companions: tuple[str, ...] = ()
    once: bool = False


class Target(ABC):
    """It puts an update into the ledger when, and only when, the records in it count as delivered."""

    packing = Packing()
    whole_files = False  # it takes paths, not records
    handing = Handing()  # how, if so
    can_withdraw = False  # rows that it has had
    is_reloading = False

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.decisions = Decisions.unpacked(ledger.meta.columns)

    @property
    def reading(self) -> tuple[Packing, Decisions]:
        """What readers go by."""
        return self.packing, self.decisions

    def loaded_entries(self) -> Iterator[Entry]:
        """Those that the destination says it has rows of."""
        return iter(())

    def has_unpublished(self) -> bool:
        return False

    def save_decisions(self) -> None:
        """Before the records that were shaped by them count as delivered."""
        self.ledger.meta.columns = self.decisions.packed()

    def expect(self, files: int) -> None:  # noqa: B027
        """Told before each backlog."""

    @abstractmethod
    def add(self, parcel: "Parcel", stats: RunStats) -> Iterator[None]:
        """Yields wherever the run may report progress, or stop."""

    @abstractmethod
    def flush(self, stats: RunStats) -> Iterator[None]:
        """Afterwards, all that was added is in the ledger."""

    def verify(self) -> None:  # noqa: B027
        """Between a follower's passes: if the destination is not as we left it, owe it what it lacks."""

    def is_empty(self) -> bool:
        return False

    def was_emptied(self) -> bool:
        """See `Sink.was_emptied`."""
        return False

    def flush_if_due(self, *, final: bool) -> None:  # noqa: B027
        """Nothing is owed for now, so a folder may publish its next file."""

    def close(self) -> None:  # noqa: B027
        pass
