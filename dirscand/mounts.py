"""Network file systems: other hosts' writes raise no events there, and any call may hang."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
MOUNT_TABLE = "/proc/self/mountinfo"
_NETWORK_TYPES = (
    *("nfs", "lustre", "gpfs", "cifs", "smb", "ceph", "fuse", "afs", "9p", "virtiofs", "beegfs"),
    *("panfs", "wekafs", "glusterfs", "gfs2", "ocfs2", "pvfs2", "dvs", "vboxsf"),
)


def network_devices(table: str) -> set[int]:
    devices = set()
    for line in table.splitlines():
        mount, _, source = line.partition(" - ")
        if source.startswith(_NETWORK_TYPES):
            major, minor = mount.split(" ")[2].split(":")
            devices.add(os.makedev(int(major), int(minor)))
    return devices


@lru_cache(maxsize=1024)
def is_network(device: int) -> bool:
    try:
        with open(MOUNT_TABLE, encoding="latin-1") as table:
            return device in network_devices(table.read())
    except FileNotFoundError:
        return True  # unknown, so assume the kind that promises least


def unless_hung(look: Callable[[], T]) -> T | None:
    """What `look` returns; None if that takes over two seconds, as on a dead mount."""
    found: list[T] = []
    thread = threading.Thread(target=lambda: found.append(look()), daemon=True)
    thread.start()
    thread.join(2)
    return found[0] if found else None
