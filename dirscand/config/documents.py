"""Find and parse configuration files."""

import os
from collections.abc import Iterator
from typing import Any

from dirscand.errors import ConfigError, reason

SYSTEM_CONFIG = "/etc/dirscand/dirscand.toml"
_MAX_BYTES = 16 * 2**20


def xdg_folder(variable: str, default: str) -> str:
    return os.path.join(os.environ.get(variable) or os.path.expanduser(default), "dirscand")


def default_config() -> str | None:
    if named := os.environ.get("DIRSCAND_CONFIG"):
        return named
    own = os.path.join(xdg_folder("XDG_CONFIG_HOME", "~/.config"), "dirscand")
    return next(filter(os.path.exists, (own + ".toml", own + ".json", SYSTEM_CONFIG)), None)


def read_document(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise ValueError("a configuration may not be larger than 16 MiB")
        if path.lower().endswith(".json") or text.lstrip().startswith("{"):
            import json

            document = json.loads(text, object_pairs_hook=_without_repeats)
        else:
            import tomllib

            document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text", "save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: nested too deeply") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: {reason(error)}") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{path}: expected an object of options")
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value and not key.startswith("#"):
            raise ValueError(f"key {key!r} is given twice")
        found[key] = value
    return found


def xdmod_endpoints(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every object in an XDMoD ETL file whose type is directoryscanner, with its key path."""
    pending: list[tuple[str, Any]] = [(key, value) for key, value in reversed(document.items())]
    while pending:
        where, value = pending.pop()
        if isinstance(value, dict) and value.get("type") == "directoryscanner":
            yield where, value
        elif isinstance(value, dict):
            pending += [(f"{where}.{key}", item) for key, item in reversed(value.items())]
        elif isinstance(value, list):
            pending += reversed([(f"{where}[{n}]", item) for n, item in enumerate(value)])
