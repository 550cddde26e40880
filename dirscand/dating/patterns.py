"""PCRE patterns, written PHP's way or bare, searched in names as bytes."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any

from dirscand.errors import ConfigError

FLAGS = "imsxuADSUXJn"
_DELIMITED = re.compile(rf"([/#~!@%|;,`+])(.*)\1([{FLAGS}]*)", re.S)
_BRACKETED = re.compile(rf"([{{<(\[])(.*)([}}>)\]])([{FLAGS}]*)", re.S)
_QUOTED_OR_ESCAPE = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\x(?:\{\s*([0-9A-Fa-f]+)\s*\}|([0-9A-Fa-f]{0,2}))|\\.", re.S
)
_MAY_MATCH_DIGIT = re.compile(r"\d|\\[dwSpPNXHV]|(?<!\\)\.|\[\^|\[:")


class TooCostly(ConfigError, ValueError):
    """Matching one name has hit PCRE's limit."""


def _body_and_flags(text: str) -> tuple[str, str]:
    # "/logs/2018/x" has a bare slash inside, so its outer slashes are not delimiters.
    if (found := _DELIMITED.fullmatch(text)) and not (
        found[3] and re.search(rf"(?<!\\){re.escape(found[1])}", found[2])
    ):
        return found[2], found[3]
    if (found := _BRACKETED.fullmatch(text)) and found[1] + found[3] in ("{}", "<>", "()", "[]"):
        opening, body, closing, flags = found.groups()
        depths = accumulate((c == opening) - (c == closing) for c in re.sub(r"\\.", "", body))
        # "(a|b)s" is a good bare pattern. With an anchor before the flags, or an "i", it is not.
        is_php = opening in "{<" or (flags and (body.endswith("$") or (opening, flags[0]) == ("(", "i")))
        if is_php and min(depths, default=0) >= 0:
            return body, flags
    return text, ""


def _with_octal_escapes(body: str) -> str:
    """The binding reads \\x as JavaScript does, and has no switch for that. \\o means the same to both."""

    def octal(escape: re.Match[str]) -> str:
        return (
            f"\\o{{{int(escape[1] or escape[2] or '0', 16):o}}}" if escape[0].startswith("\\x") else escape[0]
        )

    return _QUOTED_OR_ESCAPE.sub(octal, body)


def with_inline_flags(text: str) -> str:
    """For "/abc/i": "(?i)abc"."""
    body, flags = _body_and_flags(text)
    body, inline = _with_octal_escapes(body), "".join(flag for flag in flags if flag in "imsxUJn")
    return (f"(?{inline})" if inline else "") + (rf"\A(?:{body})" if "A" in flags else body)


class Pattern:
    def __init__(self, text: str) -> None:
        import pcre2

        self.body, flags = _body_and_flags(text)
        self._error = pcre2.LibraryError
        try:
            self._compiled = pcre2.compile(
                os.fsencode("(*UTF)(*UCP)" * ("u" in flags) + with_inline_flags(text)), pcre2.ASCII
            )
        except (pcre2.PatternError, pcre2.LibraryError) as error:
            raise ValueError(f"{text!r} is not a valid regular expression: {error}") from None
        self._text = text
        self._unicode = "u" in flags
        self.groups: int = self._compiled.groups
        names = self._compiled.groupindex
        self.group_names = {os.fsdecode(name): names[name] for name in sorted(names, key=names.get)}

    def search(self, subject: bytes, start: int = 0) -> Any:
        """A match or None."""
        if self._unicode:
            subject = subject.decode(errors="replace").encode()
        try:
            return self._compiled.search(subject, start)
        except self._error as error:
            raise TooCostly(f"pattern {self._text!r} cannot be matched: {error}") from None

    def matches(self, subject: bytes) -> Iterator[Any]:
        """The match at each position that has one, from left to right."""
        start = 0
        while start <= len(subject) and (match := self.search(subject, start)):
            yield match
            start = max(match.end(), start + 1)

    @property
    def only_excludes(self) -> bool:
        """Whether the whole pattern is one negative look-ahead."""
        body = re.sub(r"\\.|\[[^]]*\]", "", self.body).removeprefix("^")
        if not body.startswith("(?!"):
            return False
        depth = 0
        for position, character in enumerate(body, 1):
            depth += (character == "(") - (character == ")")
            if depth == 0:
                return position == len(body)
        return False

    @property
    def may_match_date(self) -> bool:
        return bool(_MAY_MATCH_DIGIT.search(re.sub(r"\{[\d,]*\}", "", self.body)))

    def matched_text(self, match: Any, reformat: str | None) -> str:
        if reformat and self.groups:
            return re.sub(
                r"\$\{?(\d\d?)\}?",
                lambda group: os.fsdecode((int(group[1]) <= self.groups and match[int(group[1])]) or b""),
                reformat,
            )
        return str(match[0], "utf-8", "surrogateescape")


@lru_cache(maxsize=128)
def compiled(text: str) -> Pattern:
    return Pattern(text)
