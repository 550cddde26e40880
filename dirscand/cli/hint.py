"""`dirscand hint`"""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated

import typer

from dirscand.cli.options import Setup, SourceArgument, with_setup
from dirscand.cli.output import exit_if, name_problems
from dirscand.errors import DirscandError

log = logging.getLogger(__name__)
_LONGEST_PATH = 8192
_AT_ONCE = 2**16  # bytes


@with_setup()
def hint(
    setup: Setup,
    source: SourceArgument,
    null: Annotated[bool, typer.Option("--null", "-0", help="Each path ends with NUL.")] = False,
) -> None:
    """Have the paths on standard input looked at now. Relative ones start at the root.

    Example: dirscand hint /var/log/app < changed.txt
    """
    chosen, counts = setup.source(source), Counter[str]()
    with closing(setup.view(chosen)) as view:
        for paths in _as_they_come(b"\0" if null else b"\n"):
            counts += view.hint(paths)
        if not counts:
            view.storage.require_root()
        name_problems(view)
    told = "; ".join(f"{count:,} {what}" for what, count in sorted(counts.items(), key=lambda own: -own[1]))
    log.info("%s: paths: %s", chosen.name, told or "none")
    exit_if(view.freshness.problems)


def _as_they_come(separator: bytes) -> Iterator[list[bytes]]:
    """A changelog's reader never ends, so nothing waits for more than is there."""
    rest = b""
    while True:
        block = os.read(0, _AT_ONCE)
        *paths, rest = (rest + (block or separator)).split(separator)
        if len(rest) > _LONGEST_PATH or (separator != b"\0" and 0 in block):
            advice = "leave out -0" if separator == b"\0" else "pass -0"
            raise DirscandError("the input is not a list of paths", f"for the other separator, {advice}")
        if separator == b"\n":
            paths = [path.removesuffix(b"\r") for path in paths]
        if paths := list(filter(None, paths)):
            yield paths
        if not block:
            return
