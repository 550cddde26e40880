"""Time zones by name."""

import re
import zlib
from datetime import UTC, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

_MACHINE_ZONE = "/etc/localtime"


@lru_cache(maxsize=64)
def zone_named(name: str | None) -> tzinfo:
    """None is the machine's zone. TZ is ignored, because all users share one index."""
    if name is None:
        try:
            with open(_MACHINE_ZONE, "rb") as file:
                return ZoneInfo.from_file(file)
        except FileNotFoundError:
            return UTC
    if name.upper() in ("UTC", "Z", "GMT"):
        return UTC
    if offset := re.fullmatch(r"([+-])([01]\d):?([0-5]\d)?", name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-size if offset[1] == "-" else size)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone such as UTC, +01:00 or Europe/Paris") from None


def machine_zone_checksum() -> int:
    """Changes when the machine's zone does, and with it what dates in names mean."""
    try:
        with open(_MACHINE_ZONE, "rb") as file:
            return zlib.crc32(file.read())
    except FileNotFoundError:
        return 0
