"""Apache and nginx access logs, under XDMoD's field names."""

from itertools import chain

from dirscand.readers.formats import LineFormat, Run
from dirscand.readers.logformats import LOOSE, STOCK, LogFormat, as_apache_format, log_format
from dirscand.readers.records import Bad, Columns, Item, Parsed

_SAMPLE = 20
_SIGNS = (" [", '] "')  # of all stock formats
_MISFIT = Bad("does not fit log_format")


def _starts_with_server(line: str) -> bool:
    """A user's name may have spaces, so the number of words does not tell. But %l is nearly always "-"."""
    words = line.partition(" [")[0].split(" ", 4)
    return (
        len(words) > 3
        and words[1] != "-"
        and not words[0].endswith(",")
        and (words[2] == "-" or len(words) == 4)
    )


def _in_any_stock_format(line: str) -> tuple[int, Item]:
    if not all(sign in line for sign in _SIGNS):
        return -1, _MISFIT
    has_server = _starts_with_server(line)
    formats = [(n, log_format(own)) for n, own in enumerate(STOCK) if own.startswith("%v") == has_server]
    # A template takes no line that is meant otherwise, so those come first.
    exact = ((number, own.template and own.template.record(line)) for number, own in formats)
    loose = ((number, own.record(line)) for number, own in formats)
    return next(((number, record) for number, record in chain(exact, loose) if record), (-1, _MISFIT))


class WebLog(LineFormat):
    """With no `log_format`, the context is the number of the stock format that a file starts in."""

    skips_blank_lines = True

    @property
    def _format(self) -> LogFormat:
        if self.handler.log_format:
            return log_format(as_apache_format(self.handler.log_format))
        return log_format((*STOCK, *LOOSE)[self.context or 0])

    def _recognise(self, lines: list[bytes]) -> None:
        if self.context is not None or self.handler.log_format:
            return
        sample = [line.decode(errors="replace").strip() for line in lines[:_SAMPLE] if line.strip()]
        numbers = (number for number, _ in map(_in_any_stock_format, sample) if number >= 0)
        loose = (
            number
            for number, pattern in enumerate(LOOSE.values(), len(STOCK))
            if 2 * sum(bool(pattern.fullmatch(line[:500])) for line in sample) > len(sample)
        )
        self.context = next(numbers, None)
        self.context = next(loose, None) if self.context is None else self.context

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        self._recognise(lines)
        self._own = self._format
        return super().parse(lines, first, final)

    def item(self, line: bytes) -> Item:
        return self.record(line.decode(errors="backslashreplace").strip(" \t\r\n\v\f"))

    def record(self, line: str) -> Item:
        own = self._own
        if record := own.template and own.template.record(line):
            return record
        if self.handler.log_format or (self.context or 0) >= len(STOCK):
            return own.record(line) or _MISFIT
        return _in_any_stock_format(line)[1]

    def run(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        self._recognise(data[start : min(end, start + 2**16)].split(b"\n", _SAMPLE)[:-1])
        self._own = self._format
        return self.run_to(data, start, end, first) if self._own.template else None

    def columns(self, data: bytes) -> Columns | None:
        from dirscand.records import arrow

        if not (found := self._own.template and self._own.template.columns(lines := arrow.lines_of(data))):
            return None
        return self.patched(found[0], {row: self.item(lines[row].as_py().encode()) for row in found[1]})
