"""Real PostgreSQL servers, for tests and benchmarks."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path


class Postgres:
    """A server on a free loopback port, which sorts text as English does. Keywords are settings."""

    def __init__(self, **settings):
        self.password = secrets.token_hex(12)
        self._numbers = itertools.count()
        self._directory = Path(tempfile.mkdtemp(prefix="lossd-postgres-"))
        self._as_user = []
        (self._directory / "password").write_text(self.password)
        if os.geteuid() == 0:  # as whom PostgreSQL refuses to run
            user = pwd.getpwnam("nobody")
            # subprocess's own `user` takes a whole fork, of a process that is full of threads.
            ids = f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}"
            self._as_user = ["setpriv", *ids, "--clear-groups"]
            for path in (self._directory, self._directory / "password"):
                os.chown(path, user.pw_uid, user.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        address = {"listen_addresses": "127.0.0.1", "port": self.port}
        self._settings = {**address, "unix_socket_directories": "", **settings}
        options = "--username=lossd --pwfile=password --auth=scram-sha-256 --no-sync"
        language = "--encoding=UTF8 --locale=C --locale-provider=icu --icu-locale=en"
        command = [self.programs() / "initdb", "data", *options.split(), *language.split()]
        subprocess.check_call(
            self._as_user + command, cwd=self._directory, stdout=subprocess.DEVNULL
        )
        self.start()

    @staticmethod
    def programs():
        """On the PATH, or where Debian keeps them."""
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        return found and Path(found).resolve().parent

    def url(self, database="postgres"):
        return f"postgresql://lossd:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"store{next(self._numbers)}"
        sql(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        with (self._directory / "log").open("a") as log:
            command = [*self._as_user, self.programs() / "postgres", "-D", "data", *options]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._directory)
        ready = [self.programs() / "pg_isready", "--quiet", "--dbname", self.url()]
        deadline = time.monotonic() + 60
        while subprocess.run(ready, check=False).returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.crash()
                raise RuntimeError(f"No PostgreSQL:\n{(self._directory / 'log').read_text()}")
            time.sleep(0.05)

    def crash(self):
        """Without a checkpoint or a goodbye, so the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    @contextmanager
    def frozen(self):
        """Its sockets stay open and take bytes, but nothing answers."""
        import psutil

        (parent := psutil.Process(self._process.pid)).suspend()
        processes = [parent, *parent.children()]
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._directory)


def sql(url, statement):
    import psycopg  # which the tests of the engine alone do without

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
