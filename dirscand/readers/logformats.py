"""The formats of web servers' logs: the stock ones, and those that users paste from a configuration."""

import re
import shlex
from functools import lru_cache
from typing import Any

import apachelogs
import pcre2

from dirscand.errors import ConfigError
from dirscand.readers.syslog import MONTHS
from dirscand.readers.templates import Part, Template
from dirscand.records.batch import Record

_COMMON = '%h %l %u %t "%r" %>s %b'
_COMBINED = _COMMON + ' "%{Referer}i" "%{User-Agent}i"'
# One file may mix these. Debian's Apache logs %O in the place of %b, which no line can show.
STOCK = (
    _COMBINED,
    _COMMON,
    _COMBINED + ' "%{X-Forwarded-For}i"',  # nginx's "main"
    "%v:%p " + _COMBINED.replace("%b", "%O"),  # vhost_combined
    "%v:%p " + _COMMON,
    "%v " + _COMBINED,
    "%v " + _COMMON,
    _COMBINED + " %I %O",  # combinedio
)
# These take almost any line. So they are used only for a file that starts with such lines.
LOOSE = {
    "%{Referer}i -> %U": re.compile(r"\S+ -> [/*-].*"),
    "%{User-Agent}i": re.compile(r"-|[\w .-]+/v?\d.*"),
}
_FIELDS = {
    **{"h": "host", "l": "logname", "u": "user", "a": "remoteIp", "A": "localIp", "p": "port", "t": "time"},
    **{"m": "requestMethod", "U": "URL", "H": "requestProtocol", "q": "query", "s": "status"},
    **{"b": "responseBytes", "B": "responseBytes", "O": "sentBytes", "I": "receivedBytes"},
    **{"v": "serverName", "V": "canonicalServerName", "D": "timeServeRequest", "T": "requestTime"},
}
# Any other variable becomes a field of its own name.
_NGINX = {
    **{"remote_addr": "%h", "remote_user": "%u", "request": "%r", "status": "%>s", "body_bytes_sent": "%b"},
    **{"bytes_sent": "%O", "request_length": "%I", "request_method": "%m", "server_protocol": "%H"},
    **{"request_uri": "%U", "server_name": "%v", "host": "%V", "server_port": "%p", "server_addr": "%A"},
    **dict.fromkeys(("time_local", "time_iso8601"), "%{$time}e"),
    "request_time": "%{$requestTime}e",
}
_DIRECTIVE = re.compile(r"(%[0-9,!<>]*(?:\{[^}]*\})?[0-9,!<>]*(?:\^[a-zA-Z]{2}|[a-zA-Z%]))")
_TIME = r"\d\d/[A-Z][a-z]{2}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4}"
_NUMBER = r"-|0|[1-9][0-9]*"
_USUAL = {"s": r"-|[1-9][0-9]{2}", "b": _NUMBER} | dict.fromkeys("BDIOTkp", _NUMBER[2:])
_SHORT_LINE = 400
_STRICTER = {
    r"|\\x[0-9A-Fa-f]{2}|": "|",  # the next alternative takes these too, so each doubled the ways to fail
    r"\[[^]]+\]": r"\[[^][]{1,40}\]",
}


def as_apache_format(pasted: str) -> str:
    """From either server's syntax, with or without the rest of the directive around it."""
    text = pasted.strip()
    try:
        if re.match(r"log_format\s|'[^']*\$", text):
            words = shlex.split(text.removesuffix(";"))
            text = "".join(w for w in words[2 * (words[0] == "log_format") :] if not w.startswith("escape="))
        elif found := re.fullmatch(
            r'(?i:LogFormat\s+)"(.*)"(?:\s+[\w-]+)?|"((?:[^"\\]|\\.)*\\"(?:[^"\\]|\\.)*)"(?:\s+[\w-]+)?', text
        ):
            text = found[1] or found[2]
    except ValueError as error:
        raise ConfigError(f"log_format: {error}") from None
    text = re.sub(r'\\(["t\\])', lambda escape: escape[1].replace("t", "\t"), text)
    if not re.search(r"\$\{?[a-z]", text):
        return text

    def directive(variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        if name.startswith("http_"):
            return f"%{{{name[5:].replace('_', '-').title()}}}i"
        return _NGINX.get(name, f"%{{${name}}}e")

    text = text.replace("%", "%%").replace("$remote_addr - $remote_user", "$remote_addr %l $remote_user")
    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", directive, text.replace("[$time_local]", "%t"))


@lru_cache(maxsize=256)
def _field_name(directive: str) -> str:
    if named := re.fullmatch(r"%.*\{(.*)\}i|%\{\$(.*)\}e", directive):
        return named[2] or "Header" + named[1].replace("-", "").replace("Useragent", "UserAgent")
    return directive if "{" in directive else _FIELDS.get(directive[-1], directive)


def _template(log_format: str) -> Template | None:
    """For lines with no escapes and nothing odd, which is nearly all. It gives what apachelogs would."""
    start, *rest = _DIRECTIVE.split(log_format)
    parts: list[Part] = []
    for directive, then in zip(rest[::2], rest[1::2]):
        letter, field = directive[-1], _field_name(directive)
        if directive == "%t":
            start, parts = (
                (start, [*parts[:-1], parts[-1]._replace(then=parts[-1].then + "[")])
                if parts
                else (start + "[", [])
            )
            parts.append(Part(field, _TIME, "]" + then))
        elif letter == "r" and then.startswith('"'):
            word = r"[!#-\[\]-~]+"
            parts += [
                Part("requestMethod", "[A-Z]+", " "),
                Part("URL", word, " "),
                Part("requestProtocol", r"HTTP/[0-9.]+", then),
            ]
        elif (
            letter in "tr%qCcxXPL"
            or not (then or directive is rest[-2])
            or then[:1].isalnum()
            or not then.isascii()
        ):
            return None
        else:
            left_out = '"\\' + then[:1] + " " * (letter not in "ienoU" or not then) + "," * (letter == "h")
            allowed = "".join(f"\\x{code:02x}" for code in range(32, 127) if chr(code) not in left_out)
            address = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}" if letter in "aA" else None
            word = "[0-9A-Za-z:]" * (letter == "h") + f"[{allowed}]{'*' if letter == 'h' else '+'}"
            parts.append(Part(field, _USUAL.get(letter) or address or word, then))
    return Template(parts, start) if parts else None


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


class LogFormat:
    def __init__(self, log_format: str) -> None:
        try:
            self._parser = apachelogs.LogParser(log_format, encoding="utf-8", errors="backslashreplace")
        except apachelogs.Error as error:
            raise ConfigError(f"log_format: {error}") from None
        self.template = _template(log_format)
        pattern = self._parser._rgx.pattern
        # A host has no space, but a chain of proxies has one after each comma.
        start, is_usual, _ = log_format.partition("%h %l")
        if is_usual and start in ("", "%v ", "%v:%p "):
            host = r"((?:[^ ,]|, ?)*+)"
            server = {"": "", "%v ": r"([^ ,]++)\ ", "%v:%p ": r"([^ ,]+):([0-9]++)\ "}[start]
            after = apachelogs.LogParser(log_format[len(start) + 2 :])._rgx.pattern
            pattern = server + host + after
        self._parser._rgx = _BoundedRegex(pattern)

    def record(self, line: str) -> Record | None:
        # Apache escapes what is not ASCII and apachelogs expects that; other servers do not.
        try:
            entry = self._parser.parse(line.encode().decode("ascii", "backslashreplace"))
        except ValueError:
            return None
        record: Record = {}
        for directive, value in entry.directives.items():
            text = "-" if value is None else str(value)
            if directive[-1] == "t":
                if moment := entry.request_time:  # %b would follow the locale
                    record["time"] = moment.strftime(f"%d/{MONTHS[moment.month - 1]}/%Y:%H:%M:%S %z").strip()
                else:
                    record[_field_name(directive)] = text
            elif directive[-1] != "r":
                record[_field_name(directive)] = text
            elif len(words := text.split(" ")) > 2 and words[0] and "/" in words[-1][1:-1]:
                record |= {
                    "requestMethod": words[0],
                    "URL": " ".join(words[1:-1]),
                    "requestProtocol": words[-1],
                }
            else:  # whatever a port scanner sent
                record |= {"requestMethod": None, "URL": text, "requestProtocol": None}
        return record


log_format = lru_cache(maxsize=64)(LogFormat)
