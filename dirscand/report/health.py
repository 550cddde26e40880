"""Whether a consumer needs attention, judged by the work that it has done. Pure."""

from collections.abc import Iterator
from typing import Any

from dirscand.dating.window import timestamp_text
from dirscand.ledger.health import DEFAULT_MAX_LAG, Health
from dirscand.text import counted, duration


def problems_of(
    facts: dict[str, Any],
    health: Health,
    process: str | None,
    max_lag: float | None,
    unseen: float,
    now: float,
) -> Iterator[str]:
    """`facts` are those of `consumers.describe`.

    `process` is the state of the run that has not ended, if any. `unseen` is how long the source has
    gone without a look, so that the backlog may be larger than it seems.
    """
    if health.is_failing and health.last_error:
        yield f"its last run failed at {timestamp_text(health.last_error_time or 0)}: {health.last_error}"
    if process == "gone":
        yield f"its run of {timestamp_text(health.last_attempt or 0)} was killed"
    elif process == "suspended" and health.process:
        yield f"its process {health.process.pid} is suspended"
    elif process and health.waiting_for:
        yield f"it is waiting for {health.waiting_for}"
    idle = now - (health.last_progress or now)
    if max_lag is not None and (facts["lag_seconds"] or 0) > max_lag:
        yield f"its backlog is {duration(facts['lag_seconds'])} old, and max_lag is {duration(max_lag)}"
    elif max_lag is not None and not process and unseen > max_lag:
        yield f"nothing has looked for new files for {duration(unseen)}, and max_lag is {duration(max_lag)}"
    elif max_lag is None and process == "running" and min(idle, facts["lag_seconds"] or 0) > DEFAULT_MAX_LAG:
        yield f"it has a backlog, and has made no progress for {duration(idle)}"
    if health.emptied:
        yield (
            f"{health.emptied} was emptied under it; `reload --start none`"
            " loads it again, `rejects clear` accepts that"
        )
    if facts["rejects"]:
        yield f"{counted(facts['rejects'], 'record')} rejected; see `dirscand rejects`"
    if facts["failed_files"]:
        yield f"{counted(facts['failed_files'], 'file')} failed; see `dirscand rejects`"
    if gaps := facts["possible_gaps"]:
        yield (
            f"possible gap in {gaps[-1]}{f' and {len(gaps) - 1:,} more' * (len(gaps) > 1)};"
            " see `dirscand rejects`"
        )
    if facts["unhandled_files"]:
        yield f"no reader takes {counted(facts['unhandled_files'], 'file')}; set handler, or exclude them"
    if (held := facts["longest_held"]) and held["seconds"] > (max_lag or DEFAULT_MAX_LAG):
        yield f"the end of {held['path']} has been held for {duration(held['seconds'])}: {held['reason']}"
