"""A consumer's account: plan what is owed, read it, and move the mark."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from dirscand.config.consumer import Consumer
from dirscand.database import transaction
from dirscand.dating.window import Window
from dirscand.errors import ConfigError
from dirscand.ingest import housekeeping, schema
from dirscand.ingest.entries import FAILED, HELD, UNHANDLED, UNREADABLE
from dirscand.ingest.ledger import Ledger
from dirscand.ingest.plan import Plan
from dirscand.ingest.tally import Tally
from dirscand.sinks.base import Run, as_runs
from dirscand.text import byte_size, counted
from dirscand.watch.view import View

if TYPE_CHECKING:
    from dirscand.ingest.pipeline import Bundle

log = logging.getLogger(__name__)


class Account:
    """A consumer's ledger, held for a run, together with the index that it is compared to."""

    def __init__(self, consumer: Consumer, view: View, *, moves_mark: bool = True) -> None:
        self.consumer, self.view = consumer, view
        self._concluded: Plan | None = None
        if moves_mark:
            self.ledger = Ledger.own(view.state, consumer.name)
        else:
            with closing(Ledger.peek(view.state, consumer.name)) as ledger:
                self.ledger = ledger.copy()
        try:
            if not self.ledger.meta.get("name") and not self.ledger.meta.get("floor"):
                self._inherit_floor()
            self._introduce(moves_mark)
        except BaseException:
            self.close()
            raise

    def _inherit_floor(self) -> None:
        path = schema.ledger_path(self.view.state, housekeeping.template_name(self.consumer.source))
        if os.path.exists(path):
            with closing(schema.connect(path)) as template:
                template.backup(self.ledger.connection)

    def _introduce(self, moves_mark: bool) -> None:
        consumer, meta = self.consumer, self.ledger.meta
        self.is_new = moves_mark and not meta.get("name")
        kind = (
            "files" if consumer.hands_over_files else "records" if consumer.to.kind == "stdout" else "stored"
        )
        # Going from stored records to printed ones would leave a gap in the destination.
        if (meta.get("kind"), kind) == ("stored", "records") and moves_mark and self.ledger.batch:
            raise ConfigError(
                f"consumer {consumer.name} delivers to {meta.get('target')}", "pass that as --to"
            )
        if (meta.get("kind", kind) == "files") != (kind == "files") and self.ledger.batch:
            raise ConfigError(
                f"consumer {consumer.name} takes {meta.get('target')}", "use another name for this"
            )
        facts: dict[str, str | bytes] = {
            "name": consumer.name,
            "root": consumer.source.root,
            "target": consumer.target,
            "kind": kind,
        }
        facts["source"] = os.fsencode(consumer.source.name)
        if any(meta.get(key) != value for key, value in facts.items()):
            with transaction(self.ledger.connection):
                for key, value in facts.items():
                    meta.set(key, value)

    def obey_requests(self) -> None:
        readers = hashlib.sha256(repr(self.consumer.source.handlers).encode()).hexdigest()
        housekeeping.obey_requests(self.ledger, readers)

    def plan(self, window: Window, tally: Tally, *, replay: bool = False, follow: bool = False) -> Plan:
        self.obey_requests()
        after = self._concluded if follow else None
        plan = self.view.get(lambda index: Plan(index, self.ledger, window, replay=replay, after=after))
        if not replay:
            tally.written_off += housekeeping.write_off(self.ledger, plan)
        if self.is_new and plan.files:
            backlog = f"{counted(plan.files, 'file')} ({byte_size(plan.size)})"
            log.info("new consumer %s starts with a backlog of %s", self.consumer.name, backlog)
        self.is_new = False
        return plan

    def bundles(
        self, plan: Plan, encode: Callable[[list[Run]], Any], *, replay: bool = False, follow: bool = False
    ) -> "Iterator[Bundle | None]":
        """See Delivery."""
        if not (plan.files or plan.rechecks or plan.vanished):
            return
        from dirscand.ingest.delivery import Delivery
        from dirscand.ingest.jobs import Clocks, Reading, handlers_of
        from dirscand.ingest.pipeline import Pipeline
        from dirscand.pools import Pool

        source, index = self.consumer.source, self.view.index
        replace = self.consumer.on_rewrite == "replace"
        clocks = Clocks(index.server_clocks())
        reading = Reading(
            source.root, handlers_of(source), encode, True, source.settle, clocks, replace, follow
        )
        # Python objects cost more to send between processes than to parse.
        with closing(Pool(source.workers, source.scheduler, may_fork=encode is not as_runs)) as pool:
            pipeline = Pipeline(reading, pool, plan.files, plan.size)
            yield from Delivery(plan, self.ledger, index, pipeline, replay=replay)

    def conclude(self, plan: Plan, tally: Tally, since: float = 0.0) -> None:
        """Call when the whole plan is in the ledger. Names what is left over from `since` on."""
        plan.move_mark()
        self._concluded = plan
        housekeeping.expire(self.ledger, self.consumer.source)
        for path, entry in self.ledger.entries_in(FAILED, UNREADABLE, HELD, UNHANDLED, since=since):
            if not (since and entry.state == HELD):  # a follower meets unfinished lines all the time
                tally.add_leftover(path, entry)

    def close(self) -> None:
        self.ledger.close()
