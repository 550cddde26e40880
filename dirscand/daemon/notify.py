"""systemd's notify protocol: one datagram for each piece of news."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that programs we start cannot speak for us.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        ours = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        self.watchdog_seconds = int(microseconds) / 1e6 if ours and microseconds.isdigit() else None

    def send(self, *fields: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
                channel.settimeout(1)
                channel.sendto("\n".join(fields).encode(), self._address)

    def reloading(self) -> None:
        self.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
