import compileall
import os
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import SERVERS
from tests.support import PROJECT, Site, WithoutGenerations, build_slowfs

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
compileall.compile_dir(PROJECT / "dirscand", quiet=1)  # else each command that a test starts may do it


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture(params=["fresh", "aged", "aged, no generations"])
def any_age(request, site):
    """In production most files are old enough for their stamps to be trusted. A test's are not."""
    site.clock.ahead = 10 * ("aged" in request.param)
    if "no generations" in request.param:
        site.storage = WithoutGenerations


@pytest.fixture(scope="session")
def slowfs(tmp_path_factory):
    return build_slowfs(tmp_path_factory.mktemp("slowfs")) or pytest.skip("needs FUSE, libfuse3-dev and cc")


@pytest.fixture
def xdmod():
    """Open XDMoD's own data, which is not part of this project."""
    folder = Path(os.environ.get("XDMOD_DATA", PROJECT.parent / "shared/xdmod"))
    return folder.resolve() if folder.is_dir() else pytest.skip("set XDMOD_DATA to run on XDMoD's data")


@pytest.fixture(scope="session")
def server_of():
    running = {}

    def server(kind):
        if not SERVERS[kind].program:
            give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip
            give_up(f"no {kind} server is installed")
        if kind not in running:
            running[kind] = SERVERS[kind]()
        return running[kind]

    yield server
    for started in running.values():
        started.close()


@pytest.fixture(params=["sqlite", *SERVERS])
def db(request, site, server_of):
    """An empty database of each kind: its URL, and a way to run SQL on it."""
    if request.param == "sqlite":
        return SimpleNamespace(kind="sqlite", url=str(site.folder / "out.db"), sql=site.sql, server=None)
    server = server_of(request.param)
    name = server.new_database()
    return SimpleNamespace(
        kind=server.kind, url=server.url(name), sql=partial(server.sql, name), server=server
    )


@pytest.fixture
def needs():
    def check(*programs):
        for program in programs:
            if not shutil.which(program):
                pytest.skip(f"needs {program}")

    return check


@pytest.fixture
def read(site):
    def read(name, content, **handler):
        site.write(name, content)
        with site.scanner(handler=handler or None) as scanner:
            return list(scanner), " ".join(scanner.problems)

    return read


@pytest.fixture(params=["record by record", "native"])
def either_way(request, monkeypatch):
    """Only large jobs use native code. A test's are small."""
    monkeypatch.setattr("dirscand.deliver.pipeline.NATIVE_FROM", 0 if request.param == "native" else 2**40)
