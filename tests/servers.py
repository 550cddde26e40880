"""Throwaway PostgreSQL and MariaDB servers on loopback, from the programs that are installed."""

import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing
from itertools import count

from tests.support import eventually, free_port

PASSWORD = "s3cret-pw"


class Server:
    def __init__(self):
        self.port = free_port()
        self.folder = tempfile.mkdtemp()
        self.data = f"{self.folder}/data"
        self._names = count()
        self._as_user = {"cwd": self.folder}
        if os.geteuid() == 0:  # neither server runs as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.install()
        self.start()

    def call(self, *command):
        subprocess.run(command, check=True, capture_output=True, **self._as_user)

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command(), **quiet, **self._as_user)
        eventually(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None, "the server stopped"
        try:
            return self.sql(None, "select 1")
        except Exception:
            return False

    def crash(self):
        self.process.send_signal(self.crash_signal)
        self.process.wait()

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)

    def sql(self, database, statement):
        with closing(self.connect(database)) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def new_database(self):
        name = f"test{next(self._names)}"
        self.sql(None, f"create database {name}")
        return name

    def url(self, database):
        return f"{self.kind}://loader:{PASSWORD}@127.0.0.1:{self.port}/{database}"


class Postgresql(Server):
    kind = "postgresql"
    crash_signal = signal.SIGQUIT  # stops at once, and recovers at the next start
    program = shutil.which("postgres") or max(glob.glob("/usr/lib/postgresql/*/bin/postgres"), default=None)

    def install(self):
        with open(f"{self.folder}/password", "w") as file:
            file.write(PASSWORD)
        os.chmod(file.name, 0o644)
        initdb = os.path.join(os.path.dirname(self.program), "initdb")
        self.call(
            initdb,
            "-U",
            "loader",
            "-A",
            "md5",
            "--pwfile",
            file.name,
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
            self.data,
        )

    def command(self):
        return [self.program, "-D", self.data, "-h", "127.0.0.1", "-p", str(self.port), "-k", self.folder]

    def connect(self, database):
        import psycopg

        return psycopg.connect(self.url(database or "postgres"), autocommit=True)


class Mariadb(Server):
    kind = "mysql"
    crash_signal = signal.SIGKILL
    program = shutil.which("mariadbd", path=os.environ["PATH"] + ":/usr/sbin")

    def folders(self):
        """A server that starts deletes the temporary tables in its tmpdir, whoever has made them."""
        return [f"--datadir={self.data}", f"--tmpdir={self.folder}"]

    def install(self):
        self.call("mariadb-install-db", "--no-defaults", *self.folders(), "--skip-test-db")
        with open(f"{self.folder}/init.sql", "w") as file:
            file.write(
                f"grant all on *.* to loader@'127.0.0.1' identified by '{PASSWORD}' with grant option;\n"
            )
        os.chmod(file.name, 0o644)

    def command(self):
        places = [
            *self.folders(),
            f"--socket={self.folder}/socket",
            f"--init-file={self.folder}/init.sql",
        ]
        return [
            self.program,
            "--no-defaults",
            *places,
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            "--skip-name-resolve",
        ]

    def connect(self, database):
        import pymysql

        options = {"autocommit": True, "local_infile": True, "sql_mode": "ANSI_QUOTES"}
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="loader", password=PASSWORD, database=database, **options
        )


SERVERS = {"postgresql": Postgresql, "mysql": Mariadb}
