"""JSON documents, streamed: the elements of a large array are never all in memory."""

import codecs
import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import accumulate, repeat
from operator import itemgetter
from typing import Any

import msgspec

from dirscand.readers.content import BLOCK
from dirscand.readers.jsonlines import DECODE_AT, JsonLines, checked, holds_records, is_value, syntax_error
from dirscand.readers.records import (
    MAX_CONTAINERS,
    MAX_RECORD,
    TOO_DEEP,
    TOO_LARGE,
    TOO_MANY,
    Bad,
    Parsed,
    Unreadable,
    wrong_encoding,
)

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_TITLE = re.compile(rb"\A\s*+(?:[^\[{\n][^\n]*+\n\s*+){0,5}")
_rest_of_line = re.compile(r".*").match
_filler = re.compile(r"(?:[ \t\r\n,\ufeff]++|\[\]|\{\})*+").match  # [] and {} hold no record
_space = re.compile(r"[ \t\r\n,]*+").match
_NEAR_THE_END = 16  # an error this close to the end of a block may only be a token cut in two


def is_document(head: bytes, whole: bool) -> bool:
    """Whether content that starts with `head` is a document, as opposed to one value a line."""
    first, _, rest = _TITLE.sub(b"", head.removeprefix(codecs.BOM_UTF8), 1).partition(b"\n")
    first = first.rstrip()
    if first.startswith(b"["):
        if not is_value(first):
            return True
        # An array alone on its line is a document, which may be written again with more in it.
        return whole and not rest.strip() and holds_records(json.loads(first.decode("latin-1")))
    if not first.startswith(b"{") or is_value(first):
        return False
    # An object over several lines, unless whole objects follow: then the first line is only broken.
    later = [line.rstrip() for line in rest.split(b"\n", 20)[:20] if line.strip()]
    if first.endswith((b"{", b"[")):
        return True
    return bool(later) and not any(
        line.startswith(b"{") and (first.endswith(b"}") or is_value(line)) for line in later
    )


class DocumentReader:
    """Commas are taken as white space between values, so one too many or too few loses nothing."""

    def __init__(
        self, reader_format: JsonLines, blocks: Iterable[bytes], encoding: str, line: int = 1
    ) -> None:
        self._handler, self._format = reader_format.handler, reader_format
        self._tried: str | None = None  # the text on which the shortcut has had its chance
        self._texts = codecs.iterdecode(blocks, encoding)
        self._text = ""
        self._at = 0
        self._line = line  # of `_counted`
        self._counted = 0

    def read(self) -> Iterator[Parsed]:
        """Each value at the top, or in an array at the top; or with `records`, in the arrays at that path."""
        items: list[Any] = []
        lines: list[int] = []
        size = 0
        try:
            for parsed, length in self._envelopes() if self._handler.records else self._elements(False):
                items += parsed.items
                lines += parsed.lines
                if (size := size + length) >= BLOCK:
                    yield Parsed(items, lines)
                    items, lines, size = [], [], 0
        except Unreadable:
            yield Parsed(items, lines)
            raise
        yield Parsed(items, lines)

    def _elements(self, in_array: bool) -> Iterator[tuple[Parsed, int]]:
        """Records, with about how long their text is. Those of an array end with its closing bracket."""
        while token := self._token():
            if token == ("]" if in_array else "["):
                self._at += 1
                if in_array:
                    return
                yield from self._elements(True)
                continue
            line = self._line_here()
            if in_array and token == "{" and (run := self._many_objects(line)):
                yield run, BLOCK
                continue
            value, length = self._value(line, in_array)
            if (item := self._format.item_of(value)) is not None:
                yield Parsed([item], [line]), length
        if in_array:
            raise self._unclosed("array")

    def _unclosed(self, what: str) -> Unreadable:
        return Unreadable(
            f"line {self._line_here()}: the file ends before its {what} is closed", may_be_unfinished=True
        )

    def _envelopes(self) -> Iterator[tuple[Parsed, int]]:
        """A file may hold several, one after the other or in an array."""
        path = self._handler.records or ""
        while token := self._token():
            line = self._line_here()
            if token in "[]":
                self._at += 1
                continue
            if token != "{":
                self._value(line, False)
            if token != "{" or not (yield from self._within(path)):
                yield Parsed([Bad(f"there is no array at {path!r}; see records")], [line]), 0

    def _within(self, path: str) -> Generator[tuple[Parsed, int], None, bool]:
        """The records at `path` in the object that starts here. Returns whether it has that path."""
        self._at, found = self._at + 1, False
        while (token := self._token(_space)) != "}":
            if not token:
                raise self._unclosed("object")
            key = self._member()
            if type(key) is not str or self._token(_space) != ":":
                raise Unreadable(
                    f"line {self._line_here()}: not JSON: a key is expected", may_be_unfinished=True
                )
            self._at += 1
            token = self._token(_space)
            if key == path and token == "[":
                self._at, found = self._at + 1, True
                yield from self._elements(True)
            elif path.startswith(f"{key}.") and token == "{":
                found |= yield from self._within(path[len(key) + 1 :])
            elif token:
                found |= self._member() is None and key == path
        self._at += 1
        return found

    def _member(self) -> Any:
        value, _ = self._value(line := self._line_here(), False)
        if type(value) is Bad:
            raise Unreadable(f"line {line}: {value.reason}", may_be_unfinished=True)
        return value

    def _many_objects(self, line: int) -> Parsed | None:
        """A shortcut: at one go, all elements up to the last that starts as this one does."""
        text, at = self._text, self._at
        if self._tried is text:
            return None
        self._tried = text
        end = text.rfind(text[at : text.find(":", at, at + 200) + 1] or "\0")
        span = text[at:end]
        try:
            elements = list(map(bytes, _split_array("[" + span.rstrip(" \t\r\n,") + "]")))
        except (ValueError, RecursionError):
            return None
        heights = list(map(bytes.count, elements, repeat(b"\n")))
        gap, uneven = divmod(span.count("\n") - sum(heights), len(elements) or 1)
        if end <= at or uneven or set(map(itemgetter(0), elements)) != {ord("{")}:
            return None
        parsed = self._format.parse(elements, 0, True)
        if len(parsed.items) != len(elements):
            return None
        self._at = end
        return Parsed(parsed.items, list(accumulate([height + gap for height in heights[:-1]], initial=line)))

    def _token(self, filler: Callable[[str, int], Any] = _filler) -> str:
        while True:
            self._at = filler(self._text, self._at).end()
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._read_more():
                return ""

    def _value(self, line: int, in_array: bool) -> tuple[Any, int]:
        while True:
            try:
                value, end = DECODE_AT[self._format.parsing.exact](self._text, self._at)
                if end < len(self._text) or not self._read_more():
                    text, self._at = self._text[self._at : end], end
                    return checked(value, text), len(text)
                continue
            except RecursionError:
                problem = TOO_DEEP
            except ValueError as error:
                cut = isinstance(error, json.JSONDecodeError) and (
                    error.pos > len(self._text) - _NEAR_THE_END or error.msg.startswith("Unterminated")
                )
                if cut and self._read_more():
                    continue
                problem = syntax_error(error)
            if in_array and self._skip_element():
                return Bad(problem), 0
            if not in_array and self._text[self._at] != "{":  # a title, or a comment
                start, self._at = self._at, _rest_of_line(self._text, self._at).end()  # type: ignore[union-attr]
                return Bad(problem), self._at - start
            raise Unreadable(f"line {line}: {problem}", may_be_unfinished=problem != TOO_DEEP)

    def _skip_element(self) -> bool:
        """Go to the next element after a broken one, if the layout shows where that starts."""
        margin = self._text[self._text.rfind("\n", 0, self._at) + 1 : self._at]
        if margin.strip() or "\n" not in self._text[: self._at]:
            return False
        closing = r"|\n(?=\]\s*\Z)"
        following = re.compile(rf"\n{margin}(?=[\[{{])" + closing)
        while not (found := following.search(self._text, self._at)):
            if not self._read_more():
                return False
        self._at = found.end()
        return True

    def _line_here(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _read_more(self) -> bool:
        """Double what is left to parse, so that a large value is not parsed over and over."""
        line = self._line_here()
        if (left := len(self._text) - self._at) > MAX_RECORD:
            raise Unreadable(f"line {line}: {TOO_LARGE}")
        if left > MAX_CONTAINERS and sum(self._text.count(sign, self._at) for sign in "[{") > MAX_CONTAINERS:
            raise Unreadable(f"line {line}: {TOO_MANY}")
        more, size = [], 0
        try:
            for text in self._texts:
                more.append(text)
                if (size := size + len(text)) >= min(left, MAX_RECORD - left):
                    break
        except UnicodeError:
            raise Unreadable(wrong_encoding(self._handler.encoding), may_be_unfinished=True) from None
        if more:
            kept = min(self._at, 200)  # enough to see the margin
            self._text = "".join([self._text[self._at - kept :], *more])
            self._at = self._counted = kept
        return bool(more)
