"""Nested fields by their paths, such as "who.type"."""

from typing import Any

from dirscand.records.batch import Record, free_name


def flattened(record: Record) -> Record:
    """Arrays and empty objects stay as they are. A field that is really named "who.type" keeps that name."""
    if dict not in map(type, record.values()):
        return record
    flat: Record = {}
    for name, value in record.items():
        if type(value) is not dict or not value:
            flat[name] = value
            continue
        for inner, item in flattened(value).items():
            path = f"{name}.{inner}"
            flat[free_name(path, {*flat, *record}) if path in record or path in flat else path] = item
    return flat


def value_at(record: Record, path: str) -> Any:
    """None if there is none."""
    if path in record:
        return record[path]
    cuts = (at for at, sign in enumerate(path) if sign == "." and type(record.get(path[:at])) is dict)
    return next(
        (value for at in cuts if (value := value_at(record[path[:at]], path[at + 1 :])) is not None), None
    )
