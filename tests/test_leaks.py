"""Passwords and files go only where they were meant to."""

import os
import select
import socket
import struct
import subprocess
import threading

import pytest

from dirscand.config.consumer import Destination
from dirscand.sinks.mysql_options import connection_options
from tests.servers import PASSWORD, Mariadb
from tests.support import ids, lines

only_mariadb = pytest.mark.parametrize("db", ["mysql"], indirect=True)


@pytest.fixture
def option_file(site, monkeypatch):
    site.env["HOME"] = str(site.folder)
    monkeypatch.setenv("HOME", str(site.folder))
    return site.folder / ".my.cnf"


@only_mariadb
def test_the_url_wins_over_a_socket_in_the_option_file(site, db, option_file):
    with socket.socket(socket.AF_UNIX) as other_server:
        other_server.bind(str(site.folder / "other.sock"))
        other_server.listen()
        option_file.write_text(f"[client]\nsocket = {site.folder}/other.sock\nhost = localhost\n")
        site.write("a.json", lines(1))
        site.run("ingest", site.root, "--to", db.url)
    assert db.sql("select id from logs") == [(1,)]


@pytest.mark.parametrize(
    ("url", "used"), [("//localhost/d", True), ("///d", True), ("//localhost:3307/d", False)]
)
def test_a_socket_stands_in_for_localhost_alone(option_file, url, used):
    option_file.write_text("[client]\nsocket=/run/my.sock\n")
    assert connection_options(Destination("mysql", f"mysql:{url}"))["unix_socket"] == (
        "/run/my.sock" if used else None
    )


@only_mariadb
def test_option_files_are_read_as_the_client_reads_them(site, db, option_file):
    password = 'па#роль "1"'
    db.sql(f"grant all on *.* to other@'127.0.0.1' identified by '{password}'")
    site.write(
        "../more/a.cnf", f"[client]\npassword = '{password}'  # a comment\nno-beep\n[mysqld]\nuser = mysql\n"
    )
    option_file.write_text(
        f"!includedir {site.folder}/more\n!include /no/such.cnf\n[client]\nuser=x\nuser=other # b\n"
    )
    site.write("a.json", lines(1))
    site.run("ingest", site.root, "--to", db.url.replace(f"loader:{PASSWORD}@", ""))
    assert db.sql("select id from logs") == [(1,)]
    option_file.write_bytes(b"\xff\xfe[\0\n=\n[client]\nport = many\n")
    assert "is not a number" in site.run("ingest", site.root, "--to", "mysql://127.0.0.1/d", status=2).stderr


def test_a_server_is_verified_against_the_ca_that_is_named(site, needs, option_file, server_of):
    needs("openssl")
    server_of("mysql")

    class WithTls(Mariadb):
        def install(self):
            super().install()
            for name in ("own", "unrelated"):
                files = [
                    "-keyout",
                    f"{name}.key",
                    "-out",
                    f"{name}.pem",
                    "-addext",
                    "subjectAltName=IP:127.0.0.1",
                ]
                self.call(
                    "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", *files
                )

        def command(self):
            return [
                *super().command(),
                f"--ssl-cert={self.folder}/own.pem",
                f"--ssl-key={self.folder}/own.key",
            ]

    server = WithTls()
    try:
        site.write("a.json", lines(1))
        url = server.url(name := server.new_database())
        ingest = ["ingest", site.root, "--to"]
        own, unrelated = (f"?ssl_ca={server.folder}/{ca}.pem" for ca in ("own", "unrelated"))
        assert "certificate verify failed" in site.run(*ingest, url + unrelated, status=1).stderr
        assert "mismatch" in site.run(*ingest, url.replace("127.0.0.1", "localhost") + own, status=1).stderr
        option_file.write_text(f"[client]\nssl-ca = {server.folder}/unrelated.pem\n")
        assert "certificate verify failed" in site.run(*ingest, url, status=1).stderr
        site.run(*ingest, url + own)
        assert server.sql(name, "select id from logs") == [(1,)]
    finally:
        server.close()


@only_mariadb
@pytest.mark.parametrize("when", [b"load data", b"set sql_mode"])
def test_a_server_that_asks_for_a_local_file_gets_only_the_batch(site, db, when):
    """A relay in front of the test's own server answers one statement with such a request."""
    secret, sent = site.write("../secret", "not for the server"), bytearray()
    site.write("a.json", lines(7))

    def relay(listener):
        with (
            listener.accept()[0] as client,
            socket.create_connection(("127.0.0.1", db.server.port)) as server,
        ):
            while not sent and (ready := select.select([client, server], [], [], 30)[0]):
                data = ready[0].recv(65536)
                if ready[0] is client and when in data:
                    request = b"\xfb" + bytes(secret)
                    client.sendall(struct.pack("<I", len(request) | 1 << 24) + request)
                    sent.extend(b"sent: " + client.recv(65536))
                else:
                    (server if ready[0] is client else client).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=relay, args=[listener])).start()
        url = db.url.replace(str(db.server.port), str(listener.getsockname()[1]))
        site.run("ingest", site.root, "--to", url + "?ssl_mode=disabled", status=1)
        thread.join()
    assert b"not for the server" not in sent
    assert (b"a.json" in sent) == (when == b"load data")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("link", ["out/log", "out/log/a.json"])
@pytest.mark.parametrize("cached", [False, True])
def test_every_link_on_the_way_to_a_file_is_checked(site, link, cached):
    site.write("../home/out/log/a.json", lines(1))
    site.write("../private/log/a.json", lines(2))
    subprocess.run(["chown", "-R", "61001", site.folder / "home"], check=True)
    (site.root / "alice.json").symlink_to(site.folder / "home" / link)
    assert ids(site.records("read", site.root)) == [1]
    (site.folder / "home/out").rename(site.folder / "home/before")
    (site.folder / "home/out").symlink_to("../private")
    os.lchown(site.folder / "home/out", 61001, -1)
    for command in ("read", "ingest"):
        assert site.records(command, site.root, *["--cached"] * cached, status=None) == []
