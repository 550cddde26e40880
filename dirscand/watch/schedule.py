"""Which passes are due, what a request needs, and how fresh its answer is. Pure: the time is passed in."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from dirscand.dating.window import Window

CHECKED_PER_REQUEST = 200  # so few unwatched local directories are simply looked at
CATCH_UP_PATIENCE = 1.0  # after a restart, an answer waits this long for what changed meanwhile


class Demand(NamedTuple):
    """A caller's wish for an index that is current."""

    window: Window
    poll: bool = False  # look at all that is not watched, with a quick pass
    exact: bool = False  # and stat every file there, past any cache
    full: bool = False  # do that for the watched directories too
    immutable: bool = False  # the caller takes it that files never change once they are there


class Situation(NamedTuple):
    """What the service knows of its own work."""

    first_pass_done: bool
    catching_up: bool  # it is looking for writes to old files that were made while nobody watched
    all_statted: bool  # every watched file has been statted since its directory was watched
    was_listed_before: bool  # the index holds listings from before this service began
    polled: int  # directories
    unwatchable: int


class Reach(Enum):
    EVERYTHING = "the whole window, from the root"
    UNWATCHED = "each directory that is polled, or cannot be watched"
    UNWATCHABLE = "the few local directories that cannot be watched"
    NOTHING = "nothing"


class Plan(NamedTuple):
    """The pass that a request needs beyond the events."""

    reach: Reach
    full: bool
    exact: bool  # once it is done, the answer holds all that happened before the request


def plan_for(demand: Demand, now: Situation, *, covered: bool) -> Plan:
    """`covered`: the index has listings of all the directories that the window needs."""
    stats_all = demand.full or (demand.exact and not demand.immutable)
    is_behind = not now.first_pass_done or (stats_all and not now.all_statted)
    if demand.full or (demand.poll and is_behind):
        return Plan(Reach.EVERYTHING, stats_all, exact=True)
    if not (covered or now.first_pass_done):
        return Plan(Reach.EVERYTHING, full=False, exact=False)
    if demand.poll:
        return Plan(Reach.UNWATCHED, stats_all, exact=True)
    few = now.unwatchable <= CHECKED_PER_REQUEST
    return Plan(Reach.UNWATCHABLE if few else Reach.NOTHING, full=True, exact=False)


def why_behind(demand: Demand, plan: Plan, now: Situation) -> str | None:
    """Why the answer may lack something that happened before the request. None: it lacks nothing."""
    if plan.exact:
        return None
    # On a very first crawl, every listing is new and watched. Any other may be older than its watch.
    if (now.was_listed_before and not now.first_pass_done) or (now.catching_up and not demand.immutable):
        return "the daemon is catching up"
    if now.polled or plan.reach is Reach.NOTHING:
        return "polled"
    return None if now.all_statted or demand.immutable else "the daemon takes files to be immutable"


@dataclass
class Timer:
    interval: float
    due: float

    def fires(self, now: float) -> bool:
        if fired := now >= self.due:
            self.due = now + self.interval
        return fired
