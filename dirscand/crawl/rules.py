"""A source's options as decisions about names: which are in, and what time they have."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from dirscand.config.source import Selection
from dirscand.dating.layout import Layout
from dirscand.dating.names import NotADate, read_date, read_period
from dirscand.dating.patterns import Pattern, compiled
from dirscand.dating.window import ANY_TIME, EVERYTHING, UNDATED, Window
from dirscand.dating.zones import zone_named
from dirscand.identity.names import bare_live_names
from dirscand.index.blocks import ROTATION_ONLY
from dirscand.storage.base import as_directory, as_prefix, split_path
from dirscand.storage.stamps import NANO, is_unknown, mtimes, split_stamps

_TRANSIT_SUFFIXES = (b".part", b".partial", b".filepart", b".crdownload", b".tmp")
# rsync's temporaries, NFS's deleted-but-open files, the swap and lock files of editors, and our own staging
_TRANSIT_HIDDEN = re.compile(rb"\.(?:.+\.[A-Za-z0-9]{6}|nfs.*|.+\.sw[a-px]|#.*|~lock\..*|dirscand-.*)", re.S)
_TRANSIT_SIGNS = (b"\0.", *(suffix + b"\0" for suffix in _TRANSIT_SUFFIXES))
_TRANSIT_DIRECTORIES = (b"/.~tmp~", b"/_temporary")  # of rsync --delay-updates, and of Spark and Hadoop
_NO_DATE = Window(UNDATED, UNDATED)

# For each way in which a match was no date: how often, and an example.
Misreads = dict[str, tuple[int, bytes]]


class Place(NamedTuple):
    """What a directory's path says."""

    period: Window | None
    subtree_span: Window  # no window outside this needs the directory, or anything below it


def note_misread(misreads: Misreads, kind: str, example: bytes, count: int = 1) -> None:
    before, first = misreads.get(kind, (0, example))
    misreads[kind] = before + count, first


def _optional(text: str | None) -> Pattern | None:
    return compiled(text) if text else None


class Rules:
    def __init__(self, selection: Selection, outputs: tuple[bytes, ...]) -> None:
        self.selection = selection
        self.root = selection.root
        self._below = len(self.root.rstrip(b"/"))
        self._zone = zone_named(selection.timezone)
        self._by_directory = "directory" in selection.last_modified_methods
        self._by_file = "file" in selection.last_modified_methods
        self._file_pattern = _optional(selection.file_pattern)
        self._directory_pattern = _optional(selection.directory_pattern)
        self._pattern_excludes = bool(self._directory_pattern and self._directory_pattern.only_excludes)
        self._file_regex = _optional(selection.last_modified_file_regex)
        self._directory_regex = _optional(selection.last_modified_dir_regex)
        self._layouts = [Layout(template) for template in selection.layout]
        self._outputs = {path + end for path in outputs for end in (b"", b"-wal", b"-shm", b"-journal")}
        self._output_folders = {os.path.dirname(path) for path in outputs}
        self._globs = None
        if selection.exclude:
            from pathspec import GitIgnoreSpec

            self._globs = GitIgnoreSpec.from_lines(selection.exclude)
        self._period_of = lru_cache(maxsize=4096)(self._read_period)
        self._fits_pattern = lru_cache(maxsize=4096)(self._search_name)

    def against_directory(self, path: bytes) -> str | None:
        """Why a directory below the root is not entered, if it is not."""
        below = path[self._below :]
        if 0 <= self.selection.recursion_depth < below.count(b"/"):
            return "is deeper than recursion_depth"
        if path in self._outputs:
            return "is written by dirscand"
        if self._pattern_excludes:
            assert self._directory_pattern
            match = self._directory_pattern.search(below)
            if not match or match.start():
                return "is excluded by directory_pattern"
        return self._against_excluded(path + b"/", below.endswith(_TRANSIT_DIRECTORIES))

    def takes_files_in(self, path: bytes) -> bool:
        return (
            not self._directory_pattern
            or self._pattern_excludes
            or bool(self._directory_pattern.search(path))
        )

    def against_file(self, prefix: bytes, name: bytes) -> str | None:
        """Why a file is left out, if it is. `prefix` is its directory's path with a slash."""
        if not self._fits_pattern(name):
            return "does not match file_pattern"
        if prefix + name in self._outputs:
            return "is written by dirscand"
        return self._against_excluded(prefix + name, self.is_in_transit(name))

    def _search_name(self, name: bytes) -> bool:
        return not self._file_pattern or bool(self._file_pattern.search(name))

    @staticmethod
    def is_in_transit(name: bytes) -> bool:
        return name.endswith(_TRANSIT_SUFFIXES) or bool(_TRANSIT_HIDDEN.fullmatch(name))

    def is_output(self, path: bytes) -> bool:
        return path in self._outputs

    def excludes(self, path: bytes) -> bool:
        """Whether `exclude` names the file, or a folder that it is in."""
        return path.startswith(as_prefix(self.root)) and bool(self._excluded(path))

    def never_reaches(self, path: bytes) -> bool:
        """Whether a directory's files are in no window: it is left out, or `layout` gives it no time."""
        if self.against_directory(path) or not self.takes_files_in(path):
            return True
        place = self.place(path, {})
        return place.subtree_span == _NO_DATE or bool(self._directory_regex and not place.period)

    def against_entering(self, prefix: bytes) -> str | None:
        """Why a crawl does not come to a folder, if it does not."""
        if not prefix.startswith(as_prefix(self.root)):
            return f"it is not under {os.fsdecode(self.root)}"
        folder = self.root
        for part in filter(None, prefix[len(folder) :].split(b"/")):
            if why := self.against_directory(folder := os.path.join(folder, part)):
                return f"the directory {os.fsdecode(folder)} {why}"
        return None

    def against_folder(self, prefix: bytes) -> str | None:
        """Why no file in a folder is selected, if none is."""
        if (why := self.against_entering(prefix)) or self.takes_files_in(as_directory(prefix)):
            return why
        return "its directory does not match directory_pattern"

    def selects(self, prefix: bytes, names: list[bytes]) -> list[bool]:
        """For names that a wider selection has let through, so that none is in transit."""
        wanted = list(map(self._fits_pattern, names)) if self._file_pattern else [True] * len(names)
        return (
            [own and not self._excluded(prefix + name) for own, name in zip(wanted, names)]
            if self._globs
            else wanted
        )

    def selected_live_name(self, prefix: bytes, name: bytes) -> bytes | None:
        """The selected name that an unselected file may be a rotation of: app.log for app.log.1."""
        for live in bare_live_names(name):
            if not self.against_file(prefix, live) and prefix + name not in self._outputs:
                return None if self.is_in_transit(name) else live
        return None

    def indexes(self, prefix: bytes, name: bytes) -> bool:
        return not self.against_file(prefix, name) or bool(self.selected_live_name(prefix, name))

    def indexes_path(self, path: bytes) -> bool:
        prefix, name = split_path(path)
        return not self.against_folder(prefix) and self.indexes(prefix, name)

    @property
    def leaves_out_files(self) -> bool:
        return bool(self._file_pattern or self._globs)

    @property
    def leaves_out_directories(self) -> bool:
        """Whether a rotation can go to a folder under the root whose files no run would see."""
        limits = (
            self._globs,
            self._directory_pattern,
            self._by_directory,
            self.selection.recursion_depth >= 0,
        )
        return any(limits)

    def _against_excluded(self, path: bytes, in_transit: bool) -> str | None:
        excluded = self._excluded(path)
        if in_transit and not excluded:
            # A negation such as "!/keep", which lets in any name there, does not mean half-written files.
            any_name = path.rstrip(b"/").rpartition(b"/")[0] + b"/_"
            if excluded is None or self._excluded(any_name) is False:
                return "looks as if it is still in transit; an exclude such as '!*.tmp' lets it in"
        return "is excluded by exclude" if excluded else None

    def _excluded(self, path: bytes) -> bool | None:
        """None if no glob matches; False if the last that does is a negation."""
        return self._globs.check_file(os.fsdecode(path[self._below + 1 :])).include if self._globs else None

    def takes_all(self, path: bytes, joined_names: bytes) -> bool:
        """A shortcut past `against_file` for the usual directory, in which nothing is left out."""
        if self.leaves_out_files or path in self._output_folders:
            return False
        return not any(map((b"\0" + joined_names + b"\0").__contains__, _TRANSIT_SIGNS))

    def place(self, path: bytes, misreads: Misreads) -> Place:
        if not self._by_directory:
            return Place(None, EVERYTHING)
        try:
            return self._by_layout(path) if self._layouts else self._by_regex(path)
        except NotADate as error:
            note_misread(misreads, str(error), path)
            return Place(None, EVERYTHING)

    def _by_layout(self, path: bytes) -> Place:
        parts = os.fsdecode(path[self._below :].rstrip(b"/")).split("/")[1:]
        fits = [(layout, span) for layout in self._layouts if (span := layout.period(parts, self._zone))]
        if not fits:
            return Place(None, _NO_DATE)
        period = next((span for layout, span in fits if len(parts) >= len(layout.levels)), None)
        span = Window(min(span.start for _, span in fits), max(span.end for _, span in fits))
        return Place(period, span if span != ANY_TIME else EVERYTHING)

    def _by_regex(self, path: bytes) -> Place:
        assert self._directory_regex
        reformat = self.selection.last_modified_dir_regex_reformat
        matches = list(self._directory_regex.matches(path))
        below = [match for match in matches if match.end() > self._below + 1]
        if not matches:
            return Place(None, EVERYTHING)
        period = self._period_of(self._directory_regex.matched_text((below or matches)[0], reformat))
        return Place(period, period if below else EVERYTHING)

    def index_times(
        self, path: bytes, names: Sequence[bytes], stamps: bytes, misreads: Misreads
    ) -> list[int]:
        """As `times`, for names of which some may be in the index only as rotations."""
        prefix = as_prefix(path)
        rotations = (
            {name for name in names if self.against_file(prefix, name)} if self.leaves_out_files else ()
        )
        if not rotations:
            return self.times(path, names, stamps, misreads)
        return [
            ROTATION_ONLY if name in rotations else self.times(path, [name], stamp, misreads)[0]
            for name, stamp in zip(names, split_stamps(stamps))
        ]

    def times(self, path: bytes, names: Sequence[bytes], stamps: bytes, misreads: Misreads) -> list[int]:
        """The derived time of each of these files in one directory."""
        period = self.place(path, {}).period
        if not names or (self._by_directory and not period):
            return [UNDATED] * len(names)
        if period and not self._by_file:
            return [period.start] * len(names)
        if self._file_regex:
            return self._times_in_names(path, names, misreads)
        if is_unknown(stamps):
            return [UNDATED] * len(names)
        return [mtime // NANO for mtime in mtimes(stamps)]

    def _times_in_names(self, path: bytes, names: Sequence[bytes], misreads: Misreads) -> list[int]:
        regex, selection, times = self._file_regex, self.selection, []
        assert regex
        reformat, style = selection.last_modified_file_regex_reformat, selection.last_modified_format
        text, time = None, UNDATED
        for name, match in zip(names, map(regex.search, names)):
            try:
                # Neighbours by name often share their date.
                if match and text != (own := regex.matched_text(match, reformat)):
                    time, text = int(read_date(own, self._zone, style)[0].timestamp()), own
                times.append(time if match else UNDATED)
            except NotADate as error:
                note_misread(misreads, str(error), os.path.join(path, name))
                times.append(UNDATED)
        return times

    def _read_period(self, text: str) -> Window:
        return read_period(text, self._zone, self.selection.last_modified_format)


rules_for = lru_cache(maxsize=64)(Rules)
