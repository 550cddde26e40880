"""`dirscand daemon`"""

import os

from dirscand.cli.options import Setup, Sources, named_or_all, with_setup
from dirscand.config.configuration import Configuration
from dirscand.config.source import Source
from dirscand.daemon.service import Duties, Service
from dirscand.logs import log_to_stderr
from dirscand.storage.mounts import unless_hung
from dirscand.storage.places import is_object


@with_setup()
def daemon(setup: Setup, sources: Sources = None) -> None:
    """Crawl, then watch, and run the configured consumers.

    It stays in the foreground. SIGHUP reloads the configuration.

    Example: dirscand daemon --config /etc/dirscand/dirscand.toml
    """

    def load() -> Duties:
        configuration = setup.load(patient=False)
        specs = named_or_all(configuration, sources)
        chosen = configuration.sources(specs, setup.flags)
        for source in chosen:
            _require_new_root(configuration, source)
        tables = configuration.consumer_tables
        names = [
            n
            for n, table in tables.items()
            if not (sources and isinstance(table, dict)) or table.get("source") in specs
        ]
        consumers = [configuration.consumer(None, name, setup.flags, {}) for name in names]
        return Duties(
            configuration, chosen, [c for c in consumers if c.in_daemon and (c.exec or c.to.kind != "stdout")]
        )

    service = Service(load)
    log_to_stderr(service=True)
    service.run()


def _require_new_root(configuration: Configuration, source: Source) -> None:
    """A root that never was a directory is a mistake. One that was is an outage, to be waited out."""
    is_new = source.root not in configuration.state.listed("roots")
    if is_new and (is_object(source.root) or unless_hung(lambda: not os.path.isdir(source.root))):
        source.storage().require_root()
