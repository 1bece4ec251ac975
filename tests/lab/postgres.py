"""A PostgreSQL cluster of the lab's own."""

import os
import shutil
import stat
from pathlib import Path

from tests.lab.programs import LabError, run


class Postgres:
    def __init__(self, folder, port):
        self.folder = folder
        self.port = port

    def start(self, shared_buffers):
        is_new = not self.folder.exists()
        if is_new:
            self._make_folder()
            self._run("initdb", "-U", "puppetdb", "-A", "trust", "-E", "UTF8", "--no-sync")
        options = (
            f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= "
            f"-c fsync=off -c jit=off -c shared_buffers={shared_buffers}"
        )
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "server.log", "-o", options)
        if is_new:
            self.psql("create database puppetdb", database="postgres")
            self.psql("create extension pg_trgm")

    def stop(self):
        if (self.folder / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--mode", "fast")

    def psql(self, sql, database="puppetdb"):
        address = f"postgresql://puppetdb@127.0.0.1:{self.port}/{database}"
        plain = ("--no-psqlrc", "--quiet", "--no-align", "--tuples-only")
        return run(_program("psql"), *plain, "--command", sql, address).removesuffix("\n")

    def _make_folder(self):
        self.folder.mkdir()
        if os.geteuid() == 0:
            shutil.chown(self.folder, "postgres")
            parent = self.folder.parent
            parent.chmod(parent.stat().st_mode | stat.S_IXOTH)

    def _run(self, program, *args):
        # PostgreSQL refuses to run as root.
        user = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        run(_program(program), *args, "-D", self.folder, cwd="/", start_new_session=True, **user)


def _program(name):
    found = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    if newest := max(found, key=lambda path: float(path.parts[-3]), default=None):
        return newest
    raise LabError("PostgreSQL is not installed. Run tests/lab/install as root.")
