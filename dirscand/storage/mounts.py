"""Network file systems: other hosts' writes raise no events there, and any call may hang."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeVar

T = TypeVar("T")
MOUNT_TABLE = "/proc/self/mountinfo"
# Only these are known to be written by this host alone. Any other kind may be a cluster's, and is polled.
_LOCAL_TYPES = frozenset(
    b"ext2 ext3 ext4 xfs btrfs zfs bcachefs f2fs jfs reiserfs nilfs2 ubifs jffs2 tmpfs ramfs rootfs devtmpfs"
    b" overlay aufs ecryptfs squashfs erofs iso9660 udf vfat msdos exfat ntfs ntfs3 hfsplus".split()
)
_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Mount(NamedTuple):
    id: bytes
    device: int
    point: bytes
    is_local: bool


def parse(table: bytes) -> Iterator[Mount]:
    """The kernel escapes only space, tab, line feed and backslash in it. All other bytes are as they are."""
    for line in filter(None, table.split(b"\n")):
        mount, _, source = line.partition(b" - ")
        number, _, device, _, point, *_ = mount.split(b" ")
        point = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), point)
        major, minor = map(int, device.split(b":"))
        yield Mount(number, os.makedev(major, minor), point, source.partition(b" ")[0] in _LOCAL_TYPES)


def current() -> tuple[Mount, ...]:
    with open(MOUNT_TABLE, "rb") as table:
        return _parsed(table.read())


@lru_cache(maxsize=1)  # each source of a daemon asks once a second
def _parsed(table: bytes) -> tuple[Mount, ...]:
    return tuple(parse(table))


@lru_cache(maxsize=1024)
def is_network(device: int) -> bool:
    try:
        mounts = current()
    except FileNotFoundError:
        return True  # unknown, so assume the kind that promises least
    # btrfs subvolumes and overlays give their files devices that no mount has.
    return any(mount.device == device and not mount.is_local for mount in mounts)


@lru_cache(maxsize=1)
def network_mount_points() -> frozenset[bytes]:
    try:
        return frozenset(
            point for point, mount in {m.point: m for m in current()}.items() if not mount.is_local
        )
    except FileNotFoundError:
        return frozenset()


def forget() -> None:
    """Call when the mounts have changed."""
    is_network.cache_clear()
    network_mount_points.cache_clear()


def unless_hung(look: Callable[[], T]) -> T | None:
    """What `look` returns; None if that takes over a second, as on a dead mount."""
    found: list[T] = []
    thread = threading.Thread(target=lambda: found.append(look()), daemon=True)
    thread.start()
    thread.join(1)
    return found[0] if found else None
