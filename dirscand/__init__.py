"""Index huge directory trees by time, and load each record in them exactly once."""

from typing import TYPE_CHECKING, Any

from dirscand.errors import ConfigError, DirscandError
from dirscand.problems import Problem

if TYPE_CHECKING:
    from dirscand.ingesting import Result, ingest
    from dirscand.scanner import DirectoryScanner, File

__version__ = "0.1.0"
__all__ = ["ConfigError", "DirectoryScanner", "DirscandError", "File", "Problem", "Result", "ingest"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a command does not pay for the Python interface.
    if name in ("DirectoryScanner", "File"):
        from dirscand import scanner

        return getattr(scanner, name)
    if name in ("Result", "ingest"):
        from dirscand import ingesting

        return getattr(ingesting, name)
    raise AttributeError(f"module 'dirscand' has no attribute {name!r}")
