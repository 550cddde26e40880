"""Pipe a file through external programs before it is parsed."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from typing import IO

from dirscand.config.handlers import Filter
from dirscand.errors import reason
from dirscand.programs import describe_exit, wait_or_kill
from dirscand.readers.records import Unreadable


def run_filters(blocks: Iterable[bytes], filters: Sequence[Filter]) -> IO[bytes]:
    """The output, in a temporary file: no record may be delivered before every program has succeeded."""
    current = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        current.writelines(blocks)
        for step in reversed(filters):  # XDMoD's order
            with current as source:
                current = tempfile.TemporaryFile()  # noqa: SIM115
                source.seek(0)
                _run(step, source, current)
    except BaseException:
        current.close()
        raise
    return current


def _run(step: Filter, source: IO[bytes], output: IO[bytes]) -> None:
    name = f"filter {os.path.basename(step.command[0])}"
    with tempfile.TemporaryFile() as messages:
        try:
            process = subprocess.Popen(
                step.command, stdin=source, stdout=output, stderr=messages, process_group=0
            )
        except OSError as error:
            raise Unreadable(f"{name} cannot be run: {reason(error)}", lasting=False) from None
        if (status := wait_or_kill(process, step.timeout)) != 0:
            messages.seek(0)
            said = " ".join(messages.read(500).decode(errors="replace").split())
            raise Unreadable(
                f"{name} {describe_exit(status)}{': ' * bool(said)}{said}",
                lasting=False,
                may_be_unfinished=True,
            )
