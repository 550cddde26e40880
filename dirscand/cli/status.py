"""`dirscand status`"""

from typing import Annotated

import typer

from dirscand.cli.options import AsJson, Setup, Sources, with_setup
from dirscand.cli.output import exit_if, print_json, say
from dirscand.report.status import Report, gather
from dirscand.text import byte_size, counted, duration


@with_setup()
def status(
    setup: Setup,
    sources: Sources = None,
    as_json: AsJson = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 3 if something needs attention.")] = False,
) -> None:
    """Show each source's and each consumer's state.

    Example: dirscand status --check
    """
    configuration = setup.load(patient=False)
    chosen = configuration.sources(sources or configuration.source_names, setup.flags)
    report = gather(configuration, chosen, everything=not sources)
    if as_json:
        print_json(report)
    else:
        _print(report)
    exit_if(check and not report["ok"])


def _print(report: Report) -> None:
    daemon = report["daemon"]
    process = f" (process {daemon['pid']})" if "pid" in daemon else ""
    say(f"daemon: {'running' if daemon['running'] else 'not running'}{process}")
    for source in report["sources"]:
        say("")
        say(f"source {source['name']}: {source['path']}", bold=True)
        undated = f", {source['undated_files']:,} without a time" if source["undated_files"] else ""
        say(f"  files    {source['files']:,} in {counted(source['directories'], 'directory')}{undated}")
        if source["oldest"]:
            say(f"  span     {source['oldest']} to {source['newest']}")
        both = (
            f" ({source['watched']:,} and {source['polled']:,} directories)"
            if " and " in source["mode"]
            else ""
        )
        say(f"  index    {source['mode']}{both}" + (f", as of {source['as_of']}" if source["as_of"] else ""))
        if groups := source["groups"]:
            say(f"  groups   {len(groups):,}, of which {sum(group['silent'] for group in groups):,} silent")
    for consumer in report["consumers"]:
        say("")
        say(f"consumer {consumer['name']}: {consumer['target'] or 'has not run yet'}", bold=True)
        if consumer["last_attempt"]:
            ago = f"last caught up {consumer['last_success'] or 'never'}"
            say(f"  runs     {'running' if consumer['running'] else 'not running'}; {ago}")
        say(f"  mark     {consumer['mark'] or 'none'}")
        if consumer["backlog_files"] is not None:
            size = (
                "size unknown" if consumer["backlog_bytes"] is None else byte_size(consumer["backlog_bytes"])
            )
            say(
                f"  backlog  {counted(consumer['backlog_files'], 'file')}"
                f" ({size}){f', {duration(lag)} old' if (lag := consumer['lag_seconds']) else ''}"
            )
        say(f"  rejects  {consumer['rejects']:,}")
        kinds = {
            "failed": "failed",
            "held": "held",
            "unhandled": "without a handler",
            "skipped": "skipped",
            "late": "late, below the floor",
        }
        if files := [
            f"{consumer[f'{key}_files']:,} {text}" for key, text in kinds.items() if consumer[f"{key}_files"]
        ]:
            say(f"  files    {', '.join(files)}")
    say("")
    for problem in report["problems"]:
        say(f"problem: {problem}", "red")
    if report["ok"]:
        say("nothing needs attention", "green")
