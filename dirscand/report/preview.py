"""What a few real names resolve to, without crawling the tree or touching its index."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from dirscand.config.source import Source
from dirscand.crawl.look import NEVER, NOTHING, Listing, look
from dirscand.crawl.rules import rules_for
from dirscand.index.blocks import pack_stat, split_names
from dirscand.report.explain import dated

_FILES, _FROM_EACH_DIRECTORY, _DIRECTORIES = 5, 2, 200


class Sample(NamedTuple):
    path: bytes
    time: int
    how: str


def samples(source: Source, outputs: tuple[bytes, ...]) -> Iterator[Sample]:
    rules = rules_for(source.selection, outputs)
    pending, left = [(source.root, True)], _FILES
    for _ in range(_DIRECTORIES):
        if not (pending and left):
            return
        folder, link = pending.pop()
        (listing,) = look(
            source.selection, outputs, [(folder, link, None, NOTHING, None, NEVER, None)], 0, 0
        ).results
        if isinstance(listing, Listing) and listing.files:
            pending += [(child.path, child.link) for child in listing.subdirectories]
            for name in split_names(listing.files.names)[
                : min(left, _FROM_EACH_DIRECTORY if pending else left)
            ]:
                path = os.path.join(folder, name)
                try:
                    yield Sample(path, *dated(rules, path, pack_stat(os.stat(path))))
                except OSError:
                    continue
                left -= 1
