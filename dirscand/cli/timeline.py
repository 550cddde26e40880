"""`dirscand timeline`"""

import shutil
import time
from contextlib import closing
from typing import Annotated, Literal

import typer

from dirscand.cli.options import AsJson, Cached, Refresh, Setup, SourceArgument, effort, with_setup
from dirscand.cli.output import exit_if, on_terminal, print_json, say, summarise
from dirscand.dating.window import timestamp_text, to_datetime
from dirscand.errors import ConfigError
from dirscand.report.timeline import Scale, Slot, timelines
from dirscand.text import byte_size, counted, printable

_BAR, _STRIP = 40, 44
_LEVELS = "▁▂▃▄▅▆▇█"


@with_setup()
def timeline(
    setup: Setup,
    source: SourceArgument,
    by: Annotated[Literal["day", "hour"], typer.Option(help="The size of a step.")] = "day",
    groups: Annotated[bool, typer.Option("--groups", help="One line for each group of group_by.")] = False,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Only this group.")] = None,
    as_json: AsJson = False,
    cached: Cached = False,
    refresh: Refresh = False,
) -> None:
    """Chart files and bytes over time, with gaps marked.

    Example: dirscand timeline /var/log/app --start '-30 days'
    """
    chosen = setup.source(source)
    if setup.flags.get("last_modified_start") == "auto":
        raise ConfigError(
            "--start auto: a timeline shows all files", "`query --start auto` lists what is owed"
        )
    if (groups or group) and not chosen.group_by:
        raise ConfigError("group_by: not set, so there are no groups", "pass --group-by REGEX")
    groups = not group and (groups or "group_by" in setup.flags)
    scale = Scale(by == "hour", chosen.zone)
    window = scale.whole_steps(chosen.window())
    with closing(setup.view(chosen)) as view:
        view.update(window, effort(cached, refresh))
        lines = view.get(
            lambda index: timelines(
                index, window, scale, chosen.group_by if groups or group else None, int(time.time())
            )
        )
        lines = {name: slots for name, slots in lines.items() if group in (None, name)}
        if not view.freshness.has_sizes:
            lines = {name: [slot._replace(size=None) for slot in slots] for name, slots in lines.items()}
        if as_json:
            print_json(
                [
                    _as_object(slot, by, name if groups or group else None)
                    for name in lines
                    for slot in lines[name]
                ]
            )
        elif groups:
            _print_groups(lines, by)
        else:
            _print_bars([slot for slots in lines.values() for slot in slots], scale, by)
        slots = [slot for own in lines.values() for slot in own]
        gaps = counted(sum(not slot.files for slot in slots), "gap")
        summarise(view, f"{counted(sum(slot.files for slot in slots), 'file')}, {gaps}", window)
    exit_if(view.freshness.problems)


def _as_object(slot: Slot, unit: str, group: str | None) -> dict[str, object]:
    return {
        "group": group,
        "start": timestamp_text(slot.start),
        f"{unit}s": slot.length,
        "files": slot.files,
        "bytes": slot.size,
    }


def _print_bars(slots: list[Slot], scale: Scale, unit: str) -> None:
    most = max((slot.files for slot in slots), default=1)
    if on_terminal():
        say(f"{unit:<{16 if scale.hourly else 10}} {'files':>10} {'size':>9}", bold=True)
    for slot in slots:
        label = to_datetime(slot.start, scale.zone).strftime("%Y-%m-%d %H:%M" if scale.hourly else "%Y-%m-%d")
        if slot.files:
            bar = ("█" if on_terminal() else "#") * -(-slot.files * _BAR // most)
            size = "-" if slot.size is None else byte_size(slot.size)
            typer.echo(f"{label} {slot.files:>10,} {size:>9}  {typer.style(bar, fg='cyan')}")
        else:
            say(f"{label} {0:>10} {'':>9}  gap of {counted(slot.length, unit)}", "red")


def _print_groups(lines: dict[str, list[Slot]], unit: str) -> None:
    """A strip for each group. Where a cell stands for several steps, one gap among them marks it."""
    width = min(max((len(printable(name)) for name in lines), default=5), 30)
    room = _STRIP
    if on_terminal():
        room = max(
            8,
            min(_STRIP, shutil.get_terminal_size().columns - width - len(" 1,000,000   gaps: 10,000 hours")),
        )
        say(f"{'group':<{width}} {'files':>9} oldest to newest; a dot is a gap", bold=True)
    for name, slots in lines.items():
        steps = sum(slot.length for slot in slots)
        cells: list[list[int]] = [[] for _ in range(min(steps, room))]
        at = 0
        for slot in slots:
            for cell in cells[at * len(cells) // steps : (at + slot.length - 1) * len(cells) // steps + 1]:
                cell.append(slot.files)
            at += slot.length
        most = max(slot.files for slot in slots)
        levels = _LEVELS if on_terminal() else "#"
        strip = "".join(
            typer.style(levels[(max(cell) * len(levels) - 1) // most], fg="cyan")
            if all(cell)
            else typer.style(".", fg="red")
            for cell in cells
        )
        missing = sum(slot.length for slot in slots if not slot.files)
        note = typer.style(f"  gaps: {counted(missing, unit)}", fg="red") if missing else ""
        shown = printable(name)
        shown = "…" + shown[1 - width :] if on_terminal() and len(shown) > width else shown
        typer.echo(f"{shown:<{width}} {sum(slot.files for slot in slots):>9,} {strip}{note}")
