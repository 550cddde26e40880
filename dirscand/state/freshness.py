"""How fresh an answer from the index is: what was looked at, how deeply, and when."""

from dataclasses import dataclass
from datetime import tzinfo

from dirscand.dating.window import timestamp_text
from dirscand.text import counted


@dataclass(frozen=True)
class Freshness:
    served: bool = False  # by a daemon or a follower, as opposed to this process's own crawl
    behind: str | None = None  # why it may lack writes that were made before the question
    as_of: float | None = None  # when names, and files modified in the day before, were last looked at
    full_as_of: float | None = None  # when every file last was
    has_sizes: bool = False  # the sizes in the index are as current as its names
    skipped_directories: int = 0  # older than `lookback`
    problems: tuple[str, ...] = ()  # what could not be looked at

    def notes(self, zone: tzinfo) -> list[str]:
        notes = []
        if self.behind:
            notes.append(self.behind + (f", as of {timestamp_text(self.as_of, zone)}" if self.as_of else ""))
            if self.as_of and self.has_sizes and (self.full_as_of or 0) < self.as_of + 1:
                when = (
                    f"as of {timestamp_text(self.full_as_of, zone)}" if self.full_as_of else "not looked for"
                )
                notes[-1] += f" (writes to older files: {when})"
        if self.skipped_directories:
            notes.append(
                f"{counted(self.skipped_directories, 'directory')} older than lookback left to scan --full"
            )
        return notes
