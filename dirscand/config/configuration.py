"""A whole configuration. Sources and consumers are checked only when they are used."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dirscand.config import checks
from dirscand.config.checks import Check, Checker
from dirscand.config.documents import default_config, read_document, xdg_folder, xdmod_endpoints
from dirscand.config.source import (
    NARROWING,
    SHARED_CHECKS,
    SOURCE_CHECKS,
    WINDOW_VARIABLES,
    Source,
    build_source,
)
from dirscand.errors import ConfigError
from dirscand.state.folder import State, group_id
from dirscand.storage.mounts import unless_hung
from dirscand.storage.places import is_url
from dirscand.waits import waiting_for

if TYPE_CHECKING:
    from dirscand.config.consumer import Consumer

Options = Mapping[str, Any]


def _named_tables(value: Any, where: str, checker: Checker) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a table, got {checks.kind_of(value)}")
    return {name: item for name, item in value.items() if not name.startswith("#")}


def _metrics(value: Any, where: str, checker: Checker) -> dict[str, Any]:
    return checker.table(value, where, {"textfile": checks.path, "port": checks.integer(1, 65535)})


TOP_CHECKS: dict[str, Check] = {
    "state_dir": checks.path,
    "group": checks.text_accepted_by(group_id),
    "metrics": _metrics,
    **dict.fromkeys(("variables", "paths", "sources", "consumers"), _named_tables),
    **SHARED_CHECKS,
}


class Configuration:
    def __init__(
        self,
        path: str | None = None,
        *,
        defines: Mapping[str, str] | None = None,
        state_dir: str | None = None,
        schema_dir: str | None = None,
        patient: bool = True,
    ) -> None:
        self._patient = patient
        self.path = path or default_config()
        self._defines = dict(defines or {})
        self._schema_dir = schema_dir and os.path.abspath(schema_dir)
        document = read_document(self.path) if self.path else {}
        self._sources: dict[str, list[tuple[str, Any]]] = {}
        if "path" in document:  # the file is one source
            stem = os.path.splitext(os.path.basename(self.path or ""))[0]
            own = {key: document.pop(key) for key in list(document) if key not in TOP_CHECKS}
            self._sources[str(own.get("name", stem))] = [("", own)]
        elif "sources" not in document:
            for where, endpoint in xdmod_endpoints(document):
                self._sources.setdefault(str(endpoint.get("name", where)), []).append((where, endpoint))
            if self._sources:  # the other keys of an ETL file are XDMoD's own
                document = {key: document[key] for key in ("variables", "paths") if key in document}

        self._checker = checker = self._checker_for(document)
        self._top = checker.table(document, "", TOP_CHECKS)
        checker.raise_problems()
        for name, table in self._top.get("sources", {}).items():
            self._sources[name] = [(f"sources.{name}", table)]
        self.metrics: dict[str, Any] = self._top.get("metrics", {})
        state_dir = state_dir or os.environ.get("DIRSCAND_STATE_DIR") or self._top.get("state_dir")
        self.state = State(
            state_dir or xdg_folder("XDG_STATE_HOME", "~/.local/state"), self._top.get("group")
        )

    def _checker_for(self, document: Options) -> Checker:
        def table(name: str) -> Options:
            return document[name] if isinstance(document.get(name), Mapping) else {}

        variables = {name: str(value) for name, value in table("variables").items()} | self._defines
        checker = Checker(variables, os.path.dirname(os.path.abspath(self.path)) if self.path else ".")
        known = {"data_dir": checks.path, "schema_dir": checks.path}
        folders = checker.table({key: table("paths").get(key) for key in known}, "paths", known)
        checker.data_dir = folders.get("data_dir")
        checker.schema_dir = self._schema_dir or folders.get("schema_dir")
        return checker

    @property
    def source_names(self) -> list[str]:
        return list(self._sources)

    @property
    def consumer_tables(self) -> dict[str, Any]:
        return dict(self._top.get("consumers", {}))

    def source(self, spec: str | Options, flags: Options | None = None) -> Source:
        """`spec` is a name, a directory, a file that holds one source, or the options themselves."""
        flags = {key: value for key, value in (flags or {}).items() if value is not None}
        if not isinstance(spec, str):
            return self._build("", {}, {**spec, **flags})
        if spec in self._sources:
            (where, table), *others = self._sources[spec]
            if differing := [place for place, other in others if other != table]:
                raise ConfigError(f"{where} and {differing[0]} are different sources, both named {spec!r}")
            return self._build(where, table, {"name": spec} | flags)
        if is_url(spec):
            return self._build("", {}, {"path": spec} | flags)
        if spec.lower().endswith((".json", ".toml")) and os.path.isfile(spec):
            inner = Configuration(spec, defines=self._defines, schema_dir=self._schema_dir)
            if len(inner.source_names) != 1:
                raise ConfigError(f"{spec} does not hold exactly one source", "pass it as --config")
            if "state_dir" in inner._top or "group" in inner._top:
                raise ConfigError(f"{spec} sets state_dir or group", "pass it as --config")
            return inner.source(inner.source_names[0], flags)
        if self._sources and os.sep not in spec and not os.path.lexists(spec):
            raise ConfigError(
                f"{spec!r} is neither a source nor a directory{checks.nearest(spec, self._sources)}",
                f"{self.path} has: {', '.join(self._sources)}",
            )
        from pathlib import PurePath  # a path object is taken literally, with no ${...} in it

        return self._build("", {}, {"path": PurePath(spec)} | flags)

    def sources(self, specs: Iterable[str], flags: Options) -> list[Source]:
        """Reports the problems of all of them at once."""
        found, problems = [], []
        for spec in specs:
            try:
                found.append(self.source(spec, flags))
            except ConfigError as error:
                problems.append(str(error))
        if problems:
            raise ConfigError("\n".join(problems))
        return found

    def _build(self, where: str, table: Any, flags: Options) -> Source:
        window = {name: str(flags[key]) for key, name in WINDOW_VARIABLES.items() if key in flags}
        variables = {**self._checker.variables, **{k: v for k, v in window.items() if "${" not in v}}
        checker = replace(self._checker, variables=variables, problems=[])
        replaced = {*flags, *(("handler", "handlers") if {"handler", "handlers"} & set(flags) else ())}
        if isinstance(table, Mapping):
            table = {key: value for key, value in table.items() if key not in replaced}
        options = {key: self._top[key] for key in SHARED_CHECKS if key in self._top}
        options |= checker.table(table, where, SOURCE_CHECKS)
        options |= _from_here(checker).table(flags, "", SOURCE_CHECKS)
        options["is_narrowed"] = not set(flags).isdisjoint(NARROWING)
        return build_source(options, where, checker, self._resolve)

    def _resolve(self, path: str) -> str:
        """The path without links. A hung mount must not keep the index from answering."""
        resolved = unless_hung(lambda: os.path.realpath(path))
        if resolved is None and self._patient and os.fsencode(path) not in self.state.listed("roots"):
            with waiting_for(f"the file system of {path}"):
                return os.path.realpath(path)  # a guess could give the source another ledger
        return resolved or path

    def consumer(
        self, spec: str | Options | None, name: str | None, source_flags: Options, flags: Options
    ) -> "Consumer":
        """The consumer `name`, configured or not; with no name, the one that `flags` describe."""
        from dirscand.config.consumer import CONSUMER_CHECKS, build_consumer

        flags = {key: value for key, value in flags.items() if value is not False and value not in (None, [])}
        checker = replace(self._checker, problems=[])
        where = f"consumers.{name}" if name in self.consumer_tables else ""
        options = checker.table(self.consumer_tables.get(name or "", {}), where, CONSUMER_CHECKS)
        options |= _from_here(checker).table(flags, "", CONSUMER_CHECKS)
        checker.raise_problems()
        if not (spec := spec or options.get("source")):
            if name and not where:
                raise ConfigError(
                    f"--consumer: none is configured as {name!r}{checks.nearest(name, self.consumer_tables)}",
                    "one that is not configured needs its SOURCE too",
                )
            raise ConfigError(f"{where}.source: missing" if where else "name a SOURCE, or a --consumer")
        if options.get("source", spec) != spec:
            raise ConfigError(f"{where}.source is {options['source']!r}, not {spec!r}")
        source = self.source(spec, source_flags)
        if source.last_modified_start is None:
            source = replace(source, last_modified_start="auto")
        return build_consumer(source, name, options, where, checker).after_moves(self.state)


def _from_here(checker: Checker) -> Checker:
    """Paths given on the command line start at the working directory. Problems are shared."""
    return replace(checker, folder=".", data_dir=None)
