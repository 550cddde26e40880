"""Which symlinks are followed.

Anyone who can write in the tree, or in a folder that a link leads through, could otherwise have us
read any file that we can. So a path may leave the root only if each link on its way belongs to root,
to us, or to the owner of what it leads to.
"""

import errno
import os
import stat
from typing import NamedTuple

from dirscand.storage.base import as_prefix

_MAX_LINKS = 40  # the kernel's own limit
NOT_FOLLOWED = "it is behind a symlink that leaves the root and belongs to another user"


class Route(NamedTuple):
    path: bytes  # without any link in it
    found: os.stat_result
    link_owners: set[int]


def within(path: bytes, folder: bytes) -> bool:
    return (path + b"/").startswith(as_prefix(folder))


def walk(path: bytes) -> Route:
    """Resolve a path name by name.

    Each name is opened in the one before, so none can be swapped meanwhile.
    """
    owners: set[int] = set()
    pending, resolved, links = path.split(b"/")[::-1], b"/", 0
    descriptor = os.open(b"/", os.O_PATH)
    try:
        while pending:
            if not (name := pending.pop()):
                continue
            following = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=descriptor)
            try:
                found = os.fstat(following)
                if not stat.S_ISLNK(found.st_mode):
                    descriptor, following = following, descriptor
                    resolved = os.path.normpath(os.path.join(resolved, name))
                    continue
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                owners.add(found.st_uid)
                target = os.readlink(b"", dir_fd=following)
                pending += [*target.split(b"/")[::-1], *[b"/"] * target.startswith(b"/")]
            finally:
                os.close(following)
        return Route(resolved, os.fstat(descriptor), owners)
    finally:
        os.close(descriptor)


def owners_may_lead_to(link_owners: set[int], found: os.stat_result) -> bool:
    return link_owners <= {0, os.geteuid(), found.st_uid}


def checked_route(root: bytes, path: bytes) -> Route:
    """Raises PermissionError where the path may not be followed."""
    route = walk(path)
    if not within(route.path, root) and not owners_may_lead_to(route.link_owners, route.found):
        raise PermissionError(errno.EACCES, NOT_FOLLOWED)
    return route


def follow(root: bytes, path: bytes, outputs: tuple[bytes, ...]) -> os.stat_result | None:
    """What the symlink at `path` leads to; None if it dangles, loops or may not be followed."""
    try:
        target, found, _ = checked_route(root, path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) or error.strerror == NOT_FOLLOWED:
            return None
        raise
    if any(within(target, output) for output in outputs):
        return None
    above = path
    while stat.S_ISDIR(found.st_mode) and len(above) > len(root):
        above = os.path.dirname(above)
        if within(os.path.realpath(above), target):
            return None
    return found
