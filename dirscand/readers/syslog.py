"""Syslog: RFC 3164, RFC 5424, and the files that rsyslog writes."""

import re
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import Any

from dirscand.dating.window import DAY, UNDATED
from dirscand.readers.formats import LineFormat, Run
from dirscand.readers.records import Bad, Columns, Item
from dirscand.readers.templates import Part, Template
from dirscand.records.batch import Batch
from dirscand.records.column import Column
from dirscand.records.spellings import in_zone

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_OLD_TIME = rf"(?:{'|'.join(MONTHS)}) [ 0-3]\d \d\d:\d\d:\d\d"
_ISO_TIME = r"\d{4}-\d\d-\d\dT[0-9:.+Z-]+"
_HOST = r"[^ ]*[^ :]"
_REST = (Part("host", _HOST, " "), Part("tag", r"[^ ]+:", " "), Part("message", ".*"))
_USUAL = (
    Template([Part("time", _ISO_TIME, " "), *_REST]),
    Template([Part("time", _OLD_TIME, " ", 15), *_REST]),
)
_RFC_3164 = re.compile(
    rf"(?:<(\d{{1,3}})>)?({_ISO_TIME}|(?:{'|'.join(MONTHS)}) [ 0-3]?\d(?: \d{{4}})? \d\d:\d\d:\d\d"
    r"(?:\.\d+)?)"
    rf" (?:({_HOST})(?: |\Z))?(?:([^ :\[]++(?:\[[^ \]]*+\])?:|[^ ]+:(?= )) ?)?(.*)",
    re.S | re.A,
).fullmatch
_RFC_5424 = re.compile(
    rf"<(\d{{1,3}})>1 ({_ISO_TIME}|-) (\S++) (\S++) (\S++) (\S++)"
    r' (-|(?:\[(?:[^\]"]++|"(?:[^"\\]++|\\.)*+")*+\])++)'
    r"(?: \ufeff?(.*))?",
    re.S | re.A,
).fullmatch
_FACILITIES = (
    *("kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp"),
    *("ntp", "audit", "alert", "clock", *(f"local{n}" for n in range(8))),
)
_SEVERITIES = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
_AHEAD = 35 * DAY  # a file that is dated by its name may be named for the start of its month


def _program(tag: str | None) -> tuple[str | None, str | None]:
    """For "sshd[12]:", sshd and 12."""
    name, bracket, pid = (tag or "").removesuffix(":").rpartition("[")
    return (name, pid[:-1]) if bracket and pid.endswith("]") else (tag and tag.removesuffix(":"), None)


def _programs(tags: Any) -> list[Column]:
    """`_program` for an Arrow array of tags that all end with a colon."""
    import pyarrow as pa

    from dirscand.records import arrow

    pc = arrow.compute()
    bare = pc.binary_replace_slice(tags, -1, 2**30, "")
    has_pid = pc.and_(pc.ends_with(bare, "]"), pc.match_substring(bare, "["))
    whole = pc.if_else(has_pid, bare, pc.binary_join_element_wise(bare, "[]", ""))
    cut = pc.split_pattern(whole, "[", max_splits=1, reverse=True).flatten()
    apps, pids = (cut.take(pa.arange(at, len(cut), 2)) for at in (0, 1))
    pids = pc.if_else(has_pid, pc.binary_replace_slice(pids, -1, 2**30, ""), None)
    return [Column("app", "string", apps), Column("pid", "string", pids)]


def _with_priority(record: dict[str, Any], priority: str | None) -> Item:
    facility, severity = divmod(int(priority or 0), 8)
    if facility >= len(_FACILITIES):
        return Bad("not syslog: the priority is above 191")
    return (
        record | {"facility": _FACILITIES[facility], "severity": _SEVERITIES[severity]}
        if priority
        else record
    )


@lru_cache(maxsize=4096)
def _stamp(time: str, latest: int, zone: tzinfo) -> int | None:
    """A time without a year is in the last one that does not put it after `latest`."""
    with suppress(ValueError, OverflowError):
        if time[0].isdigit():
            return int(in_zone(datetime.fromisoformat(time), zone).timestamp())
        month, day, *year, clock = time.split()
        last = int(year[0]) if year else datetime.fromtimestamp(latest, zone).year
        for own in range(last, last - 9, -1):  # February 29th may be years back
            with suppress(ValueError):
                moment = datetime.fromisoformat(f"{own}-{MONTHS.index(month) + 1:02}-{int(day):02} {clock}")
                if (stamp := int(in_zone(moment, zone).timestamp())) <= latest or year:
                    return stamp
    return None


def with_stamps(batch: Batch, zone: tzinfo, now: float) -> Batch:
    time, *others = batch.columns
    latests = [int(now if span.time == UNDATED else span.time) // DAY * DAY + _AHEAD for span in batch.spans]

    def stamps(times: Column, latest: int) -> Column:
        values, spread = times.distinct()
        return spread("stamp", [_stamp(own, latest, zone) for own in values])

    if len(set(latests)) == 1:
        stamp = stamps(time, latests[0])
    else:
        parts = (stamps(time.part(a, b), latest) for (_, a, b), latest in zip(batch.ranges(), latests))
        stamp = Column.of("stamp", [own for part in parts for own in part.filled()])
    batch.columns = [time, stamp, *others]
    return batch


class Syslog(LineFormat):
    skips_blank_lines = True

    def record(self, line: str) -> Item:
        if found := _RFC_5424(line):
            priority, *values, message = found.groups()
            time, host, app, pid, kind, data = (None if value == "-" else value for value in values)
            record = {"time": time, "host": host, "app": app, "pid": pid, "message": message or ""}
            return _with_priority(record | {"msgid": kind, "structured_data": data}, priority)
        if usual := _USUAL[not line[:1].isdigit()].record(line):
            priority, (time, host, tag, message) = None, usual.values()
        elif found := _RFC_3164(line):
            priority, time, host, tag, message = found.groups()
        else:
            return Bad("not syslog: it does not start with a time")
        app, pid = _program(tag)
        return _with_priority(
            {"time": time, "host": host, "app": app, "pid": pid, "message": message}, priority
        )

    def run(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        return self.run_to(data, start, end, first)

    def columns(self, data: bytes) -> Columns | None:
        from dirscand.records import arrow

        if not (found := _USUAL[not data[:1].isdigit()].columns(lines := arrow.lines_of(data))):
            return None
        (time, host, tag, message), odd = found
        columns = [time, host, *_programs(tag.values), message]
        return self.patched(columns, {row: self.record(lines[row].as_py()) for row in odd})
