"""The fields of a web log that are looked up, once for each distinct value: time, browser and place."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from dirscand.config.handlers import Handler
from dirscand.errors import ConfigError, reason
from dirscand.imports import import_extra
from dirscand.readers.syslog import MONTHS
from dirscand.records.batch import Batch
from dirscand.records.column import Column
from dirscand.records.spellings import in_zone

Lookup = Callable[[str], tuple[Any, ...]]
_AGENT_PARTS = {
    "user_agent": ("ua_", ("family", "major", "minor", "patch")),
    "os": ("ua_os_", ("family", "major", "minor", "patch")),
    "device": ("ua_device_", ("family", "brand", "model")),
}
_AGENT = tuple(prefix + name for prefix, names in _AGENT_PARTS.values() for name in names)
_PLACE = ("geo_city_name", "geo_subdivision", "geo_country")
_UNPLACED = ("NA",) * 3


@lru_cache(maxsize=4096)
def _minute(start: str, offset: str, zone: tzinfo) -> int:
    """For "03/Oct/2026:21:59" and " +0200"."""
    iso = f"{start[7:11]}-{MONTHS.index(start[3:6]) + 1:02}-{start[:2]}T{start[12:]}{offset.strip()}"
    return int(in_zone(datetime.fromisoformat(iso), zone).timestamp())


def _stamp(time: str, zone: tzinfo) -> int | None:
    with suppress(ValueError):
        if time[2:3] == "/":
            return (
                _minute(time[:17], time[20:], zone) + seconds if (seconds := int(time[18:20])) <= 60 else None
            )
        return int(in_zone(datetime.fromisoformat(time), zone).timestamp())
    return None


@lru_cache(maxsize=20_000)
def _agent(text: str) -> tuple[Any, ...]:
    result = import_extra("ua_parser", "web").parse(text[:1000]).with_defaults()
    return tuple(
        getattr(getattr(result, part), name) for part, (_, names) in _AGENT_PARTS.items() for name in names
    )


def _place_lookup(path: str) -> Lookup:
    reader, errors = import_extra("geoip2.database", "web").Reader, import_extra("geoip2.errors", "web")
    try:
        database = reader(path)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"geoip_file: {path}: {reason(error)}") from None
    if "City" not in database.metadata().database_type:
        raise ConfigError(f"geoip_file: {path} is not a City database")

    @lru_cache(maxsize=20_000)
    def lookup(host: str) -> tuple[Any, ...]:
        try:
            found = database.city(host)
        except errors.AddressNotFoundError:
            return ("unknown",) * 3
        except ValueError:  # a name, not an address
            return _UNPLACED
        return found.city.name, found.subdivisions.most_specific.iso_code, found.country.iso_code

    return lookup


def _looked_up(column: Column, fields: tuple[str, ...], lookup: Lookup) -> list[Column]:
    values, spread = column.distinct()
    results = list(map(lookup, values))
    return [spread(field, [own[at] for own in results]) for at, field in enumerate(fields)]


class Visitors:
    def __init__(self, handler: Handler) -> None:
        is_named = any(name.startswith("ua_") for name in handler.field_names)
        if is_named:
            import_extra("ua_parser", "web")
        self._has_agents = is_named or (not handler.field_names and bool(find_spec("ua_parser")))
        self._place = _place_lookup(handler.geoip_file) if handler.geoip_file else None

    def __call__(self, batch: Batch, zone: tzinfo, now: float) -> Batch:
        columns, own, refused = list(batch.columns), {c.field: c for c in batch.columns}, {}
        if time := own.get("time"):
            values, spread = time.distinct()
            stamps = [_stamp(text, zone) for text in values]
            columns.insert(list(own).index("time"), spread("stamp", stamps))
            if None in stamps:
                is_bad = spread("", [stamp is None and text != "-" for stamp, text in zip(stamps, values)])
                refused = {row: "its time is not valid" for row, bad in enumerate(is_bad.filled()) if bad}
        if self._has_agents and "HeaderUserAgent" in own:
            columns += _looked_up(own["HeaderUserAgent"], _AGENT, _agent)
        if "host" in own:
            columns += _looked_up(own["host"], _PLACE, self._place or (lambda _: _UNPLACED))
        batch.columns = columns
        return batch.without(refused)
