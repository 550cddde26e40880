"""What a consumer's last run was told, so that `verify` and `reload` go by the same for one made of flags."""

import json
from typing import Any, NamedTuple

from dirscand.config.consumer import Consumer
from dirscand.config.source import NARROWING, Selection
from dirscand.ledger.ledger import Ledger

_OF_THE_SOURCE = ("handlers", "path_fields")
_OF_THE_CONSUMER = ("columns", "constants", "file_columns", "newest_by", "partition_by")


class LastOptions(NamedTuple):
    selecting: dict[str, Any]  # those that select and date files
    shaping: list[str]  # those that shape rows. Only their names, as their values may hold secrets.

    def selects_as(self, selection: Selection) -> bool:
        now = _selecting(selection)
        return all(now.get(name) == self.selecting.get(name) for name in NARROWING)


def _selecting(selection: Selection) -> dict[str, Any]:
    given = {name: list(own) if isinstance(own, tuple) else own for name, own in selection.given().items()}
    del given["root"]
    return given


def options_of(consumer: Consumer) -> LastOptions:
    shaping = [name for name in _OF_THE_SOURCE if getattr(consumer.source, name)]
    shaping += [name for name in _OF_THE_CONSUMER if getattr(consumer, name) != getattr(Consumer, name)]
    return LastOptions(_selecting(consumer.source.selection), shaping)


def note_options(ledger: Ledger, consumer: Consumer) -> None:
    ledger.meta.options = json.dumps(options_of(consumer))


def last_options(ledger: Ledger) -> LastOptions:
    return LastOptions(*json.loads(ledger.meta.options or "[{}, []]"))
