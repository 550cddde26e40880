"""A user's regex, applied to records. No record can make it take more than linear time."""

import re
from functools import cached_property, lru_cache
from typing import Any

import pcre2

from dirscand.dating.patterns import with_inline_flags

_STEPS = 100_000  # of backtracking, after which RE2 takes over
_UNNAMED_GROUP = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]])*\]|(\((?!\?))|(\(\?<(?![=!]))", re.S)


class TooCostly(Exception):
    pass


class Expression:
    def __init__(self, text: str, spans_lines: bool = False) -> None:
        self._source = "(?s)" * spans_lines + with_inline_flags(text)
        # PCRE's limit counts the steps of one attempt. So the search for a start is made a part of that.
        anchored = rf"(*NO_AUTO_POSSESS)\A(?s:.*?)(?:{self._source})"
        self._quick, self._patient = (
            pcre2.compile(limit + anchored) for limit in (f"(*LIMIT_MATCH={_STEPS})", "")
        )
        self.names: list[str] = sorted(self._quick.groupindex, key=self._quick.groupindex.get)

    @cached_property
    def linear(self) -> str | None:
        """The pattern for RE2, unless it needs backtracking, as look-aheads do."""
        import pyarrow as pa

        from dirscand.records import arrow

        spelled = _UNNAMED_GROUP.sub(lambda m: "(?:" if m[1] else "(?P<" if m[2] else m[0], self._source)
        try:
            arrow.compute().extract_regex(pa.array([""]), spelled)
        except pa.ArrowInvalid:
            return None
        return spelled

    def groups(self, text: str) -> dict[str, Any] | None:
        """Raises TooCostly."""
        try:
            found = self._quick.match(text)
        except pcre2.LibraryError:
            return self._costly(text)
        return found and {name: found[name] for name in self.names}

    def _costly(self, text: str) -> dict[str, Any] | None:
        import pyarrow as pa

        from dirscand.records import arrow

        if self.linear:
            groups: dict[str, Any] | None = (
                arrow.compute().extract_regex(pa.array([text]), self.linear)[0].as_py()
            )
            return groups
        try:
            found = self._patient.match(text)
        except pcre2.LibraryError:
            raise TooCostly from None
        return found and {name: found[name] for name in self.names}


expression = lru_cache(maxsize=64)(Expression)
