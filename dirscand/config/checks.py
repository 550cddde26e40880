"""Check raw values against tables of options, collecting every problem under its key's path."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dirscand.dating.expressions import parse_duration
from dirscand.errors import ConfigError

# Takes the raw value, its key's path and the checker; returns the clean value or raises ValueError.
Check = Callable[[Any, str, "Checker"], Any]
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")


@dataclass
class Checker:
    variables: Mapping[str, str] = field(default_factory=dict)
    folder: str = "."  # where relative paths start
    data_dir: str | None = None
    schema_dir: str | None = None
    problems: list[str] = field(default_factory=list)

    def table(self, raw: Any, where: str, checks: Mapping[str, Check]) -> dict[str, Any]:
        if not isinstance(raw, Mapping):
            self.problems.append(f"{where}: expected a table of options, got {kind_of(raw)}")
            return {}
        clean = {}
        for key, value in raw.items():
            path = f"{where}.{key}" if where else str(key)
            if str(key).startswith("#"):
                continue
            if key not in checks:
                self.problems.append(f"{path}: unknown key{nearest(str(key), checks)}")
            elif value is not None:
                try:
                    clean[key] = checks[key](value, path, self)
                except ValueError as error:
                    self.problems.append(f"{path}: {error}")
        return clean

    def substitute(self, value: str) -> str:
        def lookup(match: re.Match[str]) -> str:
            found = self.variables.get(match[1], os.environ.get(match[1]))
            if found is None:
                raise ValueError(f"variable {match[0]} is not defined; pass --define {match[1]}=VALUE")
            return found

        return _VARIABLE.sub(lookup, value)

    def locate(self, path: str, start: str | None = None) -> str:
        return os.path.abspath(os.path.join(start or self.folder, os.path.expanduser(path)))

    def raise_problems(self) -> None:
        if self.problems:
            raise ConfigError("\n".join(dict.fromkeys(self.problems)))


def nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0.5)
    return f"; did you mean {close[0]!r}?" if close else ""


def kind_of(value: Any) -> str:
    # The value itself may be a secret.
    kinds = {str: "text", bool: "true or false", int: "a number", float: "a fraction", list: "a list"}
    return "a table" if isinstance(value, Mapping) else kinds.get(type(value), type(value).__name__)


def text(value: Any, where: str, checker: Checker) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, str):
        raise ValueError(f"expected text, got {kind_of(value)}")
    return checker.substitute(value)


def filled_text(value: Any, where: str, checker: Checker) -> str:
    found = text(value, where, checker)
    if not found or "\0" in found:
        raise ValueError("must not be empty or hold a NUL character")
    return found


def path(value: Any, where: str, checker: Checker) -> str:
    return checker.locate(filled_text(value, where, checker))


def boolean(value: Any, where: str, checker: Checker) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, got {kind_of(value)}")
    return value


def integer(least: int, most: int = 10**9) -> Check:
    def check(value: Any, where: str, checker: Checker) -> int:
        if type(value) is not int:
            raise ValueError(f"expected a whole number, got {kind_of(value)}")
        if not least <= value <= most:
            raise ValueError(f"must be between {least} and {most:,}")
        return value

    return check


def duration(value: Any, where: str, checker: Checker) -> float:
    return parse_duration(f"{value:f}" if type(value) in (int, float) else text(value, where, checker))


def interval(value: Any, where: str, checker: Checker) -> float:
    if (seconds := duration(value, where, checker)) <= 0:
        raise ValueError("must be more than zero")
    return seconds


def choice(*allowed: str) -> Check:
    def check(value: Any, where: str, checker: Checker) -> str:
        if (word := text(value, where, checker).strip().lower()) not in allowed:
            raise ValueError(f"{word!r} is not one of {', '.join(allowed)}")
        return word

    return check


def text_accepted_by(parse: Callable[[str], object]) -> Check:
    def check(value: Any, where: str, checker: Checker) -> str:
        parse(found := filled_text(value, where, checker))
        return found

    return check


def many(each: Check, *, commas: bool = False) -> Check:
    """A list, or a single value in place of a list of one."""

    def check(value: Any, where: str, checker: Checker) -> tuple[Any, ...]:
        values = value if isinstance(value, list | tuple) else [value]
        if commas and isinstance(value, str):
            values = [part.strip() for part in value.split(",")]
        return tuple(each(item, f"{where}[{n}]", checker) for n, item in enumerate(values))

    return check
