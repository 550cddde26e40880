"""How a root or a file is spelled: as a path, or as s3://bucket/key."""

import os
import re
from typing import TYPE_CHECKING

from dirscand.errors import ConfigError

if TYPE_CHECKING:
    from dirscand.storage.base import Storage

S3 = b"s3://"
# A key may have nothing between two slashes, and a folder needs a name. Real ones of this name get longer.
_NOTHING = "\N{EMPTY SET}".encode()
_NUL = b"\xc0\x80"  # which is no UTF-8, and so in no key
_ADDRESS = r"(?a)https?://((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[0-9a-f:.]+\])(?::(\d{1,5}))?(?:/[\w./~-]*)?"
_has_scheme = re.compile(r"[A-Za-z][A-Za-z0-9+]*://").match


def is_object(path: bytes | str) -> bool:
    return os.fsencode(path).startswith(S3)


def is_absolute(path: bytes) -> bool:
    return path.startswith((b"/", S3))


def is_url(text: str) -> bool:
    return bool(_has_scheme(text))


def name_for(part: bytes) -> bytes:
    """For what a key has between two slashes."""
    return part.replace(b"\0", _NUL) + (b"" if part.replace(_NOTHING, b"") else _NOTHING)


def key_of(path: bytes) -> bytes:
    names = path.replace(_NUL, b"\0").split(b"/")[3:]
    return b"/".join(name if name.replace(_NOTHING, b"") else name.removesuffix(_NOTHING) for name in names)


def object_path(url: str) -> str:
    """As the index spells it. Raises ValueError, which does not quote the URL, as it may hold a secret."""
    scheme, _, rest = url.partition("://")
    bucket, *parts = rest.rstrip("/").split("/")
    if scheme.lower() not in ("s3", "s3a"):
        raise ValueError(f"{scheme}:// is not supported; give a directory, or s3://bucket/prefix")
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", bucket):
        raise ValueError("expected s3://bucket/prefix; keys and the endpoint come from the AWS_* variables")
    return "/".join([f"s3://{bucket}", *(part or _NOTHING.decode() for part in parts)])


def object_below(root: bytes, given: str) -> bytes:
    """For a URL, or a key that is relative to `root`. What is neither stays as it is."""
    try:
        return os.fsencode(object_path(given if is_url(given) else f"{os.fsdecode(root)}/{given}"))
    except ValueError:
        return os.fsencode(given)


def server_of(root: bytes) -> str:
    """The address of a bucket's server. Empty for Amazon's, and for a directory."""
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT") if root.startswith(S3) else ()
    for name in filter(os.environ.get, names):
        if (
            not (found := re.fullmatch(_ADDRESS, os.environ[name].strip(), re.I))
            or int(found[2] or 0) > 65535
        ):
            raise ConfigError(f"{name}: expected http://HOST:PORT or https://HOST, with no user")
        return found[0].rstrip("/")
    return ""


def storage_at(root: bytes, outputs: tuple[bytes, ...] = ()) -> "Storage":
    """Imported only now, as a query that the daemon answers needs neither."""
    if root.startswith(S3):
        from dirscand.storage.objects import Objects

        return Objects(root)
    from dirscand.storage.mounted import Mounted

    return Mounted(root, outputs)
