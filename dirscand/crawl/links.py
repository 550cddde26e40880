"""Which symlinks are followed."""

import errno
import os
import stat


def _within(path: bytes, folder: bytes) -> bool:
    return (path + b"/").startswith(folder.rstrip(b"/") + b"/")


def follow(root: bytes, path: bytes, outputs: tuple[bytes, ...] = ()) -> os.stat_result | None:
    """What the symlink at `path` leads to; None if it dangles, loops or may not be followed."""
    try:
        found = os.stat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise
    target = os.path.realpath(path)
    if any(_within(target, output) for output in outputs):
        return None
    # Else anyone who can write in the tree could have us read any file that we can.
    if not _within(target, root) and not _link_owners(path) <= {0, os.geteuid(), found.st_uid}:
        return None
    above = path
    while stat.S_ISDIR(found.st_mode) and len(above) > len(root):
        above = os.path.dirname(above)
        if _within(os.path.realpath(above), target):
            return None
    return found


def _link_owners(path: bytes) -> set[int]:
    """The owners of this link and of the links that it points to in turn."""
    owners = set()
    for _ in range(40):  # the kernel's own limit
        found = os.lstat(path)
        if not stat.S_ISLNK(found.st_mode):
            break
        owners.add(found.st_uid)
        path = os.path.join(os.path.dirname(path), os.readlink(path).rstrip(b"/") or b"/")
    return owners


def may_read(root: bytes, path: bytes) -> bool:
    """Whether each symlink between the root and a file is one that we follow."""
    while len(path) > len(root):
        if os.path.islink(path) and not follow(root, path):
            return False
        path = os.path.dirname(path)
    return True
