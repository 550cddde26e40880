"""What a few real names resolve to, without crawling the tree or touching its index."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from dirscand.config.source import Source
from dirscand.crawl.rules import rules_for
from dirscand.crawl.scan import NEVER, NOTHING, Listing, scan_directories
from dirscand.index.blocks import split_names
from dirscand.report.explain import dated
from dirscand.storage.base import as_prefix

_FILES, _FROM_EACH_DIRECTORY, _DIRECTORIES = 5, 2, 200


class Sample(NamedTuple):
    path: bytes
    time: int
    how: str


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
            for name in islice(names, min(left, _FROM_EACH_DIRECTORY if pending else left)):
                path = os.path.join(folder, name)
                try:
                    yield Sample(path, *dated(rules, path, storage.stat(path).stamp))
                except OSError:
                    continue
                left -= 1
