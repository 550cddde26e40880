"""The state folder: who may read it, and the lists that processes share through it."""

import os
import stat
from contextlib import suppress

from dirscand.errors import DirscandError, reason

_PARTS = ("index", "ledger", "run")


def group_id(name: str) -> int:
    import grp

    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        raise ValueError(f"there is no group named {name!r}") from None


class State:
    def __init__(self, folder: str, group: str | None = None) -> None:
        self.folder = os.path.realpath(os.path.expanduser(folder))
        self.group = group

    def path(self, part: str, name: str = "") -> str:
        return os.path.join(self.folder, part, name)

    def prepare(self, *, revoke: bool = False) -> None:
        """Make the folder. With `revoke`, a group that is no longer configured loses its access."""
        try:
            if not os.path.isdir(self.folder):
                os.makedirs(self.folder, 0o700, exist_ok=True)
                self._share(self.folder)
            elif self.group and not os.stat(self.folder).st_mode & 0o077:
                self._share(self.folder)
            # The folder itself may be one that the user has other uses for, so the parts keep others out.
            for part in map(self.path, _PARTS):
                if not os.path.isdir(part):
                    os.makedirs(part, 0o770 if self.group else 0o700, exist_ok=True)
                    _give_to_owner(part, os.stat(self.folder))
                if (self.group or revoke) and self._share(part):
                    for name in os.listdir(part):
                        with suppress(FileNotFoundError):
                            self._share(os.path.join(part, name))
        except OSError as error:
            raise DirscandError(
                f"cannot use the state folder {self.folder}: {reason(error)}",
                "choose another with --state-dir, or join the configured group",
            ) from None

    def _share(self, path: str) -> bool:
        """Give `path` the configured group and mode; say whether that changed anything."""
        found = os.lstat(path)
        folder = stat.S_ISDIR(found.st_mode)
        # Set-group-ID, because SQLite makes files of its own beside each database.
        mode = (0o2770 if folder else 0o660) if self.group else (0o700 if folder else 0o600)
        group = group_id(self.group) if self.group else found.st_gid
        if stat.S_ISLNK(found.st_mode) or os.geteuid() not in (0, found.st_uid):
            return False
        if (stat.S_IMODE(found.st_mode), found.st_gid) == (mode, group):
            return False
        os.chown(path, -1, group)
        if (
            stat.S_IMODE(os.lstat(path).st_mode) != mode
        ):  # a sandbox may forbid even a chmod that changes nothing
            os.chmod(path, mode)
        return True

    def listed(self, name: str) -> list[bytes]:
        """A list of paths: "roots" that were indexed, or "outputs" that were written to."""
        try:
            with open(self.path("ledger", name), "rb") as file:
                return file.read().split(b"\0")[:-1]
        except FileNotFoundError:
            return []

    def add_to_list(self, name: str, path: bytes) -> None:
        if path not in self.listed(name):
            with open(open_shared(self.path("ledger", name), os.O_APPEND), "wb") as file:
                file.write(path + b"\0")

    def outputs(self) -> tuple[bytes, ...]:
        """Paths that dirscand itself writes to, which no index may hold."""
        return (*(os.fsencode(os.path.join(self.folder, part)) for part in _PARTS), *self.listed("outputs"))


def _give_to_owner(path: str | int, folder: os.stat_result) -> None:
    # Else one `sudo dirscand` would lock the service's user out of its own state.
    if os.geteuid() == 0 and folder.st_uid != 0:
        os.chown(path, folder.st_uid, folder.st_gid)


def share_like_folder(path: str, descriptor: int | None = None) -> None:
    """Make a new state file exactly as private as its folder, whatever the umask."""
    folder = os.stat(os.path.dirname(path))
    os.chmod(descriptor or path, folder.st_mode & 0o660)
    _give_to_owner(descriptor or path, folder)


def open_shared(path: str, flags: int = 0) -> int:
    """Open a state file for writing, making it if need be."""
    flags |= os.O_RDWR | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return os.open(path, flags)
    share_like_folder(path, descriptor)
    return descriptor
