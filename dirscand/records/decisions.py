"""What has been decided about a consumer's columns, so that each file is read as the ones before it were.

Workers read ahead, each with the decisions as they stood when it began. The writer takes their results in
order, and has a task run again if it relied on something that an earlier task has since decided otherwise.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import msgspec

# A field's kind; its decimal mark; or, for a header's cell in lower case and without spaces, its field.
Key = tuple[Literal["kind", "mark", "name"], str]
MAX_FIELDS = 20_000  # where ids serve as field names, there is no end to them


class Reliance(NamedTuple):
    """What one parcel's records were shaped by."""

    accepts: dict[Key, tuple[str | None, ...]]  # for each decision, the values that give the same result
    made: dict[Key, str]


NO_RELIANCE = Reliance({}, {})


class Decisions:
    def __init__(self, made: Mapping[Key, str] = {}) -> None:
        self._made = dict(made)
        self._counts = Counter(what for what, _ in made)
        self._since = Reliance({}, {})

    def copy(self) -> "Decisions":
        return Decisions(self._made.copy())  # in one step, as another thread may be adopting

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return Decisions, (self._made.copy(),)

    def get(self, key: Key) -> str | None:
        return self._made.get(key)

    def settle(self, key: Key, value: str | None) -> None:
        """Say what a batch has made of `get(key)`. None: it needed a decision, and there was none."""
        before = self._made.get(key)
        self._since.accepts.setdefault(key, (before, value))
        if value and value != before and self.has_room_for(key):
            self._counts[key[0]] += not before
            self._made[key] = self._since.made[key] = value

    def has_room_for(self, key: Key) -> bool:
        return self._counts[key[0]] < MAX_FIELDS or key in self._made

    def note_field(self, field: str) -> None:
        """For a column that has held nothing yet, which fits whatever kind it is given."""
        if ("kind", field) not in self._made and self.has_room_for(("kind", field)):
            self._counts["kind"] += 1
            self._made["kind", field] = self._since.made["kind", field] = "null"

    def kinds(self) -> dict[str, str]:
        return {field: kind for (what, field), kind in self._made.items() if what == "kind"}

    def take_reliance(self) -> Reliance:
        since, self._since = self._since, Reliance({}, {})
        return since

    def allow(self, reliances: Iterable[Reliance]) -> bool:
        """Whether one task's parcels would have come out the same, had it begun now."""
        accepts: dict[Key, tuple[str | None, ...]] = {}
        for reliance in reliances:
            accepts = reliance.accepts | accepts
        return all(self._made.get(key) in (None, "null", *values) for key, values in accepts.items())

    def adopt(self, reliance: Reliance) -> None:
        for key, value in reliance.made.items():
            if value != "null" or key not in self._made:
                self._counts[key[0]] += key not in self._made
                self._made[key] = value

    def reset(self, kinds: Mapping[str, str], *, only_kinds: bool) -> None:
        """A table knows best which types its columns have."""
        kept = {key: value for key, value in self._made.items() if only_kinds and key[0] != "kind"}
        names: dict[Key, str] = {("name", folded(field)): field for field in reversed(list(kinds))}
        self._made = {("kind", field): kind for field, kind in kinds.items()} | names | kept
        self._counts = Counter(what for what, _ in self._made)

    def packed(self) -> bytes:
        return msgspec.msgpack.encode(list(self._made.items())) if self._made else b""

    @classmethod
    def unpacked(cls, packed: bytes) -> "Decisions":
        return cls(dict(msgspec.msgpack.decode(packed, type=list[tuple[Key, str]])) if packed else {})


def folded(name: str) -> str:
    """ "User Name" and "username" are one column."""
    return "".join(name.split()).casefold()
