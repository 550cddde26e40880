"""A consumer's run: its ledger, held against other runs, and the index that it is compared to."""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import msgspec

from dirscand.clock import SYSTEM_CLOCK, Clock
from dirscand.config.consumer import Consumer
from dirscand.crawl.rules import rules_for
from dirscand.dating.window import DAY, Window
from dirscand.deliver.handouts import Handouts
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.errors import ConfigError, DirscandError, reason, require_program
from dirscand.ledger import requests
from dirscand.ledger.backlog import Backlog, Progress, Scope
from dirscand.ledger.health import HealthRecorder
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import UNFINISHED, Entry, EntryState
from dirscand.ledger.options import note_options
from dirscand.readers.choosing import handlers_of
from dirscand.state.folder import State
from dirscand.state.fresh import FreshIndex
from dirscand.state.names import names_in
from dirscand.storage.places import is_object, server_of
from dirscand.text import byte_size, counted

if TYPE_CHECKING:
    from dirscand.deliver.kept import KeptFiles
    from dirscand.deliver.messages import ReadOptions
    from dirscand.identity.search import Search

log = logging.getLogger(__name__)
REVISITED = (*UNFINISHED, EntryState.RECENT, EntryState.SAMPLED, EntryState.UNINDEXED)
LEFT_OVER = (EntryState.FAILED, EntryState.UNREADABLE, EntryState.HELD, EntryState.UNHANDLED)


def keep_output_out(consumer: Consumer, state: State) -> None:
    """Keep a destination inside the source's own tree from being indexed, and read back."""
    path = consumer.to.path or (None if consumer.exec or consumer.to.kind != "stdout" else _redirection())
    output, root = os.path.join(os.fsencode(path or "-"), b""), os.path.join(consumer.source.root, b"")
    if root.startswith(output):
        raise ConfigError("to: the destination must not be, or hold, the source's own directory")
    for own in (output[:-1], *map(os.fsencode, filter(None, [consumer.work_folder]))):
        if own.startswith(root):
            state.add_to_list("outputs", own)


def _redirection() -> str | None:
    return os.path.realpath("/proc/self/fd/1") if os.path.isfile("/proc/self/fd/1") else None


def open_target(run: "ConsumerRun", *, replay: bool = False, separator: bytes = b"\n") -> Target:
    """The consumer's own destination or program."""
    consumer = run.consumer
    for key, command in (("exec", consumer.exec), ("after", consumer.after)):
        if command:
            require_program(key, command[0])
    if consumer.hands_over_files:
        from dirscand.deliver.path_target import PathTarget

        return PathTarget(consumer, run.ledger, run.clock, separator)
    if run.ledger.meta.transforms and run.ledger.meta.batch and not run.transform:
        raise ConfigError(
            f"consumer {consumer.name} loads through a transform, and this run has none",
            "use dirscand.ingest with that transform; replay=True loads a window again",
        )
    run.ledger.meta.transforms = int(bool(run.transform))
    if run.transform:
        from dirscand.deliver.transforming import TransformingTarget

        return TransformingTarget(
            consumer, run.ledger, run.fresh.state, run.clock, run.transform, replay=replay
        )
    from dirscand.deliver.sink_target import SinkTarget

    return SinkTarget(consumer, run.ledger, run.fresh.state, run.clock, replay=replay)


class ConsumerRun:
    def __init__(
        self,
        consumer: Consumer,
        fresh: FreshIndex,
        *,
        moves_mark: bool = True,
        clock: Clock = SYSTEM_CLOCK,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        if new_name := names_in(fresh.state).new_name(consumer.name):
            raise ConfigError(f"consumer {consumer.name} was renamed", f"it is {new_name} now")
        self.transform = transform
        self.consumer, self.fresh, self.clock = consumer, fresh, clock
        self.progress: Progress | None = None  # of the last backlog that was worked off
        self._search: Search | None = None
        if moves_mark:
            self.ledger = Ledger.own(fresh.state, consumer.name)
        else:
            with closing(Ledger.peek(fresh.state, consumer.name)) as ledger:
                self.ledger = ledger.copy()
        self.health = HealthRecorder(fresh.state, consumer.name, clock, consumer.max_lag, keeps=moves_mark)
        try:
            self.handouts = Handouts(fresh.state, consumer.name, self.ledger)
            if moves_mark:
                self.handouts.recover()
            requests.inherit_floor(self.ledger, fresh.state, consumer.source.root)
            self._is_new = moves_mark and not self.ledger.meta.name
            self._introduce(moves_mark)
            self.obey_requests()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.health.close()
        self.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, BrokenPipeError):  # as from `| head`
            self.note_failure(error)
        self.close()

    def note_failure(self, error: Exception) -> None:
        # A caller's own exception may quote anything, secrets too.
        known = isinstance(error, OSError | sqlite3.Error)
        self.health.failed(
            error.message
            if isinstance(error, DirscandError)
            else reason(error)
            if known
            else type(error).__name__
        )

    def _introduce(self, moves_mark: bool) -> None:
        consumer, meta, server = self.consumer, self.ledger.meta, server_of(self.consumer.source.root)
        kind = (
            "files" if consumer.hands_over_files else "records" if consumer.to.kind == "stdout" else "stored"
        )
        # Going from stored records to printed ones would leave a gap in the destination.
        if (meta.kind, kind) == ("stored", "records") and moves_mark and meta.batch:
            raise ConfigError(f"consumer {consumer.name} delivers to {meta.target}", "pass that as --to")
        if ((meta.kind or kind) == "files") != (kind == "files") and meta.batch:
            raise ConfigError(f"consumer {consumer.name} takes {meta.target}", "use another name for this")
        with self.ledger.writing():
            if meta.root not in (None, consumer.source.root):
                from dirscand.deliver.moving import follow_root

                follow_root(self.ledger, consumer.source, self.fresh.state)
            elif meta.server not in (None, server) and not (meta.reset or meta.adopt):
                from dirscand.deliver.moving import require_same_objects

                require_same_objects(self.ledger, consumer, server)
            self.ledger.set_root(consumer.source.root)
            meta.server = server if is_object(consumer.source.root) else None
            if meta.target != consumer.target and meta.batch and not meta.token and kind == "stored":
                # Without tokens, the number of batches alone would make another destination look like ours.
                self.ledger.lineage.move_to(Head(meta.batch, "moved"), shared_until=0)
            meta.name, meta.target, meta.kind = consumer.name, consumer.target, kind
            meta.source, meta.key = os.fsencode(consumer.source.name), "\0".join(consumer.key)
            plain = [own for own in handlers_of(consumer.source) if not own.filters]
            meta.handlers = msgspec.json.encode(
                [replace(own, plugin_options="{}", record_schema_path=None) for own in plain]
            )

    def obey_requests(self) -> None:
        handlers = msgspec.json.encode([asdict(handler) for handler in handlers_of(self.consumer.source)])
        requests.obey_requests(self.ledger, hashlib.sha256(handlers).hexdigest())

    def scope(self, window: Window, *, replay: bool = False) -> Scope:
        """That of a one-off run. A program gets selected files only, so it has no use for rotations."""
        source = self.consumer.source
        rules = (
            None
            if self.consumer.hands_over_files
            else rules_for(source.selection, self.fresh.state.outputs())
        )
        return Scope(window, rules, replay, REVISITED)

    def once(self, window: Window, *, replay: bool = False, separator: bytes = b"\n") -> RunStats:
        """Deliver to the consumer's own destination or program."""
        stats, started = RunStats(), self.clock.now()
        with closing(open_target(self, replay=replay, separator=separator)) as target:
            self.work(self.deliver(target, self.scope(window, replay=replay), stats), stats)
            target.flush_if_due(final=True)
        self.finish(stats, started)
        if replay:
            self.health.note_emptied(None)
        return stats

    def reload(self, request: requests.Reload) -> RunStats:
        stats = RunStats()
        with closing(open_target(self)) as target:
            if self.ledger.meta.reload != (packed := msgspec.msgpack.encode(request)):
                self.work(
                    self._requested_reload(target, stats, None), stats
                )  # one that a stopped run has left
            self.ledger.meta.reload = packed
            self.work(self._requested_reload(target, stats, None), stats)
        self.run_after(stats)
        return stats

    def finish(self, stats: RunStats, started: float) -> None:
        if self.run_after(stats):
            self.health.succeeded(started)

    def run_after(self, stats: RunStats) -> bool:
        """Returns whether it is owed no more."""
        if not self.consumer.after:
            return True
        from dirscand.deliver.after import run_after

        if failure := run_after(self.consumer, self.ledger):
            stats.add_failure(failure)
            self.health.failed(failure)
        return not failure

    def _requested_reload(
        self, target: Target, stats: RunStats, kept: "KeptFiles | None"
    ) -> Generator[None, None, None]:
        if not (packed := self.ledger.meta.reload):
            return
        request = msgspec.msgpack.decode(packed, type=requests.Reload)
        self.fresh.update(window := Window(request.start, request.end), changes=True)
        target.is_reloading = True
        try:
            if target.can_withdraw:
                yield from self._deliver(
                    target, self.scope(window, replay=True)._replace(reload=request), stats, kept
                )
                target.flush_if_due(final=True)
        finally:
            target.is_reloading = False
        self.ledger.meta.reload = None
        self.health.note_emptied(None)

    def deliver(
        self, target: Target, scope: Scope, stats: RunStats, kept: "KeptFiles | None" = None
    ) -> Generator[None, None, None]:
        """Deliver what is owed, by the index as it stands. Yields wherever it may be stopped.

        A follower passes the files that it has `kept` open.
        """
        note_options(self.ledger, self.consumer)
        for path in self.ledger.give_up_strays(kept or (), self.clock.now()):
            stats.add_stray(path)
        yield from self._requested_reload(target, stats, kept)
        yield from self._deliver(target, scope, stats, kept)

    def _deliver(
        self, target: Target, scope: Scope, stats: RunStats, kept: "KeptFiles | None"
    ) -> Iterator[None]:
        self.obey_requests()
        ledger, source = self.ledger, self.consumer.source
        with closing(self.fresh.get(lambda index: Backlog(index, ledger, scope))) as backlog:
            stats.expected = backlog.files
            stats.written_off += backlog.write_off(self.clock.now())
            if self._is_new and backlog.files:
                size = "" if backlog.size is None else f" ({byte_size(backlog.size)})"
                log.info(
                    "new consumer %s starts with a backlog of %s%s",
                    self.consumer.name,
                    counted(backlog.files, "file"),
                    size,
                )
            stats.window = scope.window if self._is_new or not source.auto else backlog.shown_window()
            self._is_new = False
            # A table takes a stream again at any time, and doubles no row.
            may_double = scope.replay and not self.consumer.to.has_tables
            owed_before = requests.owed_again(ledger) if may_double else ()
            if scope.replay:
                rules = rules_for(source.selection, ())
                requests.owe_window(ledger, scope.window, backlog.work, rules, scope.reload)
                if (scope.reload or self.consumer.on_rewrite == "replace") and target.can_withdraw:
                    corrects = self._corrections(scope.reload)
                    requests.withdraw_rewritten(ledger, backlog.work, target.loaded_entries(), corrects)
                backlog.add_revisits()
            if backlog.work:
                yield from self._work_off(backlog, target, scope, stats, kept)
            yield from target.flush(stats)
            if may_double:
                requests.end_replay(ledger, owed_before)
            if ledger.meta.history_until is None:
                ledger.meta.history_until = max(backlog.newest_ctime, self.fresh.index.newest_ctime())
            backlog.move_mark()
            self.progress = self.progress if scope.reload else backlog.progress
        now = self.clock.now()
        if abs(now - ledger.meta.tidied) >= min(source.retention, DAY):
            ledger.expire(now - source.retention)
            ledger.meta.tidied = now
        for entry in ledger.entries_in(*LEFT_OVER) if not kept else ():
            stats.add_leftover(entry)

    def _corrections(self, reload: requests.Reload | None) -> Callable[[Entry], bool]:
        by_stat = self.consumer.source.selection.dated_by_stat
        return partial(requests.is_correction, by_stat=by_stat, named=reload.paths if reload else None)

    def _work_off(
        self, backlog: Backlog, target: Target, scope: Scope, stats: RunStats, kept: "KeptFiles | None"
    ) -> Iterator[None]:
        # Imported here, so that a run with nothing owed loads no reader.
        from dirscand.deliver.loop import Delivery
        from dirscand.deliver.messages import OnRewrite
        from dirscand.deliver.pipeline import Pipeline
        from dirscand.identity.search import Search
        from dirscand.identity.widening import Limits, Widening
        from dirscand.pools import Pool

        source, meta, storage = self.consumer.source, self.ledger.meta, self.fresh.storage
        widening = None
        if scope.rules:
            rotated_to = [os.path.realpath(os.fsencode(path)) for path in source.rotated_to]
            self._search = self._search or Search(storage, scope.rules, rotated_to, self.clock)
            floor = None if scope.replay else meta.floor
            limits = Limits(scope.window, floor, meta.history_until is None, follows=kept is not None)
            widening = Widening(self.ledger, self.fresh.index, storage, scope.rules, self._search, limits)
        target.expect(backlog.files)
        with ExitStack() as stack:
            pool = Pool(source.workers, source.scheduler, may_fork=not target.reading[0].gives_objects)
            stack.enter_context(closing(pool))
            options = self.read_options(target, follows=kept is not None)
            if scope.reload:
                corrects = self._corrections(scope.reload)
                options = options._replace(on_rewrite=OnRewrite.WITHDRAW_CORRECTED, corrects=corrects)
            pipeline = Pipeline(
                options, pool, len(backlog.work), max(0, (backlog.size or 0) - backlog.read_before)
            )
            delivery = stack.enter_context(closing(Delivery(target, pipeline, widening, kept, stats)))
            yield from delivery.run(backlog.work)

    def read_options(self, target: Target, *, follows: bool) -> "ReadOptions":
        from dirscand.deliver.messages import OnRewrite, ReadOptions, shape_for
        from dirscand.identity.compare import FULL_COMPARISON, Thoroughness
        from dirscand.identity.terms import Terms

        source, chosen = self.consumer.source, self.consumer.on_rewrite
        terms = Terms(
            self.fresh.storage,
            self.clock,
            handlers_of(source),
            source.settle,
            Thoroughness(0 if follows else FULL_COMPARISON, source.sweep_interval),
            tuple(self.fresh.index.server_clocks().items()),
            self.ledger.meta.history_until,
            target.whole_files,
        )
        if not target.can_withdraw or chosen == "append":
            on_rewrite = OnRewrite.KEEP
        elif chosen == "replace":
            on_rewrite = OnRewrite.WITHDRAW
        else:  # a file that is dated by its name or directory stands for its period
            on_rewrite = OnRewrite.ASK if source.selection.dated_by_stat else OnRewrite.WITHDRAW_CORRECTED
        packing, decisions = target.reading
        return ReadOptions(terms, packing, shape_for(source, packing), decisions, True, on_rewrite)

    def work(
        self,
        steps: Generator[None, None, None],
        stats: RunStats,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """Take the steps of `deliver`, showing progress. What is not committed at a stop stays owed."""
        progress, done = self.fresh.progress, (stats.files, stats.records)
        try:
            for _ in steps:
                if not self.consumer.exec:  # a program writes to the same terminal
                    progress.update("ingesting, files", stats.files, stats.expected)
                if done != (done := (stats.files, stats.records)):
                    self.health.progressed()
                if should_stop():
                    break
        finally:
            steps.close()
            progress.clear()
