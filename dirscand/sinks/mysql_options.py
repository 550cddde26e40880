"""How to connect to MariaDB or MySQL: by the URL, then the variables, then the option file."""

import os
import re
import ssl
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from dirscand.config.consumer import Destination
from dirscand.errors import ConfigError, reason

_URL_OPTIONS = (
    "unix_socket",
    "read_default_file",
    "ssl_ca",
    "ssl_cert",
    "ssl_key",
    "ssl_mode",
    "user",
    "password",
)
_VARIABLES = {
    "host": "MYSQL_HOST",
    "port": "MYSQL_TCP_PORT",
    "password": "MYSQL_PWD",
    "socket": "MYSQL_UNIX_PORT",
}
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_GROUPS = ("client", "client-server", "client-mariadb")
_MAX_INCLUDES = 10  # deep; the client's own limit
_VALUE = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^#]*?))\s*(?:#.*)?""")
_ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}


def read_option_file(path: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """The client's options, in the syntax of the client itself, which is not that of an INI file."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = file.read().split("\n")
    except FileNotFoundError:
        return
    except OSError as error:
        raise ConfigError(f"{path}: {reason(error)}") from None
    group = ""
    for line in map(str.strip, lines):
        directive, _, place = line.replace("\t", " ").partition(" ")
        if directive in ("!include", "!includedir") and depth < _MAX_INCLUDES:
            for included in _included(place.strip(), is_folder=directive == "!includedir"):
                yield from read_option_file(included, depth + 1)
        elif line.startswith("["):
            group = line[1:].partition("]")[0].strip().lower()
        elif group in _GROUPS and line and line[0] not in "#;!":
            name, equals, rest = line.partition("=")
            value = _VALUE.fullmatch(rest)
            text = next(part for part in value.groups() if part is not None) if value and equals else "1"
            name = name.partition("#")[0].strip().lower().replace("-", "_").removeprefix("loose_")
            yield name, re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text)


def _included(place: str, *, is_folder: bool) -> list[str]:
    if not is_folder:
        return [place]
    try:
        return [os.path.join(place, name) for name in sorted(os.listdir(place)) if name.endswith(".cnf")]
    except OSError as error:
        raise ConfigError(f"!includedir {place}: {reason(error)}") from None


def connection_options(destination: Destination) -> dict[str, Any]:
    """For `pymysql.connect`."""
    try:
        url = urlsplit(destination.target)
        given = {"host": url.hostname, "port": url.port and str(url.port)}
    except ValueError:
        raise ConfigError(f"to: {destination.label} has no valid port") from None
    parameters = dict(parse_qsl(url.query))
    if set(parameters) - set(_URL_OPTIONS):
        raise ConfigError(f"to: a MySQL URL's parameters are {', '.join(_URL_OPTIONS)}")
    given |= {
        "user": unquote(url.username or ""),
        "password": unquote(url.password or "", errors="surrogateescape"),
    }
    given |= {
        "database": unquote(url.path.lstrip("/")),
        "socket": parameters.get("unix_socket"),
        **parameters,
    }
    path = os.path.expanduser(parameters.get("read_default_file", "~/.my.cnf"))
    if "read_default_file" in parameters and not os.path.exists(path):
        raise ConfigError(f"to: read_default_file: there is no {path}")
    variables = {name: os.environ.get(variable) for name, variable in _VARIABLES.items()}
    found: dict[str, Any] = dict(read_option_file(path))
    found |= {name: value for source in (variables, given) for name, value in source.items() if value}

    # As with the client, a socket stands in for "localhost" alone, and never for a host or port.
    is_local = found.get("host", "localhost") == "localhost" and not given["port"]
    if not str(port := found.get("port", "3306")).isdecimal():
        raise ConfigError(f"the MySQL port from {path} or MYSQL_TCP_PORT is not a number")
    return {
        "host": found.get("host"),
        "port": int(port),
        "unix_socket": given["socket"] or (found.get("socket") if is_local else None),
        "bind_address": found.get("bind_address"),
        "user": found.get("user"),
        "password": found.get("password", "").encode(
            errors="surrogateescape"
        ),  # as text it would go as Latin-1
        "database": found.get("database"),
        **_tls_options(found),
    }


def _tls_options(found: dict[str, Any]) -> dict[str, Any]:
    """Where a certificate is named, the server is verified before it gets a password."""
    named = any(found.get(f"ssl_{name}") for name in ("ca", "capath", "cert", "key"))
    verify = found.get("ssl_verify_server_cert", "").lower()
    usual = "verify_identity" if named or verify else "required" if found.get("ssl") == "1" else "preferred"
    if verify in ("0", "off", "false"):
        usual = "verify_ca" if named else "preferred"
    if (mode := found.get("ssl_mode", usual).lower()) not in _SSL_MODES:
        raise ConfigError(f"ssl_mode: {mode!r} is not one of {', '.join(_SSL_MODES)}")
    if mode in ("disabled", "preferred") and not (named and mode == "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    try:
        context = ssl.create_default_context(cafile=found.get("ssl_ca"), capath=found.get("ssl_capath"))
        if found.get("ssl_cert"):
            context.load_cert_chain(found["ssl_cert"], found.get("ssl_key"), found.get("ssl_password", ""))
        if found.get("ssl_cipher"):
            context.set_ciphers(found["ssl_cipher"])
    except OSError as error:
        raise ConfigError(f"ssl_ca, ssl_cert or ssl_key cannot be used: {reason(error)}") from None
    context.verify_flags &= (
        ~ssl.VERIFY_X509_STRICT
    )  # the certificates that servers make for themselves fail it
    context.check_hostname = mode == "verify_identity"
    has_ca = found.get("ssl_ca") or found.get("ssl_capath")
    context.verify_mode = ssl.CERT_REQUIRED if mode.startswith("verify") or has_ca else ssl.CERT_NONE
    return {"ssl": context}
