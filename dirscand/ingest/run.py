"""Run a consumer against its destination."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing

from dirscand.config.consumer import Consumer
from dirscand.config.state import State
from dirscand.dating.window import Window
from dirscand.errors import ConfigError, require_program
from dirscand.ingest.account import Account
from dirscand.ingest.plan import Plan
from dirscand.ingest.tally import Tally
from dirscand.watch.view import View


def keep_output_out(consumer: Consumer, state: State) -> None:
    """Keep a destination inside the source's own tree from being indexed, and read back."""
    path = consumer.to.path or (None if consumer.exec or consumer.to.kind != "stdout" else _redirection())
    output, root = os.path.join(os.fsencode(path or "-"), b""), os.path.join(consumer.source.root, b"")
    if root.startswith(output):
        raise ConfigError("to: the destination must not be, or hold, the source's own directory")
    if output.startswith(root):
        state.add_to_list("outputs", output[:-1])


def _redirection() -> str | None:
    return os.path.realpath("/proc/self/fd/1") if os.path.isfile("/proc/self/fd/1") else None


class Ingest:
    def __init__(
        self, consumer: Consumer, view: View, *, moves_mark: bool = True, separator: bytes = b"\n"
    ) -> None:
        self._consumer, self._view, self._separator = consumer, view, separator
        self.should_stop: Callable[[], bool] = lambda: False
        if consumer.exec:
            require_program("exec", consumer.exec[0])
        keep_output_out(consumer, view.state)
        self.account = Account(consumer, view, moves_mark=moves_mark)
        self._resources = ExitStack()
        self._resources.callback(self.account.close)

    def start(self, *, replay: bool) -> None:
        self.account.obey_requests()
        if not self._consumer.hands_over_files:
            from dirscand.ingest.commits import Committer
            from dirscand.sinks.destinations import open_sink

            self._sink = self._resources.enter_context(closing(open_sink(self._consumer)))
            self._committer = Committer(self._consumer, self.account.ledger, self._sink)
            self._committer.recover(replay=replay)

    def deliver(
        self, window: Window, tally: Tally, *, replay: bool = False, follow: bool = False, since: float = 0.0
    ) -> Window:
        """Deliver what is owed in the window, by the index as it stands. Returns the window as resolved."""
        with closing(self.account.plan(window, tally, replay=replay, follow=follow)) as plan:
            try:
                if self._consumer.hands_over_files:
                    self._hand_over(plan, tally, replay, follow)
                else:
                    self._load(plan, tally, replay, follow)
            except _Stopped:
                return window
            finally:
                self._view.progress.clear()
            self.account.conclude(plan, tally, since)
            return plan.shown_window() if self._consumer.source.auto else window

    def _step_done(self, plan: Plan, tally: Tally) -> None:
        self._view.progress.update("ingesting, files", tally.files, plan.files)
        if self.should_stop():
            raise _Stopped

    def _hand_over(self, plan: Plan, tally: Tally, replay: bool, follow: bool) -> None:
        if plan.files or plan.vanished:
            from dirscand.ingest.handover import Handover
            from dirscand.ingest.jobs import Clocks

            clocks = Clocks(self._view.index.server_clocks())
            handover = Handover(self._consumer, self.account.ledger, clocks, tally, replay=replay)
            handover.run(plan, self._separator, follow, lambda: self._step_done(plan, tally))

    def _load(self, plan: Plan, tally: Tally, replay: bool, follow: bool) -> None:
        for bundle in self.account.bundles(plan, self._sink.encode, replay=replay, follow=follow):
            if bundle:
                self._committer.add(bundle, tally)
            else:
                self._committer.commit(tally)
            self._step_done(plan, tally)

    def rest(self, *, final: bool) -> None:
        if not self._consumer.hands_over_files:
            self._sink.rest(final=final)

    def close(self) -> None:
        self._resources.close()


class _Stopped(Exception):
    """What is not committed stays owed."""
