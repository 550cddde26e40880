"""Which of the ledger's streams a file continues, if any. When in doubt, none: then it is delivered."""

import os
import sys
from contextlib import suppress

from dirscand.index.blocks import NANO, Stamp
from dirscand.ingest.entries import Stream
from dirscand.ingest.jobs import Job
from dirscand.ingest.rotation import family, former_names, is_renumbered
from dirscand.readers.file import OpenFile
from dirscand.readers.records import Held

COPY_SECONDS = 600  # from the copy to the truncation, at most


class Identity:
    def __init__(self, job: Job, stamp: Stamp, device: int, birth: bytes | None) -> None:
        self._job, self._stamp, self._device, self._birth = job, stamp, device, birth
        named = job.entry and job.entry.stream
        self._named = next((stream for stream in job.candidates if stream.id == named), None)
        # What this path held, unless that has since been followed to another name.
        self.own = self._named if self._named and self._named.path == job.path else None

    def same_inode(self, stream: Stream) -> bool:
        known = (stream.device, Stamp.unpack(stream.stamp).inode)
        same_life = not (stream.birth and self._birth) or stream.birth == self._birth
        return known == (self._device, self._stamp.inode) and same_life

    def _unchanged_or_grown(self, stream: Stream) -> bool:
        before = Stamp.unpack(stream.stamp)
        return before.mtime == self._stamp.mtime or self._stamp.size > before.size

    def unchanged(self) -> Stream | None:
        """The stream that this file is for certain, with nothing new: it was renamed or remounted."""
        for stream in self._job.candidates:
            before = Stamp.unpack(stream.stamp)
            if stream.finished and before[:2] == self._stamp[:2]:
                if stream is self.own:
                    if before.ctime == self._stamp.ctime:
                        return stream
                elif self.same_inode(stream) and (self._birth or before.ctime == self._stamp.ctime):
                    return stream
        return None

    def _eligible(self) -> list[Stream]:
        job = self._job
        by_inode, by_name = [], []
        for stream in job.candidates:
            # The same birth proves the inode. Without one, a reused inode shows by its mtime.
            if self.same_inode(stream) and (
                stream.birth or stream is self.own or self._unchanged_or_grown(stream)
            ):
                by_inode.append(stream)
            elif self._has_its_name(stream):
                by_name.append(stream)
        # A short stream, such as a header alone, is the start of many files: try it last.
        by_name.sort(key=lambda stream: -stream.position.extent)
        return [stream for stream in by_inode + by_name if stream.position.extent]

    def _has_its_name(self, stream: Stream) -> bool:
        job = self._job
        if stream is self._named and job.entry:  # a copy may have taken the stream, and this file live on
            return stream is self.own or Stamp.unpack(job.entry.stamp).inode == self._stamp.inode
        if stream.path in former_names(job.path):
            return True
        if not is_renumbered(stream.path, job.path):
            return False
        # Numbers also name unrelated parts. A real rotation keeps the mtime, or began at the bare name.
        same_second = Stamp.unpack(stream.stamp).mtime // NANO == self._stamp.mtime // NANO
        return not _still_there(stream) and (same_second or stream.origin == family(job.path)[0])

    def continued(self, file: OpenFile) -> Stream | None:
        """The stream that the file starts with; `file` is then ready to read on from its position."""
        for stream in self._eligible():
            before = Stamp.unpack(stream.stamp)
            # Appending is taken on a sample of the old bytes. Any other change has them all checked.
            appended = self.same_inode(stream) and (self._stamp.size > before.size or self._stamp == before)
            if file.continues(stream.position, sampled=appended):
                return stream
        # Of a file that was empty when last read, only the file itself can say what is a copy.
        return next((s for s in self._originals(begun=False) if self._mirrors(s, file, sys.maxsize)), None)

    def _originals(self, *, begun: bool = True) -> list[Stream]:
        formers = former_names(self._job.path)
        return [s for s in self._job.candidates if s.path in formers and bool(s.position.extent) == begun]

    def _is_known_copy(self, stream: Stream) -> bool:
        entry = self._job.entry
        unchanged = entry is not None and entry.state is None and Stamp.unpack(entry.stamp) == self._stamp
        return unchanged and stream is self._named

    def _mirrors(self, stream: Stream, file: OpenFile, limit: int) -> bool:
        """Whether the stream's own file is still there, with all of this one in its first `limit` bytes."""
        if any(map(self.same_inode, self._job.candidates)):
            return False
        with suppress(OSError), open(os.open(stream.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as original:
            found = os.fstat(original.fileno())
            # A new file at that path is the next generation, unless this copy is older than that.
            if found.st_ino == Stamp.unpack(stream.stamp).inode or self._is_known_copy(stream):
                return file.is_start_of(original.fileno(), min(limit, found.st_size))
        return False

    def live_original(self, file: OpenFile) -> Stream | None:
        """The stream that this file is a mere copy of, with nothing to add."""
        for stream in self._originals():
            position = stream.position
            if self._mirrors(
                stream, file, Stamp.unpack(stream.stamp).size if position.by_count else position.extent
            ):
                return stream
        return None

    def outrun(self, file: OpenFile) -> Stream | None:
        """For a file that continues no stream: the stream that it is a shorter copy of, if any."""
        for stream in self._originals():
            if self._is_known_copy(stream):
                return stream  # it was compared with the original, while there was one
            # copytruncate: we read lines that were written just after the copy was made.
            lead = Stamp.unpack(stream.stamp).mtime - self._stamp.mtime
            if 0 <= lead <= COPY_SECONDS * NANO and file.is_earlier_copy(stream.position):
                return stream
        for stream in self._eligible() if not file.patience.settled else ():
            if (stream is self.own or stream is not self._named) and file.may_become(stream.position):
                raise Held("it may be a copy in the making")
        return None


def _still_there(stream: Stream) -> bool:
    try:
        found = os.stat(stream.path)
    except OSError:
        return False
    before = Stamp.unpack(stream.stamp)
    return (found.st_ino, found.st_size, found.st_mtime_ns) == (before.inode, before.size, before.mtime)
