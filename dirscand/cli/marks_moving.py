"""`dirscand marks rename`, `forget`, `move` and `rebuild`"""

import glob
import logging
import os
import time
from contextlib import closing, suppress
from typing import Annotated

import typer

from dirscand.cli.day_two import DryRun, chosen_consumer
from dirscand.cli.options import ConsumerName, OptionalSource, Setup, with_setup
from dirscand.deliver import moving
from dirscand.errors import ConfigError, DirscandError
from dirscand.ledger import schema
from dirscand.ledger.ledger import Ledger, LedgerBusy
from dirscand.sinks.destinations import inspected
from dirscand.state.folder import State
from dirscand.state.names import names_in
from dirscand.storage.places import is_object, is_url, object_below, storage_at
from dirscand.text import counted

log = logging.getLogger(__name__)
Name = Annotated[str, typer.Argument(metavar="NAME")]


def _ledger_of(state: State, name: str) -> Ledger:
    state.prepare()
    if (ledger := Ledger.peek(state, name)).meta.name != name:
        raise ConfigError(f"{name!r} has no ledger", "`dirscand marks` lists those that have")
    return ledger


def _owned(state: State, name: str) -> Ledger:
    """The daemon keeps starting a consumer that fails, which holds the ledger for a moment each time."""
    for _ in range(20):
        with suppress(LedgerBusy):
            return Ledger.own(state, name)
        time.sleep(0.1)
    try:
        return Ledger.own(state, name)
    except LedgerBusy as busy:
        raise LedgerBusy(
            busy.message, "stop it first: for the daemon, take it out of the configuration and reload"
        ) from None


def _remove(state: State, name: str) -> None:
    with closing(_owned(state, name)):
        for path in glob.glob(glob.escape(schema.ledger_path(state, name).removesuffix("db")) + "*"):
            os.unlink(path)


def _set_first_name(state: State, name: str, first: str) -> None:
    names = names_in(state)
    names.renamed = {new: own for new, own in names.renamed.items() if new != name and own != first}
    names.renamed |= {name: first} if name != first else {}
    names.save(state)


@with_setup(source_flags=False)
def rename(
    setup: Setup, old: Name, new: Annotated[str, typer.Argument(metavar="NEW_NAME")], dry_run: DryRun = False
) -> None:
    """Give a consumer another name. It keeps its progress.

    Example: dirscand marks rename warehouse hpc
    """
    state = setup.configuration.state
    with closing(_ledger_of(state, old)) as ledger, closing(Ledger.peek(state, new)) as other:
        first = names_in(state).stored(old)
        is_other = names_in(state).stored(new) != first
        if is_other and (other.meta.batch or other.meta.name not in (None, new)):
            raise ConfigError(
                f"the name {new} is taken",
                f"if it is of no use, run `dirscand marks forget {other.meta.name}`",
            )
        if not dry_run:
            if is_other and other.meta.name:  # the run that stopped and asked for this has left an empty one
                _remove(state, new)
            _set_first_name(state, new, first)
            with ledger.beside_a_run():
                ledger.meta.name = new
    log.info("%s %s %s", old, "would become" if dry_run else "is now", new)


@with_setup(source_flags=False)
def forget(
    setup: Setup,
    name: Annotated[str | None, typer.Argument(metavar="NAME")] = None,
    consumer: ConsumerName = None,
    dry_run: DryRun = False,
) -> None:
    """Retire a consumer: remove its ledger. Its destination stays as it is.

    Example: dirscand marks forget warehouse
    """
    state, name = setup.configuration.state, name or consumer or ""
    _ledger_of(state, name).close()
    if not dry_run:
        _remove(state, name)
        _set_first_name(state, name, name)
    log.info("%s %s", name, "would be forgotten" if dry_run else "is forgotten")


@with_setup(source_flags=False)
def move(
    setup: Setup,
    old: Annotated[str, typer.Option("--from", metavar="DIR", help="Where the root was.")],
    new: Annotated[str, typer.Option("--to", metavar="DIR", help="Where it is now.")],
    dry_run: DryRun = False,
) -> None:
    """Say that a root has moved, or was copied. Its consumers keep their progress.

    Example: dirscand marks move --from /data/logs --to /lustre/logs
    """
    state = setup.configuration.state
    state.prepare()
    after = object_below(b"", new) if is_url(new) else os.fsencode(os.path.realpath(new))
    if is_object(after):
        storage_at(after).require_root()
    elif not os.path.isdir(new):
        raise ConfigError(f"--to: {new} is not a directory")
    # A link may have been left in the old root's place.
    above, last = os.path.split(os.path.abspath(old))
    spellings = os.path.realpath(old), os.path.join(os.path.realpath(above), last)
    befores = {object_below(b"", old)} if is_url(old) else set(map(os.fsencode, spellings))
    names, moved = names_in(state), []
    for ledger in Ledger.all(state):
        root, name = ledger.meta.root or b"", ledger.meta.name or ""
        for before in [own for own in befores - {after} if root == own or root.startswith(own + b"/")]:
            firsts = [first for first, own in names.moved.get(root, ()) if own == name]
            names.moved.setdefault(after + root[len(before) :], []).extend(
                (own, name) for own in (root, *firsts)
            )
            moved.append(name)
    if not moved:
        raise ConfigError(
            f"--from: no consumer has its root at {old}", "`dirscand marks` lists the consumers"
        )
    if not dry_run:
        names.save(state)
    log.info("%s %s on in %s", ", ".join(moved), "would go" if dry_run else "will go", new)


@with_setup(consumer_flags=True)
def rebuild(
    setup: Setup, source: OptionalSource = None, consumer: ConsumerName = None, dry_run: DryRun = False
) -> None:
    """Make a lost ledger anew, from the destination's manifest.

    Example: dirscand marks rebuild --consumer warehouse
    """
    (chosen, _), state = chosen_consumer(setup, source, None, consumer), setup.configuration.state
    if chosen.hands_over_files or chosen.to.kind == "stdout":
        raise DirscandError(f"{chosen.target} keeps no manifest", "restore the ledger from `marks backup`")
    state.prepare()
    stored = chosen.as_stored(state)
    with inspected(stored) as seen:
        loaders = [own for own in seen.loaders() if own.name == stored.name]
        loaders = loaders or [own for own, _ in moving.with_same_files(chosen, seen, state)]
        if len(loaders) != 1 or not next(seen.files(loaders[0].name), None):
            others = f"several consumers: {', '.join(own.name for own in loaders)}"
            raise DirscandError(
                f"{chosen.target} has these files from {others}"
                if loaders[1:]
                else f"{chosen.target} has no manifest of these files"
            )
        ((name, head),) = loaders
        with closing(Ledger.peek(state, name)) as ledger:
            if ledger.lineage.head == head or (ledger.meta.batch and name != stored.name):
                own = ledger.meta.name
                hint = (
                    f"run `dirscand marks rename {own} {chosen.name}`"
                    if own != chosen.name
                    else "nothing was changed"
                )
                raise DirscandError(f"the ledger of {own} is not lost", hint)
        if dry_run:
            return log.info(
                "%s would get a ledger of %s", chosen.name, counted(sum(1 for _ in seen.files(name)), "file")
            )
        if name != stored.name:
            _remove(state, chosen.name)
            _set_first_name(state, chosen.name, name)
        with closing(_owned(state, chosen.name)) as ledger, ledger.writing():
            count = moving.rebuild(ledger, seen.files(name), head, time.time())
            meta = ledger.meta
            meta.name, meta.target, meta.kind, meta.source = (
                chosen.name,
                chosen.target,
                "stored",
                os.fsencode(chosen.source.name),
            )
            moving.follow_root(ledger, chosen.source, state)
    return log.info("%s has a ledger again, of %s", chosen.name, counted(count, "file"))
