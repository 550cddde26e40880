"""Messages between the daemon and its consumers' processes, with open files attached."""

import os
import pickle
import socket
from collections.abc import Sequence
from typing import Any

_LONGEST, _MOST_DESCRIPTORS = 2**18, 253  # the kernel's limit for one message


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(channel: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    socket.send_fds(channel, [pickle.dumps(message)], descriptors)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """None once the other end has closed."""
    data, descriptors, _, _ = socket.recv_fds(channel, _LONGEST, _MOST_DESCRIPTORS)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return pickle.loads(data) if data else None, descriptors
