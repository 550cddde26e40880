"""With `key`, a table holds the newest version of each key that has not been withdrawn.

So every version is kept in `_dirscand_versions`: one that is withdrawn brings back the one before it.
The newest has the highest `newest_by`, then the latest file, then the last place in that file.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from dirscand.ledger.model import Entry, Erasure
from dirscand.records.column import JSON
from dirscand.sinks.bookkeeping import AT_ONCE, VERSIONS, marks
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.inserting import KeyedRows, by_halves, insert_ours
from dirscand.storage.stamps import Stamp

_TIME_DIGITS = 16
_PAGE = 20_000


class Version(NamedTuple):
    key_hash: str
    ranking: str
    stream: int
    record: int
    row: dict[str, Any]  # by column, as the database's driver takes values


def ranking(rank: str, time: int) -> str:
    return f"{rank}{time + 2**62:0{_TIME_DIGITS}x}"


def _in_parts(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (values[at : at + AT_ONCE] for at in range(0, len(values), AT_ONCE))


class Versions:
    def __init__(
        self, db: Dialect, table: str, key: Sequence[str], entry_of: Callable[[int], Entry | None]
    ) -> None:
        """`key` names columns."""
        self._db, self._table, self._key = db, table, key
        self._owner = self.owners(table)[0] + xxh3_64_intdigest("\0".join(key).encode()) % 2**20
        self._from = f"from {db.ours(VERSIONS)} where owner = {self._owner}"
        self._entry_of = entry_of

    @staticmethod
    def owners(table: str) -> tuple[int, int]:
        """The range of numbers that a table's versions have, whatever its key."""
        first = xxh3_64_intdigest(table.encode()) % 2**40 * 2**20
        return first, first + 2**20

    def is_empty(self) -> bool:
        return not self._db.execute(f"select 1 {self._from} limit 1")

    def _select(self, condition: str, values: Sequence[Any]) -> list[Version]:
        found = self._db.execute(
            f"select key_hash, ranking, stream, record, data {self._from} and {condition}", values
        )
        return [Version._make([*own, msgspec.json.decode(data)]) for *own, data in found]

    def add(self, versions: list[Version]) -> None:
        if versions:
            *columns, rows = map(list, zip(*versions))
            texts = JSON.encode_lines(rows).decode().split("\n")[:-1]
            insert_ours(self._db, VERSIONS, [[self._owner] * len(rows), *columns, texts])

    def erase(self, erasure: Erasure) -> list[Version]:
        condition, values = (
            "stream = \0 and record >= \0 and record < \0",
            (erasure.stream, erasure.first, erasure.end),
        )
        if found := self._select(condition, values):
            self._db.execute(f"delete {self._from} and {condition}", values)
        return found

    def _newest(self, versions: Iterable[Version], entry_of: Callable[[int], Entry | None]) -> Version:
        def file_order(stream: int) -> tuple[bytes, int, int]:
            entry = entry_of(stream)
            return (entry.first_path, Stamp.unpack(entry.stamp).mtime, stream) if entry else (b"", 0, stream)

        # In the order in which they came, as a transform may make several of one record.
        *_, last = ordered = sorted(versions, key=lambda own: (own.ranking, own.record))
        if len(tied := {own.stream for own in ordered if own.ranking == last.ranking}) == 1:
            return last
        stream = max(tied, key=file_order)
        return [own for own in ordered if own.stream == stream][-1]

    def _rivals(self, floors: Mapping[str, str]) -> Iterator[Version]:
        """For each key, the stored versions with its highest ranking, unless that is below its floor."""
        for keys in _in_parts(list(floors)):
            query = f"select key_hash, max(ranking) {self._from} and key_hash in ({marks(len(keys))})"
            query += " group by key_hash"
            tops = [(key, top) for key, top in self._db.execute(query, keys) if top >= floors[key]]
            for part in (tops[:200], tops[200:]):
                if part:
                    pairs = " or ".join(
                        [f"(owner = {self._owner} and key_hash = \0 and ranking = \0)"] * len(part)
                    )
                    yield from self._select(f"({pairs})", [value for pair in part for value in pair])

    def apply(
        self, new: list[Version], erased: list[Version], others: Sequence[str]
    ) -> Iterator[tuple[Version, str]]:
        """Bring the table's rows in line. Yields the new versions that it refuses, which are not kept."""
        # A record that is read again keeps the time that its file had at first, as a log's moves on.
        times = {(own.stream, own.record): own.ranking[-_TIME_DIGITS:] for own in erased}
        if times:
            new = [
                own._replace(
                    ranking=own.ranking[:-_TIME_DIGITS] + times.get(own[2:4], own.ranking[-_TIME_DIGITS:])
                )
                for own in new
            ]
        fresh: dict[str, list[Version]] = defaultdict(list)
        for version in new:
            fresh[version.key_hash].append(version)
        table, entry_of = KeyedRows(self._db, self._table, self._key), cache(self._entry_of)
        examples = {own.key_hash: own for own in (*erased, *new)}
        open_keys, had_rows = list(examples), {own.key_hash for own in erased}
        while open_keys:
            candidates = {key: list(fresh[key]) for key in open_keys}
            for rival in self._rivals(
                {key: max((v.ranking for v in own), default="") for key, own in candidates.items()}
            ):
                candidates[rival.key_hash].insert(0, rival)
            table.delete(
                [
                    table.key_of(examples[key].row)
                    for key, own in candidates.items()
                    if not own and key in had_rows
                ]
            )
            winners = [
                own[0] if len(own) == 1 else self._newest(own, entry_of) for own in candidates.values() if own
            ]
            open_keys = []
            for columns, group in groupby(sorted(winners, key=lambda v: list(v.row)), lambda v: list(v.row)):
                rows = [(own, list(own.row.values())) for own in group]
                for refused, cause in by_halves(self._db, table.upsert(columns, others), rows):  # type: ignore[arg-type]
                    open_keys.append(refused.key_hash)
                    if refused in fresh[refused.key_hash]:
                        fresh[refused.key_hash].remove(refused)
                        yield refused, cause
                    else:  # the table has got stricter since
                        self.erase(Erasure(refused.stream, refused.record, refused.record + 1))
        self.add([version for own in fresh.values() for version in own])

    def counts(self) -> dict[int, int]:
        """By stream."""
        return dict(self._db.execute(f"select stream, count(*) {self._from} group by stream"))

    def missing_rows(self, is_wanted: Callable[[int], bool]) -> dict[int, int]:
        """For each stream, how many of the keys that it has the newest version of are not in the table."""
        table, entry_of = KeyedRows(self._db, self._table, self._key), cache(self._entry_of)
        missing: dict[int, int] = defaultdict(int)
        query, last = (
            f"select distinct key_hash {self._from} and key_hash > \0 order by key_hash limit {_PAGE}",
            "",
        )
        while keys := [key for (key,) in self._db.execute(query, [last])]:
            by_stream, last = defaultdict(list), keys[-1]
            for _, own in groupby(
                sorted(self._rivals(dict.fromkeys(keys, "")), key=lambda v: v.key_hash), lambda v: v.key_hash
            ):
                if is_wanted((winner := self._newest(own, entry_of)).stream):
                    by_stream[winner.stream].append(table.key_of(winner.row))
            for stream, wanted in by_stream.items():
                missing[stream] += max(0, len(wanted) - table.count(wanted))
        return {stream: count for stream, count in missing.items() if count}
