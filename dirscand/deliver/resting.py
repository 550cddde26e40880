"""When a daemon's consumer may give up its process, and what it leaves for the next one."""

from typing import TYPE_CHECKING, NamedTuple

from dirscand.ledger.model import UNFINISHED, EntryState

if TYPE_CHECKING:
    from dirscand.deliver.run import ConsumerRun

LINGER = 6.0  # after its last work; a little over the default `settle`
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0  # while a file is held, or could not be read
_ROUTINE = 600.0  # then it looks at its destination, and at files that no index holds


class Parked(NamedTuple):
    """A log that is kept open meanwhile."""

    stream: int
    size: int
    target: bytes | None
    grown: bool
    read_up_to: bytes
    changed_at: float
    stream_on: int | None


class Rest(NamedTuple):
    sequence: int  # of the index; it is woken when that moves on
    seconds: float  # and after so long in any case
    kept: list[Parked]
    was_empty: bool  # its table
    files: int  # delivered so far
    records: int


def seconds_of_rest(run: "ConsumerRun", sequence: int, before: Rest | None, holds_deleted: bool) -> float:
    """Some things change with time alone: a file settles, or comes into the window."""
    source, states = run.consumer.source, run.ledger.state_counts()
    routine = min(_ROUTINE, source.sweep_interval) if states[EntryState.SAMPLED] else _ROUTINE
    is_ahead = source.last_modified_end and run.progress and run.progress.compared != sequence
    if not (is_ahead or holds_deleted or any(states[state] for state in (*UNFINISHED, EntryState.RECENT))):
        return min(routine, 2 * _LONGEST_PAUSE) if states[EntryState.UNINDEXED] else routine
    goes_on = before and before.sequence == sequence and before.seconds <= _LONGEST_PAUSE
    return min(routine, _LONGEST_PAUSE, 2 * before.seconds if before and goes_on else _FIRST_PAUSE)
