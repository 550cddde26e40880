"""The tables that dirscand keeps beside the user's, and the batch numbers in one of them."""

from dirscand.ledger.lineage import Head
from dirscand.sinks.dialect import Dialect

BATCHES, FIELDS, FILES = "_dirscand_batches", "_dirscand_columns", "_dirscand_files"
VERSIONS, WITHDRAWN = "_dirscand_versions", "_dirscand_withdrawn"
# The kind of each column, and the indexes. These are stored beside users' data: add, and never change.
_DEFINITIONS: dict[str, tuple[dict[str, str], list[tuple[str, ...]]]] = {
    BATCHES: ({"consumer": "key", "table_name": "key", "batch": "long", "token": "text"}, []),
    FIELDS: (dict.fromkeys(("table_name", "field", "column_name", "kind"), "text"), []),
    FILES: (
        {"consumer": "key", "table_name": "key", "stream": "long", "path": "text", "time": "instant"}
        | {"bytes": "long", "hash": "text", "records": "long", "loaded_at": "instant", "entry": "text"},
        [("stream",)],
    ),
    VERSIONS: (
        {
            "owner": "long",
            "key_hash": "key",
            "ranking": "key",
            "stream": "long",
            "record": "long",
            "data": "text",
        },
        [("owner", "key_hash", "ranking"), ("stream", "record")],
    ),
    WITHDRAWN: (
        {"table_name": "key", "stream": "long", "record": "long", "withdrawn_at": "long", "data": "text"},
        [("withdrawn_at",)],
    ),
}
AT_ONCE = 400  # values in one list of a statement


def column_kinds(name: str) -> dict[str, str]:
    return _DEFINITIONS[name][0]


def exists(db: Dialect, name: str) -> bool:
    return bool(db.columns(db.schema + name))


def require(db: Dialect, *names: str) -> None:
    """Outside a batch's transaction, because MySQL commits at every change of a table."""
    if all(set(column_kinds(name)) <= set(db.columns(db.schema + name)) for name in names):
        return
    db.lock_definitions()
    for name in names:
        (kinds, indexes), there = _DEFINITIONS[name], db.columns(db.schema + name)
        lacking = [
            f"{db.quote(column)} {db.type_of(kind)}" for column, kind in kinds.items() if column not in there
        ]
        if there:  # release 0.1 had no token
            for definition in lacking:
                db.execute(f"alter table {db.ours(name)} add column {definition}")
            continue
        lacking += ["unique (consumer, table_name)"] * (name == BATCHES)
        db.execute(f"create table {db.ours(name)} ({', '.join(lacking)}){db.table_options}")
        for columns in indexes:
            db.add_index(db.schema + name, f"{name}_by_{columns[0]}", columns, unique=False)
    db.unlock_definitions()


def heads(db: Dialect, table: str) -> dict[str, Head]:
    """By consumer."""
    if not ((there := db.columns(db.schema + BATCHES)) and db.columns(table)):
        return {}
    query = f"select consumer, batch, {'token' if 'token' in there else 'null'} from {db.ours(BATCHES)}"
    return {
        name: Head(batch, token or "")
        for name, batch, token in db.execute(f"{query} where table_name = \0", [table])
    }


def marks(count: int) -> str:
    return ", ".join("\0" * count)
