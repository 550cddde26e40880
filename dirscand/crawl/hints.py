"""Turn paths that somebody says have changed into a pass. Only what is then found there counts."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from dirscand.config.source import Source
from dirscand.crawl.passes import Pass
from dirscand.crawl.rules import Rules
from dirscand.index.directories import ROOT, Directories
from dirscand.storage.base import as_prefix
from dirscand.storage.places import is_object, is_url, key_of, object_below

TAKEN, OUTSIDE, LEFT_OUT = "looked at", "outside the root", "left out by the source's rules"
_NAMES_AT_ONCE = 64
_LONGEST_PATH, _LONGEST_KEY = 4096, 1024


def _in_directory(hint: bytes, source: Source) -> list[bytes]:
    root, path = source.root, b"/" + os.path.normpath(os.path.join(source.root, hint)).lstrip(b"/")
    if is_url(os.fsdecode(hint)) or b"\0" in hint or len(path) >= _LONGEST_PATH:
        return []
    for spelling in (root, os.fsencode(source.path)):
        if as_prefix(path).startswith(prefix := as_prefix(spelling)):
            return [as_prefix(root) + path[len(prefix) :] if len(path) > len(prefix) else root]
    return []


def _in_bucket(hint: bytes, root: bytes) -> list[bytes]:
    """A bucket's notifications give whole keys, and a listing of the prefix gives what follows it."""
    try:
        key = re.sub(r"^(\.?/)+|^\.$", "", hint.decode())
    except UnicodeDecodeError:
        return []
    paths = {object_below(start, key) for start in (root, b"/".join(root.split(b"/")[:3]))}
    return [
        path
        for path in paths
        if as_prefix(path).startswith(as_prefix(root))
        and len(key_of(path)) <= _LONGEST_KEY
        and {b".", b".."}.isdisjoint(path.split(b"/"))
    ]


def _may_be_indexed(path: bytes, rules: Rules) -> bool:
    """As a file, or as a directory."""
    return rules.indexes_path(path) or not rules.against_entering(as_prefix(path))


def pass_for(
    hints: Iterable[bytes], source: Source, rules: Rules, directories: Directories
) -> tuple[Pass, Counter[str]]:
    """Also returns how many hints are TAKEN, OUTSIDE and LEFT_OUT."""
    # A hint at a directory has it listed, but not the subdirectories that are known.
    work, counts = Pass(descends=False, revalidates=True), Counter[str]()
    names: dict[int, set[bytes]] = defaultdict(set)
    for hint in hints:
        paths = _in_bucket(hint, source.root) if is_object(source.root) else _in_directory(hint, source)
        wanted = [path for path in paths if path == source.root or _may_be_indexed(path, rules)]
        counts[TAKEN if wanted else LEFT_OUT if paths else OUTSIDE] += 1
        for path in wanted:
            if path == source.root:
                work.directories = [ROOT]
                continue
            # Where its folders are new too, the first new one is looked up, and then crawled.
            while not (known := directories.at([folder := os.path.dirname(path)])):
                path = folder
            names[known[folder]].add(os.path.basename(path))
    for directory, own in names.items():
        work.look_at(directory, sorted(own), _NAMES_AT_ONCE, outside=True)
    return work, counts
