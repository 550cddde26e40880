"""Which devices are network file systems: there, other hosts' writes raise no events."""

import os
from functools import lru_cache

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
