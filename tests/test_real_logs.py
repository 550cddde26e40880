"""Logs that real programs have written load with no format given."""

import logging
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest

from tests.support import eventually, free_port

AGENT = 'curl/8.0 "quoted"'
# As in Debian's apache2.conf.
APACHE = {
    "vhost_combined": '%v:%p %h %l %u %t "%r" %>s %O "%{Referer}i" "%{User-Agent}i"',
    "combined": '%h %l %u %t "%r" %>s %O "%{Referer}i" "%{User-Agent}i"',
    "common": '%h %l %u %t "%r" %>s %O',
    "referer": "%{Referer}i -> %U",
    "agent": "%{User-agent}i",
}


@contextmanager
def running(name, *arguments):
    program = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip(f"needs {name}")
    with subprocess.Popen([program, *map(str, arguments)], start_new_session=True) as process:
        try:
            yield
        finally:
            process.terminate()


def visit(port, log):
    def answers():
        with suppress(ConnectionError):
            connection = HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/a%20b", headers={"User-Agent": AGENT, "Referer": "http://from/"})
            return connection.getresponse().status

    status = eventually(answers)
    eventually(lambda: log.stat().st_size)
    return str(status)


def test_nginx(site):
    port, folder, log = free_port(), site.folder, site.root / "access.log"
    temporary = (f"{own}_temp_path {folder};" for own in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {' '.join(temporary)}"
        f" access_log {log}; server {{ listen 127.0.0.1:{port}; return 204; }} }}"
    )
    with running("nginx", "-e", "stderr", "-c", folder / "nginx.conf"):
        visit(port, log)
    (record,) = site.records("read", site.root, "--handler", "webserverlog")
    assert (record["URL"], record["status"], record["HeaderUserAgent"]) == ("/a%20b", "204", AGENT)


@pytest.mark.parametrize("name", APACHE)
def test_apache(site, name):
    port, folder, log = free_port(), site.folder, site.root / "access.log"
    escaped = APACHE[name].replace('"', r"\"")
    (folder / "apache.conf").write_text(
        f"LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so\nServerName here\n"
        f"LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so\n"
        f"User #65534\nGroup #65534\nListen 127.0.0.1:{port}\n"
        f'PidFile {folder}/pid\nErrorLog {folder}/errors\nCustomLog {log} "{escaped}"\n'
    )
    with running("apache2", "-D", "FOREGROUND", "-d", folder, "-f", folder / "apache.conf"):
        status = visit(port, log)
    (record,) = site.records("read", site.root, "--handler", "webserverlog")
    assert record.get("status") == (status if "%>s" in APACHE[name] else None)
    assert record.get("HeaderUserAgent") == (AGENT if "gent" in APACHE[name] else None)
    assert record.get("HeaderReferer") == ("http://from/" if "Referer" in APACHE[name] else None)


@pytest.mark.parametrize("template", ["FileFormat", "TraditionalFileFormat", "SyslogProtocol23Format"])
def test_rsyslog(site, template):
    folder, log = site.folder, site.root / "syslog"
    os.symlink(folder, short := f"/tmp/rsyslog-test-{free_port()}")  # a socket's path must be short
    (folder / "rsyslog.conf").write_text(
        f'module(load="imuxsock" SysSock.Use="off")\ninput(type="imuxsock" Socket="{short}/socket")\n'
        f"local3.* {log};RSYSLOG_{template}\n"
    )
    try:
        with running("rsyslogd", "-n", "-f", folder / "rsyslog.conf", "-i", folder / "pid"):
            eventually((folder / "socket").exists)
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"<158>backup[42]: job 7: done", f"{short}/socket")
            eventually(lambda: log.exists() and log.stat().st_size)
    finally:
        os.unlink(short)
    (record,) = site.records("read", site.root, "--handler", "syslog")
    assert (record["app"], str(record["pid"]), record["message"].strip()) == ("backup", "42", "job 7: done")


def test_python_tracebacks(site):
    logger, handler = logging.Logger("app"), logging.FileHandler(site.root / "app.log")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    try:
        raise ValueError("two\nlines") from KeyError("cause")
    except ValueError:
        logger.exception("it failed")
    logger.error("and then")
    handler.close()
    first, second = site.records(
        "read", site.root, "--handler", r'{"type": "textfile", "record_start": "^\\d{4}-"}'
    )
    assert first["line"].endswith("ValueError: two\nlines") and second["line"].endswith("and then")
