"""Apache and nginx access logs, under XDMoD's field names."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any

import apachelogs
import pcre2

from dirscand.config.handlers import Handler
from dirscand.errors import ConfigError, reason
from dirscand.imports import import_extra
from dirscand.readers.records import Bad, Item, LineFormat, Parsed, Record

_FIELDS = {
    **{"h": "host", "l": "logname", "u": "user", "a": "remoteIp", "A": "localIp", "p": "port"},
    **{"m": "requestMethod", "U": "URL", "H": "requestProtocol", "q": "query", "s": "status"},
    **{"b": "responseBytes", "B": "responseBytes", "O": "sentBytes", "I": "receivedBytes"},
    **{"v": "serverName", "V": "canonicalServerName", "D": "timeServeRequest", "T": "requestTime"},
}
_AGENT_PARTS = {
    "user_agent": ("ua_", ("family", "major", "minor", "patch")),
    "os": ("ua_os_", ("family", "major", "minor", "patch")),
    "device": ("ua_device_", ("family", "brand", "model")),
}
_SHORT_LINE = 400
_STRICTER = {
    r"|\\x[0-9A-Fa-f]{2}|": "|",  # the next alternative takes these too, so each doubled the ways to fail
    r"\[[^]]+\]": r"\[[^][]{1,40}\]",
}
_PLACE = ("geo_city_name", "geo_subdivision", "geo_country")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


@lru_cache(maxsize=256)
def _field_name(directive: str) -> str:
    if header := re.fullmatch(r"%.*\{(.*)\}i", directive):
        return "Header" + header[1].replace("-", "")
    return directive if "{" in directive else _FIELDS.get(directive[-1], directive)


@lru_cache(maxsize=4096)
def _time_fields(moment: datetime, _offset: object) -> Record:
    written = moment.strftime(f"%d/{_MONTHS[moment.month - 1]}/%Y:%H:%M:%S %z")  # %b follows the locale
    return {"stamp": int(moment.timestamp()), "time": written}


def _agent_lookup(handler: Handler) -> Callable[[str], Record] | None:
    try:
        parse = import_extra("ua_parser", "web").parse
    except ConfigError:
        if any(name.startswith("ua_") for name in handler.field_names):
            raise
        return None

    @lru_cache(maxsize=10_000)
    def lookup(agent: str) -> Record:
        result = parse(agent[:1000]).with_defaults()
        return {
            prefix + name: getattr(getattr(result, part), name)
            for part, (prefix, names) in _AGENT_PARTS.items()
            for name in names
        }

    wanted = not handler.field_names or any(name.startswith("ua_") for name in handler.field_names)
    return lookup if wanted else None


def _place_lookup(handler: Handler) -> Callable[[str], Record]:
    unplaced = dict.fromkeys(_PLACE, "NA")
    if not handler.geoip_file:
        return lambda host: unplaced
    reader, errors = import_extra("geoip2.database", "web").Reader, import_extra("geoip2.errors", "web")
    try:
        database = reader(handler.geoip_file)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"geoip_file: {handler.geoip_file}: {reason(error)}") from None
    if "City" not in database.metadata().database_type:
        raise ConfigError(f"geoip_file: {handler.geoip_file} is not a City database")

    @lru_cache(maxsize=10_000)
    def lookup(host: str) -> Record:
        try:
            found = database.city(host)
        except errors.AddressNotFoundError:
            return dict.fromkeys(_PLACE, "unknown")
        except ValueError:  # a name, not an address
            return unplaced
        return dict(
            zip(_PLACE, (found.city.name, found.subdivisions.most_specific.iso_code, found.country.iso_code))
        )

    return lookup


class _BoundedRegex:
    """Takes the place of apachelogs' own regex, whose fields can share a line out in very many ways.

    Visitors choose the user name and the agent, so such a line costs them one request.
    """

    def __init__(self, pattern: str) -> None:
        for loose, strict in _STRICTER.items():
            pattern = pattern.replace(loose, strict)
        self._short = re.compile(pattern)
        self._long = pcre2.compile(pattern, pcre2.ASCII)  # which gives up at its limit of steps

    def fullmatch(self, line: str) -> Any:
        try:
            return (self._short if len(line) <= _SHORT_LINE else self._long).fullmatch(line)
        except pcre2.LibraryError:
            return None


def _parser_for(log_format: str) -> Any:
    parser = apachelogs.LogParser(log_format, encoding="utf-8", errors="backslashreplace")
    pattern = parser._rgx.pattern
    if log_format.startswith("%h "):  # a host has no space, but a chain of proxies has one after each comma
        pattern = r"((?:[^ ,]|, ?)*+)" + pattern[pattern.index(r")\ ") + 1 :]
    parser._rgx = _BoundedRegex(pattern)
    return parser


class WebLog(LineFormat):
    """Has no context, so one serves all files."""

    skips_blank_lines = True

    def __init__(self, handler: Handler) -> None:
        super().__init__(handler)
        formats = [handler.log_format] if handler.log_format else [apachelogs.COMBINED, apachelogs.COMMON]
        try:
            self._parsers = list(map(_parser_for, formats))
        except apachelogs.Error as error:
            raise ConfigError(f"log_format: {error}") from None
        self._agent = _agent_lookup(handler)
        self._place = _place_lookup(handler)

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        # Apache escapes what is not ASCII and apachelogs expects that; other servers do not.
        filled = {
            number: line.strip()
            if line.isascii()
            else line.strip().decode("ascii", "backslashreplace").encode()
            for number, line in enumerate(lines, first)
            if line.strip()
        }
        return Parsed(super().parse(list(filled.values()), first, final).items, list(filled))

    def record(self, line: str) -> Item:
        for parser in self._parsers:
            try:
                return self._fields(parser.parse(line))
            except ValueError:
                continue
        return Bad("does not fit log_format")

    def _fields(self, entry: Any) -> Record:
        record: Record = {}
        for directive, value in entry.directives.items():
            if directive == "%t":
                record |= _time_fields(value, value.utcoffset()) if value else {"stamp": None, "time": "-"}
                continue
            text = "-" if value is None else str(value)
            if directive[-1] != "r":
                record[_field_name(directive)] = text
            elif request := re.fullmatch(r"(\S+) (.*) (\S+/\S+)", text, re.S):
                record["requestMethod"], record["URL"], record["requestProtocol"] = request.groups()
            else:  # whatever a port scanner sent
                record |= {"requestMethod": None, "URL": text, "requestProtocol": None}
        if self._agent and "HeaderUserAgent" in record:
            record |= self._agent(record["HeaderUserAgent"])
        return record | self._place(record["host"]) if "host" in record else record
