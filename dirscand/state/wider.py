"""Which index answers for a source: its own, or that of a source which selects more."""

import os
from dataclasses import replace

from dirscand.config.source import NARROWING, Selection, Source
from dirscand.index import schema
from dirscand.state.folder import State
from dirscand.watch import control


def is_served(state: State, source: Source) -> bool:
    return control.is_listening(control.socket_path(state, source))


def source_to_ask(state: State, own: Source) -> Source:
    """An index that a daemon keeps comes first. Flags that only narrow a source make no new one."""
    if own.selection.given().keys().isdisjoint(NARROWING) or is_served(state, own):
        return own
    from dirscand.crawl.narrowing import wider_than

    def exists(selection: Selection) -> bool:
        return os.path.exists(schema.index_path(state, selection))

    wider = [replace(own, selection=other) for other in wider_than(own.selection) if exists(other)]
    unserved = wider[0] if wider and own.is_narrowed and not exists(own.selection) else own
    return next((source for source in wider if is_served(state, source)), unserved)
