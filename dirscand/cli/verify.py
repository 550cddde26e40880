"""`dirscand verify`"""

import json
import os
from contextlib import closing

from dirscand.cli.day_two import Day, Paths, chosen_consumer, chosen_files
from dirscand.cli.options import AsJson, ConsumerName, OptionalSource, Setup, with_setup
from dirscand.cli.output import exit_if, say, summarise
from dirscand.dating.window import Window
from dirscand.report import verify as comparing
from dirscand.text import counted


@with_setup(consumer_flags=True)
def verify(
    setup: Setup,
    source: OptionalSource = None,
    paths: Paths = None,
    consumer: ConsumerName = None,
    day: Day = None,
    as_json: AsJson = False,
) -> None:
    """Compare files, ledger and the number of rows in the destination. Changes nothing.

    Example: dirscand verify --consumer warehouse --day yesterday
    """
    chosen, paths = chosen_consumer(setup, source, paths, consumer)
    request, stored = chosen_files(setup, chosen, day, paths), chosen.as_stored(setup.configuration.state)
    comparing.require_exact(stored, "verify")
    window = Window(request.start, request.end)
    with closing(setup.view(chosen.source)) as view:
        view.update(window, "refresh", changes=True)
        found = comparing.verify(stored, view, window, request.takes)
        for path, difference in sorted(found.differences.items()):
            if as_json:
                print(json.dumps({"path": os.fsdecode(path), "difference": difference}))
            else:
                say(f"{os.fsdecode(path)}: {difference}")
        count = len(found.differences)
        outcome = (
            f"{counted(count, 'file')} differ{'s' * (count == 1)}; see `dirscand reload`"
            if count
            else "all agree"
        )
        notes = [f"{counted(found.gone, 'file')} gone since"] * bool(found.gone)
        notes += [f"rows of {counted(found.untraced, 'file')} from before the manifest not counted"] * bool(
            found.untraced
        )
        summarise(
            view,
            f"{counted(found.files, 'file')} and {counted(found.rows, 'row')}: {outcome}",
            window,
            *notes,
        )
    exit_if(found.differences or view.freshness.problems)
