"""Messages on standard error: safe for terminals, ranked for the journal, and not repeated."""

import logging
import os
import sys
import time

from dirscand.text import printable

_SYSLOG_PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4}
_QUIET_SECONDS = 600.0
_MAX_REMEMBERED = 1000
said_lately: dict[
    str, tuple[float, int]
] = {}  # warnings: when each was logged, and how often it was not since


def _to_journal() -> bool:
    found = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}"


class _Handler(logging.Handler):
    def __init__(self, service: bool) -> None:
        super().__init__()
        self._service = service
        self._journal = _to_journal()

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            if self._service and not (text := self._collapsed(text)):
                return
            text = f"{record.levelname.lower()}: {text}"
        if record.exc_info:
            text += "\n" + logging.Formatter().formatException(record.exc_info)
        if self._journal:
            text = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 6)}>{text}"
        elif self._service:
            text = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}"
        try:
            sys.stderr.write(text + "\n")
            sys.stderr.flush()
        except OSError:
            pass  # a full disk or a closed pipe under the log must not stop the work

    def _collapsed(self, text: str) -> str:
        now = time.monotonic()
        said, unsaid = said_lately.get(text, (-_QUIET_SECONDS, 0))
        if now - said < _QUIET_SECONDS:
            said_lately[text] = said, unsaid + 1
            return ""
        if len(said_lately) >= _MAX_REMEMBERED:
            said_lately.clear()
        said_lately[text] = now, 0
        return f"{text} (and {unsaid:,} times since this was last logged)" if unsaid else text


def log_to_stderr(*, service: bool = False) -> None:
    """A `service` runs for long, so its lines are dated and its repeated warnings collapsed."""
    logger = logging.getLogger("dirscand")
    logger.handlers = [_Handler(service)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
