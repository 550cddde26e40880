"""The container logs of Kubernetes. A long line comes in parts, each but the last marked with a P."""

import re
from typing import Any

from dirscand.readers.formats import LineFormat, Run
from dirscand.readers.records import Bad, Columns, Item, Parsed, wrong_encoding
from dirscand.readers.templates import Part, Template

_TIME = r"\d{4}-\d\d-\d\dT[0-9:.+Z-]+"
_LINE = re.compile(rf"({_TIME}) (stdout|stderr) ([FP])(?::\S*)?(?: (.*))?".encode(), re.S).fullmatch
_WHOLE = Template(
    [
        Part("time", _TIME, " "),
        Part("stream", "stdout|stderr", " "),
        Part("tag", "F", " "),
        Part("message", ".*"),
    ]
)
_first_part = re.compile(rb" std(?:out|err) P").search
_NOT_CRI = Bad("not a container log: it does not start with a time, a stream, and F or P")


class Cri(LineFormat):
    skips_blank_lines = True

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        items: list[Any] = []
        numbers: list[int] = []
        open_lines: dict[bytes, list[bytes]] = {}  # by stream, as a line of stderr may come between two parts
        whole_lines = whole_items = 0
        for at, line in enumerate(lines):
            if found := _LINE(line.removesuffix(b"\r")):
                time, stream, tag, text = found.groups(b"")
                if stream not in open_lines:
                    items.append(open_lines.setdefault(stream, [time, stream]))
                    numbers.append(first + at)
                (open_lines.pop(stream) if tag == b"F" else open_lines[stream]).append(text)
            elif line.strip():
                items.append(_NOT_CRI)
                numbers.append(first + at)
            if final or not open_lines:
                whole_lines, whole_items = at + 1, len(items)
        return Parsed(
            list(map(self._joined, items[:whole_items])), numbers[:whole_items], len(lines) - whole_lines
        )

    def _joined(self, parts: Any) -> Item:
        """A character may be split between two parts."""
        try:
            return (
                parts
                if type(parts) is Bad
                else {
                    "time": parts[0].decode(),
                    "stream": parts[1].decode(),
                    "message": b"".join(parts[2:]).decode(),
                }
            )
        except UnicodeDecodeError:
            return Bad(wrong_encoding(self.handler.encoding))

    def item(self, line: bytes) -> Item:
        found: Item = self.parse([line], 0, True).items[0]
        return found

    def run(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        if part := _first_part(data, start, end):
            end = max(start, data.rfind(b"\n", start, part.start()) + 1)
        return self.run_to(data, start, end, first)

    def columns(self, data: bytes) -> Columns | None:
        from dirscand.records import arrow

        if not (found := _WHOLE.columns(lines := arrow.lines_of(data))):
            return None
        (time, stream, _, message), odd = found
        return self.patched(
            [time, stream, message], {row: self.item(lines[row].as_py().encode()) for row in odd}
        )
