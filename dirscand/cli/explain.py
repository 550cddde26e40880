"""`dirscand explain`"""

import os
from typing import Annotated

import typer

from dirscand.cli.options import Setup, SourceArgument, with_setup
from dirscand.cli.output import say
from dirscand.report import explain as report


@with_setup()
def explain(
    setup: Setup, source: SourceArgument, file: Annotated[str, typer.Argument(metavar="PATH")]
) -> None:
    """Say why a file was loaded, or why it was not.

    Example: dirscand explain /var/log/app /var/log/app/2018/a.json
    """
    chosen = setup.source(source)
    setup.configuration.state.prepare()
    path = report.locate(chosen, file)
    say(os.fsdecode(path), bold=True)
    for subject, finding in report.explain(setup.configuration, chosen, path):
        say(f"  {subject + ':':<9} {finding}")
