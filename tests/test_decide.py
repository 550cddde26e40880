"""The table of identity in the manual is `decide`'s test table. No file is touched here."""

import re

import pytest

from dirscand.identity.decide import decide
from dirscand.identity.model import Action, File, LiveFile, Match, Matches, Overlap, Questions
from dirscand.identity.names import live_names
from dirscand.ledger.model import Entry, EntryState
from dirscand.ledger.worklist import Claim
from dirscand.readers.position import Position
from dirscand.storage.stamps import FILE_STAMP, NANO, Stamp
from tests.support import PROJECT

SECTION = (PROJECT / "docs/guarantees.md").read_text().partition("\n## Identity\n")[2].partition("\n## ")[0]
ROWS = re.findall(r"^\| ([^|]+) \| (`[^|]+|nothing) \| (`[^|]+) \| ([^|]+) \|$", SECTION, re.M)
FILE = re.compile(r"`([^`]+)` = (\w*)(?: \(([^)]*)\))?")


def compare(own, other):
    if own == other:
        return Match.SAME
    return (
        Match.LONGER if own.startswith(other) else Match.SHORTER if other.startswith(own) else Match.DIFFERENT
    )


def described(cell):
    return [(b"/" + name.encode(), content, notes.split(", ")) for name, content, notes in FILE.findall(cell)]


def verdicts(before, after):
    streams = [
        Entry(
            *(path, FILE_STAMP.pack(len(content), n * NANO + 1, 0, n), EntryState.DELIVERED, n, 0),
            position=Position(len(content), len(content)),
            inode_generation=n,
            grown="has grown" in notes,
        )
        for n, (path, content, notes) in enumerate(before, 1)
    ]
    logs = {path for path, _, _ in (*before, *after)}
    files = []
    for n, (path, content, notes) in enumerate(after, 101):
        at_path = next((entry.stream for entry in streams if entry.path == path), n)
        inode = n if "new inode" in notes else 1 if "renamed" in notes else at_path
        unchanged = inode <= len(before) and before[inode - 1][1] == content
        mtime = (1 if "same mtime" in notes else inode if unchanged else n) * NANO + 1
        folder, _, name = path.rpartition(b"/")
        named = [
            LiveFile(log, *live[1:])
            for live in live_names(name)
            for log in logs
            if log.endswith(b"/" + live.name)
        ]
        live = [log for log in named if log.path.rpartition(b"/")[0] == folder] or [
            log for log in named if log.token
        ]
        claim = (
            Claim.ROTATION
            if "not selected" in notes
            else Claim.CONTINUATION
            if "excluded" in notes
            else Claim.SELECTED
        )
        stamp = Stamp(len(content), mtime, n, inode)
        files.append(
            File(
                path,
                stamp,
                inode_generation=inode,
                claim=claim,
                live=tuple(live),
                settled="just written" not in notes,
            )
        )
    contents, matches = {path: content for path, content, _ in after}, Matches()
    while isinstance(answer := decide(streams, files, matches), Questions):
        matches.heads |= dict.fromkeys(answer.heads, ())
        matches.with_stream |= {
            (path, n): compare(contents[path], before[n][1]) for path, n in answer.with_stream
        }
        for path, other in answer.with_file:
            matches.with_file[path, other] = Overlap(
                compare(contents[path], contents[other]), len(contents[path])
            )
    return answer


@pytest.mark.parametrize(("what", "before", "after", "delivered"), ROWS, ids=[row[0] for row in ROWS])
def test_the_manuals_table(what, before, after, delivered):
    before, after = described(before), described(after)
    decision, parts = verdicts(before, after), []
    for path, content, _ in after:
        action, _, entry, _, _ = decision.verdicts[path]
        name = f"`{path[1:].decode()}`"
        if action is Action.NEW or (action is Action.RESUME and content != before[entry][1]):
            parts.append(f"{content[len(before[entry][1]) if action is Action.RESUME else 0 :]} from {name}")
        parts += [f"{name} waits"] * (action is Action.HOLD)
    parts += ["a rewrite" for loss in decision.losses if loss.rewritten_by and not loss.possible_gap]
    parts += ["a possible gap" for loss in decision.losses if loss.possible_gap]
    assert ("; ".join(parts) or "nothing") == delivered


def test_the_table_was_found():
    assert len(ROWS) == SECTION.count("\n| ") - 1 > 20


@pytest.mark.parametrize(
    ("name", "live"),
    [
        *(
            (name, "app.log")
            for name in ("app.log.1.gz", "app.1.log", "app-2027-01-02-1.log.gz", "app.log-202701")
        ),
        *(
            (name, "app.log")
            for name in ("app.log.1.old", "app.log20270102", "app.log.02Jan2027", "app.log.1.txt")
        ),
        *((name, "app.log") for name in ("20270102_app.log", "app-2027-01-02T15:04:05Z.log", "app.log~")),
        ("0.log.20270101-120000.gz", "0.log"),
        ("10.0.0.1-20270102.log", "10.0.0.1.log"),
        ("worker-1.2.log.BZ2", "worker-1.log"),
    ],
)
def test_rotated_names(name, live):
    assert live.encode() in [found.name for found in live_names(name.encode())]


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("node11.log", "node1.log"),
        ("node1.log", "node.log"),
        ("a-2027-01-02.csv", "a-2027-01.csv"),
        ("fold.log", "f.log"),
    ],
)
def test_names_that_are_no_rotations(name, other):
    assert other.encode() not in [found.name for found in live_names(name.encode())]
