"""End promptly on a signal, even while the main thread is stuck in a database or on a mount."""

import os
import signal
import threading
import time
from collections.abc import Callable

GRACE_SECONDS = 2.0


def stop_on_signals(on_giving_up: Callable[[], None], also: int | None = None) -> threading.Event:
    """The event is set by SIGTERM, SIGINT, or the end of the descriptor `also`.

    If the process is still there after a grace, it is ended. That loses nothing: what is not committed
    stays owed.
    """
    stop, (woken, wake) = threading.Event(), os.pipe()
    os.set_blocking(wake, False)
    # Python's handlers run only in the main thread, between calls. This descriptor is written at once.
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)

    def end() -> None:
        stop.set()
        time.sleep(GRACE_SECONDS)
        on_giving_up()
        os._exit(0)

    def on_signal() -> None:
        while os.read(woken, 1)[0] not in (signal.SIGTERM, signal.SIGINT):
            pass
        end()

    def on_closing(descriptor: int) -> None:
        while os.read(descriptor, 1):
            pass
        end()

    threading.Thread(target=on_signal, daemon=True).start()
    if also is not None:
        threading.Thread(target=on_closing, args=[also], daemon=True).start()
    return stop
