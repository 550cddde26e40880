"""`dirscand scan`"""

from contextlib import closing
from typing import Annotated

import typer

from dirscand.cli.options import Setup, Sources, with_setup
from dirscand.cli.output import exit_if, summarise
from dirscand.text import counted


@with_setup()
def scan(
    setup: Setup,
    sources: Sources = None,
    full: Annotated[bool, typer.Option("--full", help="List every directory and stat every file.")] = False,
) -> None:
    """Bring the index up to date, once.

    Example: dirscand scan /var/log/app --full
    """
    incomplete = False
    for source in setup.sources(sources):
        with closing(setup.view(source)) as view:
            window = source.window()
            view.update(window, "full" if full else "quick")
            files, directories = view.get(lambda index: (index.count(), index.directory_count()))
            summarise(
                view, f"{counted(files, 'file')} in {counted(directories, 'directory')} indexed", window
            )
            incomplete |= bool(view.freshness.problems)
    exit_if(incomplete)
