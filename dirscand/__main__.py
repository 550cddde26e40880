"""The `dirscand` command."""

import gc
import os
import sys
from contextlib import suppress

from dirscand.imports import keep_pandas_out


def main() -> None:
    gc.disable()  # imports make many objects and little garbage
    keep_pandas_out()
    from dirscand.cli.app import run

    status = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    # All is committed by now. A normal exit would wait for threads that may hang on a dead mount.
    os._exit(status)


if __name__ == "__main__":
    main()
