"""What a worker is told about the run that its files are part of."""

from typing import NamedTuple

from dirscand.clock import Clock
from dirscand.config.handlers import Handler
from dirscand.identity.compare import Thoroughness
from dirscand.ledger.model import Entry
from dirscand.readers.choosing import choose_handler, is_marker
from dirscand.storage.base import FileStat, Storage
from dirscand.storage.stamps import NANO, Stamp


class Ages(NamedTuple):
    """In seconds, and at least."""

    quiet: float  # since the last write
    stamp: float  # since the last change of any kind
    since: float  # when we first saw the file like this, on our clock


class Terms(NamedTuple):
    storage: Storage
    clock: Clock
    handlers: tuple[Handler, ...]
    settle: float = 0.0
    thoroughness: Thoroughness = Thoroughness(0, 0.0)
    server_clocks: tuple[
        tuple[int, int], ...
    ] = ()  # for each network device, a time that its clock has passed
    history_until: int | None = None  # see the ledger's; None during a consumer's first run
    whole_files: bool = False  # files are handed over unopened, so only their stamps can tell them apart

    def ages(self, stat: FileStat, entry: Entry | None, now: float) -> Ages:
        """Never compares our clock with a server's."""
        since = entry.since if entry and entry.since and (entry.watched or entry.stamp) == stat.stamp else now
        _, mtime, ctime, _ = Stamp.unpack(stat.stamp)
        their_now = self.storage_time(stat.device, now)
        watched = max(0.0, now - since)
        age = their_now - ctime / NANO
        return Ages(max(their_now - mtime / NANO, age, watched), max(age, watched), since)

    def storage_time(self, device: int, now: float) -> float:
        """A time that the clock behind a file's stamp has passed."""
        if not self.storage.can.appends:  # a version is whole as soon as it can be seen
            return float("inf")
        if not self.storage.is_network(device):
            return now
        clocks = dict(self.server_clocks)
        return clocks.get(device, min(clocks.values(), default=0)) / NANO

    def handler_for(self, path: bytes, entry: Entry | None) -> Handler | None:
        """A file whose own name says nothing keeps the reader of its first name."""
        handler = choose_handler(self.handlers, path)
        if entry and entry.first_path != path and not is_marker(path):
            # A pattern may name the folder that a file was moved out of.
            first = choose_handler(self.handlers, entry.first_path)
            is_better = first and (not handler or (first.pattern and not handler.members))
            return first if is_better else handler
        return handler
