"""`dirscand units`"""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from dirscand.cli.output import say
from dirscand.errors import ConfigError

_PACKAGE = Path(__file__).parent.parent
_SHIPPED_COMMAND = "/opt/dirscand/bin/dirscand"


def units(folder: Annotated[str, typer.Argument(metavar="DIR", help="Where to write them.")]) -> None:
    """Write the systemd units and a sample configuration.

    The units start this installation of dirscand. No file is overwritten.

    Example: dirscand units ./units
    """
    # In a wheel they are inside the package; in a checkout, beside it.
    shipped = next(path for path in (_PACKAGE / "systemd", _PACKAGE.parent / "systemd") if path.is_dir())
    command = (
        os.path.abspath(sys.argv[0]) if os.path.basename(sys.argv[0]) == "dirscand" else _SHIPPED_COMMAND
    )
    command = command.replace("%", "%%")
    targets = {
        path: Path(folder, path.relative_to(shipped)) for path in sorted(shipped.rglob("*")) if path.is_file()
    }
    if taken := [target for target in targets.values() if target.exists()]:
        raise ConfigError(f"{taken[0]} exists", "choose an empty folder")
    for path, target in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(
            path.read_text().replace(_SHIPPED_COMMAND, f'"{command}"' if " " in command else command)
        )
        say(str(target))
