"""Indexes that nothing has used for `retention` go by themselves. They are only caches."""

import os
import time
from contextlib import suppress

from dirscand.config.source import Source
from dirscand.index import schema
from dirscand.state.folder import State, open_shared
from dirscand.state.locks import Lock


def note_use(state: State, key: str, source: Source) -> None:
    """In a file beside the index's lock: its mtime, with the source's retention and root."""
    with suppress(OSError), open(open_shared(state.path("run", f"{key}.used")), "r+b") as file:
        file.write(b"%20.3f%s" % (source.retention, source.root))


def _is_unused(state: State, key: str, asking: Source) -> bool:
    """For another root's index, `asking` has no say."""
    try:
        with open(state.path("run", f"{key}.used"), "rb") as file:
            used, own, root = os.fstat(file.fileno()).st_mtime, float(file.read(20)), file.read()
    except (FileNotFoundError, ValueError):  # from a release that kept no such file
        used, own, root = os.path.getmtime(state.path("index", f"{key}.db")), Source.retention, b""
    return time.time() - used > (min(own, asking.retention) if root == asking.root else own)


def expire_indexes(state: State, asking: Source, in_use: set[str]) -> None:
    with suppress(FileNotFoundError):
        keys = {name[:-3] for name in os.listdir(state.path("index")) if name.endswith(".db")}
        for key in keys - in_use:
            lock = Lock(state.path("run", f"{key}.lock"))
            with suppress(OSError):
                if _is_unused(state, key, asking) and lock.acquire():
                    schema.discard(state.path("index", f"{key}.db"))
                    os.unlink(state.path("run", f"{key}.used"))
            lock.release()
