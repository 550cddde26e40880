"""How a few real files are dated and read, without crawling the tree or touching its index."""

import os
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from dirscand.clock import SYSTEM_CLOCK
from dirscand.config.source import Source
from dirscand.crawl.rules import rules_for
from dirscand.crawl.scan import NEVER, NOTHING, Listing, scan_directories
from dirscand.deliver.messages import ReadJob, ReadOptions, shape_for
from dirscand.deliver.reading import read_files
from dirscand.identity.terms import Terms
from dirscand.index.blocks import split_names
from dirscand.ledger.model import place_of
from dirscand.ledger.worklist import Owed
from dirscand.readers.choosing import handlers_of, is_marker
from dirscand.records.decisions import Decisions
from dirscand.report.explain import dated
from dirscand.sinks.base import Packing
from dirscand.storage.base import as_prefix

_FILES, _FROM_EACH_DIRECTORY, _DIRECTORIES = 5, 2, 200
_ROWS = 3
_WORDS = {"int": "integer", "long": "integer", "float": "number", "bool": "boolean", "null": "empty"}
_WORDS |= {"instant": "timestamp in UTC", "text": "mixed"}


class Sample(NamedTuple):
    path: bytes
    stamp: bytes
    time: int
    how: str


class Preview(NamedTuple):
    types: dict[str, str]  # by field
    rows: list[dict[str, Any]]
    remarks: list[str]


def samples(source: Source, outputs: tuple[bytes, ...]) -> Iterator[Sample]:
    rules, storage = rules_for(source.selection, outputs), source.storage(outputs)
    pending, left = [(source.root, True)], _FILES
    for _ in range(_DIRECTORIES):
        if not (pending and left):
            return
        folder, link = pending.pop()
        (listing,) = scan_directories(
            storage, source.selection, outputs, [(folder, link, None, NOTHING, None, NEVER, None)], 0, 0
        ).results
        if isinstance(listing, Listing) and listing.files:
            pending += [(child.path, child.link) for child in listing.subdirectories]
            names = (
                n for n in split_names(listing.files.names) if not rules.against_file(as_prefix(folder), n)
            )
            for name in islice(
                _varied(list(islice(names, 1000))), min(left, _FROM_EACH_DIRECTORY if pending else left)
            ):
                path = os.path.join(folder, name)
                try:
                    stamp = storage.stat(path).stamp
                    yield Sample(path, stamp, *dated(rules, path, stamp))
                except OSError:
                    continue
                left -= 1


def _varied(names: list[bytes]) -> list[bytes]:
    """One of each extension first, and markers last."""
    firsts = {os.path.splitext(name)[1]: name for name in reversed(names)}.values()
    return sorted(names, key=lambda name: (is_marker(name), name not in firsts))


def preview(source: Source, outputs: tuple[bytes, ...], sample: Sample, decisions: Decisions) -> Preview:
    """From the first mebibyte. Later files keep the `decisions` on earlier ones, as they would in a run."""
    packing = Packing(as_columns=True, keeps_types=True)
    terms = Terms(source.storage(outputs), SYSTEM_CLOCK, handlers_of(source))
    options = ReadOptions(terms, packing, shape_for(source, packing), decisions)
    with closing(read_files([ReadJob(Owed(sample.time, sample.path, sample.stamp))], options)) as parcels:
        parcel = next(parcels)
    decisions.adopt(parcel.reliance)
    rejects = [reject for update in parcel.updates for reject in update.rejects]
    remarks = [
        f"{place_of(r.line, r.number)}: {'rejected: ' * r.is_fault}{r.reason}" for r in rejects[:_ROWS]
    ]
    remarks += [f"and {len(rejects) - _ROWS:,} more"] * (len(rejects) > _ROWS)
    remarks += [f"{count:,} of its values do not fit {field}" for field, count in parcel.rescued.items()]
    remarks += [f"failed: {update.entry.note}" for update in parcel.updates[-1:] if update.entry.note]
    if not parcel.payload:
        return Preview({}, [], remarks)
    batch = parcel.payload[0]
    types = {column.field: _WORDS.get(column.kind, column.kind) for column in batch.columns}
    return Preview(types, batch.take(range(min(_ROWS, batch.rows))).records(), remarks)
