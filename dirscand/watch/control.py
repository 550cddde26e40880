"""Control sockets: a request is one line of JSON, and so is each reply."""

import errno
import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dirscand.config.source import Source
from dirscand.index.schema import index_key
from dirscand.state.folder import State, share_like_folder

Message = dict[str, Any]
SERVICE = "keeper"  # how the holder of an index's lock says that it will not finish
_LONGEST_REQUEST = 2**20  # for hints
PATIENCE = 5.0  # a server that is alive says something at least every second


class NotListening(Exception):
    """Nothing serves this socket."""


class NotAnswering(Exception):
    """Something serves this socket, but has gone quiet."""


def daemon_socket(state: State) -> str:
    """Answers for the daemon as a whole. Each index that is kept has a socket of its own."""
    return state.path("run", "daemon.sock")


def lock_path(state: State, source: Source) -> str:
    return state.path("run", f"{index_key(source.selection)}.lock")


def socket_path(state: State, source: Source) -> str:
    return state.path("run", f"{index_key(source.selection)}.sock")


@contextmanager
def _short_address(path: str) -> Iterator[str]:
    """A socket's address holds 107 bytes, and a state folder's path may be longer."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as client, suppress(OSError), _short_address(path) as address:
        client.setblocking(False)
        return client.connect_ex(address) in (0, errno.EAGAIN)
    return False


def ask(path: str, request: Message, on_wait: Callable[[Message], None] | None = None) -> Message:
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(PATIENCE)
        try:
            with _short_address(path) as address:
                client.connect(address)
            client.sendall(json.dumps(request).encode() + b"\n")
            with client.makefile("rb") as replies:
                for line in replies:
                    reply: Message = json.loads(line)
                    if "waiting" not in reply:
                        return reply
                    if on_wait:
                        on_wait(reply)
        except (TimeoutError, BlockingIOError):
            raise NotAnswering from None
        except (FileNotFoundError, ConnectionError):
            pass
    raise NotListening


class Server:
    """Answers each request on a thread of its own, with the replies that `handle` yields."""

    def __init__(self, path: str, handle: Callable[[Message], Iterator[Message]]) -> None:
        self._handle = handle
        self._closed = threading.Event()
        self._socket = socket.socket(socket.AF_UNIX)
        with _short_address(path) as address:
            with suppress(FileNotFoundError):
                os.unlink(address)
            self._socket.bind(address)
        share_like_folder(path)
        self._socket.listen(256)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with self._socket:
            while not self._closed.is_set():
                try:
                    threading.Thread(target=self._serve, args=self._socket.accept()[:1], daemon=True).start()
                except (OSError, RuntimeError):  # closed, or out of descriptors or threads for now
                    self._closed.wait(0.1)

    def _serve(self, client: socket.socket) -> None:
        client.settimeout(PATIENCE)
        with client, client.makefile("rb") as requests, suppress(OSError, ValueError):
            if isinstance(request := json.loads(requests.readline(_LONGEST_REQUEST)), dict):
                for reply in self._handle(request):
                    client.sendall(json.dumps(reply).encode() + b"\n")

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
