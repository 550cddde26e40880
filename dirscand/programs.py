"""Wait for users' programs."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from dirscand.errors import reason


def wait_or_kill(process: "subprocess.Popen[bytes]", timeout: float | None) -> int | None:
    """The exit status of a process group's leader; None if the group had to be killed for its time."""
    # A timer, because wait() with a time-out polls, which doubles the cost of a short program.
    timer = threading.Timer(timeout or threading.TIMEOUT_MAX, kill_group, [process])
    timer.daemon = True
    timer.start()
    try:
        status = process.wait()
        timed_out = status == -signal.SIGKILL and timer.finished.wait(0.1)
        return None if timed_out else status
    finally:
        timer.cancel()
        timer.join()
        kill_group(process)


def pass_on_messages(process: "subprocess.Popen[bytes]") -> Callable[[], str]:
    """Copy a program's standard error to ours. Returns how to get its last line, once it has ended."""
    tail = bytearray()

    def copy() -> None:
        assert process.stderr
        with process.stderr as messages:
            while data := os.read(messages.fileno(), 65536):
                tail[:] = (tail + data)[-300:]
                with suppress(OSError):
                    os.write(2, data)
        if tail and not tail.endswith(b"\n"):
            with suppress(OSError):
                os.write(2, b"\n")

    def last_line() -> str:
        copier.join(0.5)  # a child that it left behind may keep the pipe open
        return tail.decode(errors="replace").strip().rpartition("\n")[2]

    (copier := threading.Thread(target=copy, daemon=True)).start()
    return last_line


def run_program(
    command: Sequence[str | bytes],
    timeout: float | None,
    running: "set[subprocess.Popen[bytes]] | None" = None,
    output: int | None = None,
) -> str | None:
    """Returns why it failed, if it did. It is in `running` meanwhile."""
    name, running = os.path.basename(os.fsdecode(command[0])), set() if running is None else running
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, process_group=0
        )
    except OSError as error:
        return f"{name} cannot be run: {reason(error)}"
    running.add(process)
    last_words = pass_on_messages(process)
    status = wait_or_kill(process, timeout)
    running.discard(process)
    return None if status == 0 else ": ".join(filter(None, (f"{name} {describe_exit(status)}", last_words())))


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def describe_exit(status: int | None) -> str:
    if status is None:
        return "timed out"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
