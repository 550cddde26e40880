"""Requests to S3 and its relatives. botocore finds the credentials, signs and sends.

Its client is not used: that takes 0.3 s to set up, and ten times as long over each listed object. obstore
refuses a whole listing for one key with two slashes in a row.
"""

import errno
import os
import random
import re
import time
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlsplit
from xml.etree import ElementTree

from dirscand.errors import ConfigError
from dirscand.imports import import_extra
from dirscand.storage.base import Truncated
from dirscand.storage.places import S3, server_of

_ATTEMPTS, _ATTEMPTS_TO_CONNECT = 9, 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_TIMEOUTS = (5, 30)  # to connect, and for each read
_MAY_PASS = (408, 429, 500, 502, 503, 504)
_CONNECTIONS = 128
_is_region = re.compile(r"[A-Za-z0-9_-]{1,60}").fullmatch


class Replaced(Truncated, OSError):
    """The object is no longer the version that was opened."""


class Listed(NamedTuple):
    key: bytes
    size: int
    time: int
    etag: str


class Page(NamedTuple):
    objects: list[Listed]
    prefixes: list[bytes]


def _credentials(has_own_endpoint: bool) -> Any:
    """None for a public bucket."""
    variables = os.environ
    if variables.get("AWS_SKIP_SIGNATURE", "").lower() in ("true", "1"):
        return None
    if (key := variables.get("AWS_ACCESS_KEY_ID")) and (secret := variables.get("AWS_SECRET_ACCESS_KEY")):
        from botocore.credentials import Credentials

        parts = key.strip(), secret.strip(), variables.get("AWS_SESSION_TOKEN", "").strip() or None
        if not all(part.isascii() and part.isprintable() for part in filter(None, parts)):
            raise PermissionError(errno.EACCES, "the AWS_* credentials hold characters that no key has")
        return Credentials(*parts)
    from botocore.session import Session

    resolver = Session().get_component("credential_provider")
    if has_own_endpoint:  # such a server knows nothing of Amazon's roles
        resolver.remove("iam-role")
    if not (found := resolver.load_credentials()):
        raise PermissionError(errno.EACCES, "no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    return found


def _parsed(body: bytes) -> ElementTree.Element:
    """Without the namespace, which not all servers give."""
    try:
        return ElementTree.fromstring(body.replace(b" xmlns=", b" was=", 1))
    except ElementTree.ParseError:
        return ElementTree.Element("unreadable")


class Bucket:
    """Safe for threads. Failures are OSErrors, whose words hold nothing that was sent."""

    def __init__(self, name: str) -> None:
        self._errors = import_extra("botocore.exceptions", "s3")
        variables = os.environ
        self._name = name
        self._endpoint = server_of(S3)
        self._region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "us-east-1"
        if not _is_region(self._region):
            raise ConfigError("AWS_REGION: expected a name such as eu-west-1")
        from botocore.httpsession import URLLib3Session
        from botocore.utils import get_environ_proxies

        self._session = URLLib3Session(
            verify=variables.get("AWS_CA_BUNDLE") or True,
            proxies=get_environ_proxies(self._url()),
            timeout=_TIMEOUTS,
            max_pool_connections=_CONNECTIONS,
        )
        self._credentials = _credentials(bool(self._endpoint))

    def _url(self) -> str:
        if self._endpoint:
            return f"{self._endpoint}/{self._name}"
        host = f"s3.{self._region}.amazonaws.com" + ".cn" * self._region.startswith("cn-")
        # Amazon's certificate does not cover a name with dots.
        return f"https://{host}/{self._name}" if "." in self._name else f"https://{self._name}.{host}"

    def _send(self, method: str, target: str, headers: dict[str, str]) -> Any:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest(method, self._url() + target, headers)
        if self._credentials:
            S3SigV4Auth(self._credentials.get_frozen_credentials(), "s3", self._region).add_auth(request)
        return self._session.send(request.prepare())

    def _request(self, method: str, target: str, headers: dict[str, str]) -> Any:
        """Tries again while the server asks us to slow down, or fails in a way that may pass."""
        errors, host = self._errors, urlsplit(self._url()).netloc
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                response = self._send(method, target, headers)
            except errors.SSLError:
                raise OSError(
                    errno.EIO, f"TLS to {host} failed; for your own CA, set AWS_CA_BUNDLE"
                ) from None
            except errors.ConnectionError:
                failure = OSError(errno.ECONNREFUSED, f"cannot connect to {host}")
                if attempt >= _ATTEMPTS_TO_CONNECT:
                    break
            except errors.HTTPClientError:
                failure = OSError(errno.EIO, f"{host} did not answer in full")
            else:
                status, region = response.status_code, response.headers.get("x-amz-bucket-region", "")
                if status < 300 or status == 416:
                    return response
                failure = self._failure(status, _parsed(response.content).findtext("Code", "")[:60])
                if region not in ("", self._region) and _is_region(region):
                    self._region = region
                    continue
                if status not in _MAY_PASS:
                    break
            time.sleep(min(_LONGEST_PAUSE, _FIRST_PAUSE * 2**attempt) * random.uniform(0.3, 1))
        raise failure

    def _failure(self, status: int, code: str) -> OSError:
        if code == "NoSuchBucket":  # not ENOENT, which would say that each object is gone
            return OSError(errno.ENXIO, f"there is no bucket {self._name}")
        if status == 404:
            return FileNotFoundError(errno.ENOENT, "there is no such object")
        if status == 412:
            return Replaced(errno.ESTALE, "it was replaced while it was read")
        if status in (401, 403):
            return PermissionError(
                errno.EACCES, f"access was refused ({code or status}); see AWS_ACCESS_KEY_ID"
            )
        return OSError(errno.EIO, f"the server answers {status} {code}".strip())

    def pages(self, prefix: bytes, size: int = 1000) -> Iterator[Page]:
        """What starts with `prefix`, up to the next slash."""
        query = f"/?delimiter=%2F&encoding-type=url&list-type=2&max-keys={size}&prefix={quote(prefix, '')}"
        token = ""
        while True:
            try:
                target = query + f"&continuation-token={quote(token, '')}" * bool(token)
                found = _parsed(self._request("GET", target, {}).content)
                page, last, token = _page_of(found), token, found.findtext("NextContinuationToken", "")
                is_last = found.findtext("IsTruncated") != "true"
                if found.tag != "ListBucketResult" or not (is_last or token not in ("", last)):
                    raise ValueError
            except (ValueError, FileNotFoundError):
                raise OSError(errno.EIO, "the answer is no listing of S3; see AWS_ENDPOINT_URL") from None
            yield page
            if is_last:
                return

    def head(self, key: bytes) -> Listed:
        headers = self._request("HEAD", "/" + quote(key), {}).headers
        return _described(key, headers, headers.get("Content-Length", ""))

    def get(self, key: bytes, start: int, length: int, etag: str = "") -> tuple[Listed, bytes]:
        """With `etag`, only from that version. Up to `length` bytes."""
        headers = {"Range": f"bytes={start}-{start + length - 1}"} | (
            {"If-Match": f'"{etag}"'} if etag else {}
        )
        response = self._request("GET", "/" + quote(key), headers)
        if response.status_code == 416:  # it is empty, or has just been replaced
            found, data = self.head(key), b""
        elif response.status_code == 206:
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            found, data = _described(key, response.headers, size), response.content
        else:
            found = _described(key, response.headers, str(len(response.content)))
            data = response.content[start : start + length]
        if found.etag != (etag or found.etag) or len(data) != min(length, found.size - start):
            raise self._failure(412, "")
        return found, data


def _described(key: bytes, headers: Any, size: str) -> Listed:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(headers["Last-Modified"])
        return Listed(key, int(size), int(moment.timestamp()), headers["ETag"].strip('"'))
    except (KeyError, ValueError):
        raise OSError(errno.EIO, "the answer lacks the object's size, time or ETag") from None


def _page_of(found: ElementTree.Element) -> Page:
    def key(text: str) -> bytes:
        return unquote_to_bytes(text.replace("+", " ")) if is_encoded else text.encode()

    is_encoded = found.findtext("EncodingType") == "url"
    objects = [
        Listed(
            key(own.findtext("Key", "")),
            int(own.findtext("Size", "")),
            # Whole seconds, which is all that an object's own headers give.
            int(datetime.fromisoformat(own.findtext("LastModified", "")).timestamp()),
            own.findtext("ETag", "").strip('"'),
        )
        for own in found.findall("Contents")
    ]
    return Page(objects, [key(own.findtext("Prefix", "")) for own in found.findall("CommonPrefixes")])


@lru_cache(maxsize=256)
def _bucket(name: str, *_: object) -> Bucket:
    errors = import_extra("botocore.exceptions", "s3")
    try:
        return Bucket(name)
    except (errors.BotoCoreError, errors.ClientError) as error:
        raise PermissionError(errno.EACCES, f"no credentials: {type(error).__name__}") from None


def bucket_named(name: str) -> Bucket:
    """A forked process must not share connections, and a program may change its variables."""
    return _bucket(name, os.getpid(), *(os.environ[own] for own in os.environ if own.startswith("AWS_")))
