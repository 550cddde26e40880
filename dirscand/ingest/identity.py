"""Which of the ledger's streams a file continues, if any. When in doubt, none: then it is delivered."""

import os

from dirscand.index.blocks import NANO, Stamp
from dirscand.ingest.entries import Stream
from dirscand.ingest.jobs import Job
from dirscand.ingest.rotation import former_names, is_renumbered
from dirscand.readers.content import COMPRESSED_SUFFIXES
from dirscand.readers.file import OpenFile
from dirscand.readers.records import Held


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

    def _unchanged_or_grown(self, stream: Stream, precision: int = 1) -> bool:
        before = Stamp.unpack(stream.stamp)
        return before.mtime // precision == self._stamp.mtime // precision or self._stamp.size > before.size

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
        compressed = job.path.endswith(COMPRESSED_SUFFIXES)  # then its size says nothing
        return not _still_there(stream) and (compressed or self._unchanged_or_grown(stream, NANO))

    def continued(self, file: OpenFile) -> Stream | None:
        """The stream that the file starts with; `file` is then ready to read on from its position."""
        for stream in self._eligible():
            before = Stamp.unpack(stream.stamp)
            # Appending is taken on a sample of the old bytes. Any other change has them all checked.
            appended = self.same_inode(stream) and (self._stamp.size > before.size or self._stamp == before)
            if file.continues(stream.position, sampled=appended):
                return stream
        return None

    def outrun(self, file: OpenFile) -> Stream | None:
        """For a file that continues no stream: the stream that it is a shorter copy of, if any."""
        for stream in self._eligible():
            if stream is self._named and stream is not self.own:
                continue
            if not file.patience.settled and file.may_become(stream.position):
                raise Held("it may be a copy in the making")
            # copytruncate: we read lines that were written between the copy and the truncation.
            if stream.path in former_names(self._job.path) and file.is_earlier_copy(stream.position):
                return stream
        return None


def _still_there(stream: Stream) -> bool:
    try:
        found = os.stat(stream.path)
    except OSError:
        return False
    before = Stamp.unpack(stream.stamp)
    return (found.st_ino, found.st_size, found.st_mtime_ns) == (before.inode, before.size, before.mtime)
