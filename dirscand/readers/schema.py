"""Validate records against a JSON Schema, after coercion."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import jsonschema_rs

from dirscand.errors import ConfigError, reason
from dirscand.readers.records import Bad, Item
from dirscand.records import declared, spellings
from dirscand.records.batch import Record

_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_MAX_REFERENCES = 20  # in a row, without reaching a value


def _null(value: Any) -> None:
    if value != "":
        raise ValueError


def _number(value: Any) -> float:
    is_whole = type(value) is str and value.strip().lstrip("+-").isdigit()
    return declared.integer(value) if is_whole else declared.number(value)


CONVERTERS: dict[str, declared.Converter] = {
    "integer": declared.integer,
    "number": _number,
    "boolean": spellings.truth,
    "string": declared.string,
    "null": _null,
}


class Schema:
    def __init__(self, path: str, blank_is_absent: bool) -> None:
        self._uri = Path(path).as_uri()
        self._documents: dict[str, Any] = {}
        self._blank_is_absent = blank_is_absent
        try:
            self._root = self._load(self._uri)
            self._validator = self._compile()
        except (OSError, ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            raise ConfigError(f"record_schema_path: {path}: {reason(error).splitlines()[0]}") from None

    def _load(self, uri: str) -> Any:
        if uri not in self._documents:
            if urlsplit(uri).scheme != "file":
                raise ValueError("a remote $ref is never fetched")
            self._documents[uri] = json.loads(Path(unquote(urlsplit(uri).path)).read_bytes())
        return self._documents[uri]

    def _compile(self) -> Any:
        # The mask keeps values, which may be secrets, out of the reasons that are stored.
        options: dict[str, Any] = {"retriever": self._load, "base_uri": self._uri, "mask": "the value"}
        if isinstance(self._root, dict) and "$schema" in self._root:
            return jsonschema_rs.validator_for(self._root, **options)
        with suppress(ValueError):  # XDMoD's schemas without a draft are of draft 7 or 4
            return jsonschema_rs.Draft7Validator(self._root, **options)
        return jsonschema_rs.Draft4Validator(self._root, **options)

    def types(self, field: str) -> bool:
        """Whether the schema has something to say about this field."""
        return isinstance(self._root, dict) and field in self._root.get("properties", ())

    def check(self, record: Record) -> Item:
        if self._validator.is_valid(record):
            return record
        coerced: Record = self._coerce(record, self._root, self._uri)
        # An empty cell is how a CSV file leaves out a number.
        blank = {name for name, value in coerced.items() if value == "" and self._blank_is_absent}
        for _ in range(2):
            problems = list(self._validator.iter_errors(coerced))
            unfit = {p.instance_path[0] for p in problems if p.instance_path and p.instance_path[0] in blank}
            if not unfit:
                break
            coerced = {name: value for name, value in coerced.items() if name not in unfit}
        if not problems:
            return dict.fromkeys(record) | coerced
        where = ".".join(map(str, problems[0].instance_path))
        return Bad(f"fails the schema: {where}{': ' * bool(where)}{problems[0].message}"[:500])

    def _coerce(self, value: Any, schema: Any, base: str, references: int = 0) -> Any:
        if not isinstance(schema, dict) or references > _MAX_REFERENCES:
            return value
        if isinstance(schema.get("$ref"), str):
            value = self._coerce(value, *self._resolve(schema["$ref"], base), references + 1)
        for part in schema.get("allOf", ()):
            value = self._coerce(value, part, base, references + 1)
        if type(value) is dict:
            known, others = schema.get("properties", {}), schema.get("additionalProperties")
            return {name: self._coerce(item, known.get(name, others), base) for name, item in value.items()}
        if type(value) is list:
            return [self._coerce(item, schema.get("items"), base) for item in value]
        options = [schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())]
        listed = [option.get("type", []) for option in options if isinstance(option, dict)]
        wanted = [name for names in listed for name in ([names] if isinstance(names, str) else names)]
        is_of_type = _TYPE_NAMES.get(type(value)) in wanted or (type(value) is int and wanted == ["number"])
        if value is not None and not is_of_type:
            for name in filter(CONVERTERS.__contains__, wanted):
                with suppress(ValueError):
                    return CONVERTERS[name](value)
        return value

    def _resolve(self, reference: str, base: str) -> tuple[Any, str]:
        uri, pointer = urldefrag(urljoin(base, reference))
        target = self._documents.get(uri)
        for step in unquote(pointer).split("/")[1:]:
            target = (
                target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            )
        return target, uri
