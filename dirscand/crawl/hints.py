"""Turn paths that somebody says have changed into a pass. Only what is then found there counts."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from dirscand.config.source import Source
from dirscand.crawl.passes import Pass
from dirscand.crawl.rules import Rules
from dirscand.index.directories import ROOT, Directories
from dirscand.storage.base import as_prefix, split_path
from dirscand.storage.places import is_object, is_url, object_below

TAKEN, OUTSIDE, LEFT_OUT = "looked at", "outside the root", "left out by the source's rules"
_NAMES_AT_ONCE = 64


def _located(hint: bytes, source: Source) -> bytes | None:
    """As the index spells it. A relative path starts at the root. None if it is not below the root."""
    root, text = source.root, os.fsdecode(hint)
    if is_object(root):
        path = object_below(root, text)
        return path if as_prefix(path).startswith(as_prefix(root)) else None
    path = b"/" + os.path.normpath(os.path.join(root, hint)).lstrip(b"/")
    for spelling in () if is_url(text) or b"\0" in hint else (root, os.fsencode(source.path)):
        if as_prefix(path).startswith(prefix := as_prefix(spelling)):
            return as_prefix(root) + path[len(prefix) :] if len(path) > len(prefix) else root
    return None


def _may_be_indexed(path: bytes, rules: Rules) -> bool:
    """As a file, or as a directory."""
    prefix, name = split_path(path)
    is_file = not rules.against_folder(prefix) and rules.indexes(prefix, name)
    return is_file or not rules.against_entering(as_prefix(path))


def pass_for(
    hints: Iterable[bytes], source: Source, rules: Rules, directories: Directories
) -> tuple[Pass, Counter[str]]:
    """Also returns how many hints are TAKEN, OUTSIDE and LEFT_OUT."""
    # A hint at a directory has it listed, but not the subdirectories that are known.
    work, counts = Pass(descends=False, revalidates=True), Counter[str]()
    names: dict[int, set[bytes]] = defaultdict(set)
    for hint in hints:
        if not (path := _located(hint, source)):
            counts[OUTSIDE] += 1
        elif path == source.root:
            counts[TAKEN] += 1
            work.directories = [ROOT]
        elif not _may_be_indexed(path, rules):
            counts[LEFT_OUT] += 1
        else:
            counts[TAKEN] += 1
            # Where its folders are new too, the first new one is looked up, and then crawled.
            while not (known := directories.at([folder := os.path.dirname(path)])):
                path = folder
            names[known[folder]].add(os.path.basename(path))
    for directory, own in names.items():
        work.look_at(directory, sorted(own), _NAMES_AT_ONCE, outside=True)
    return work, counts
