"""The lab as tests use it."""

import json
import os
import random
import socket
import tempfile
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import requests

from tests.lab.certificates import make_certificates
from tests.lab.postgres import Postgres
from tests.lab.programs import LabError, run, wait_until
from tests.lab.puppetdb import PuppetDB
from tests.lab.versions import VERSIONS, wanted_version

COMPILER = Path(__file__).with_name("compile.rb")
# Below the range from which the kernel numbers outgoing connections, so a restart finds them free.
PORTS = range(20000, 32000, 3)


class Lab:
    """A PuppetDB with its own PostgreSQL, kept in one folder.

    `Lab.up(folder)` starts one; `Lab(folder)` is one that already runs. The folder `ssl` holds
    ca.pem, and NAME.pem with NAME.key for `localhost` (the server), `client` (on the allowlist)
    and `stranger` (valid, but not on it).
    """

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        try:
            self.port = int((self.folder / "port").read_text())
        except FileNotFoundError:
            raise LabError(f"{folder} holds no lab. Run: python -m tests.lab up {folder}") from None
        self.url = f"http://127.0.0.1:{self.port}"
        self.tls_url = f"https://localhost:{self.port + 1}"
        self.ssl = self.folder / "ssl"
        self.connection_args = [
            f"--urls={self.tls_url}",
            f"--cacert={self.ssl / 'ca.pem'}",
            f"--cert={self.ssl / 'client.pem'}",
            f"--key={self.ssl / 'client.key'}",
        ]
        chosen = self.folder / "version"
        version = VERSIONS[chosen.read_text().strip() if chosen.exists() else "7"]
        self.version = version.major
        self.ruby = version.ruby
        self.modules = version.root / "usr/share/puppet/modules"
        self._postgres = Postgres(self.folder / "pg", self.port + 2)
        self._puppetdb = PuppetDB(self.folder, version)

    @classmethod
    def up(cls, folder, *, heap="512m", shared_buffers="128MB", full_jit=False):
        """Start a lab, with the data that the folder holds. The user postgres must reach it.

        The variable PUPPET chooses the version: 7, the default, or 8.
        Java starts sooner without its optimising compiler; a benchmark wants `full_jit`.
        """
        version = wanted_version()
        if not version.ruby.exists():
            raise LabError(f"Puppet {version.major} is not installed. Run: make lab-packages")
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / "port").exists():
            cls(folder).down()
        (folder / "port").write_text(f"{_three_free_ports()}\n")
        (folder / "version").write_text(f"{version.major}\n")
        lab = cls(folder)
        java_options = [f"-Xmx{heap}"]
        if not full_jit:
            java_options += ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        try:
            if not lab.ssl.exists():
                make_certificates(lab.ssl)
            lab._postgres.start(shared_buffers)
            lab._puppetdb.configure(
                java_options, port=lab.port, tls_port=lab.port + 1, database_port=lab.port + 2
            )
            lab.start()
        except BaseException:
            lab.down()
            raise
        return lab

    def down(self):
        """Stop PuppetDB and PostgreSQL. The folder keeps the data."""
        self.stop()
        self._postgres.stop()

    def start(self):
        """Start PuppetDB alone, on the same ports, and wait until it answers."""
        self._puppetdb.start(self.answers)

    def stop(self):
        """Stop PuppetDB alone."""
        self._puppetdb.stop()

    def answers(self):
        try:
            self._request("GET", "/pdb/query/v4/nodes", params={"limit": 1})
        except (requests.ConnectionError, LabError):
            return False
        return True

    def query(self, pql):
        return self._request("POST", "/pdb/query/v4", json={"query": pql}).json()

    def psql(self, sql):
        """Run SQL in PuppetDB's database: a line for each row, with | between columns."""
        return self._postgres.psql(sql)

    def reset(self):
        """Delete every node."""
        self.settle()
        for node in self.query('nodes[certname] { node_state = "any" }'):
            command = {"command": "delete", "version": 1, "payload": node}
            self._request("POST", "/pdb/admin/v1/cmd", json=command)

    def load(self, archive):
        """Replace what is stored with an export archive."""
        self.reset()
        with Path(archive).open("rb") as file:
            self._request("POST", "/pdb/admin/v1/archive", files={"archive": file})
        self.settle()

    def export(self, file):
        """Write PuppetDB's own archive, as `puppet db export` does."""
        with (
            self._request("GET", "/pdb/admin/v1/archive", stream=True) as answer,
            Path(file).open("wb") as archive,
        ):
            archive.writelines(answer.iter_content(1 << 20))

    def deactivate(self, certname):
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._request(
            "POST",
            "/pdb/cmd/v1",
            params={"command": "deactivate_node", "version": 3, "certname": certname},
            json={"certname": certname, "producer_timestamp": now},
        )
        self.settle()

    def compile(self, site, passes=3, only=None):
        """Compile a site's nodes on top of what is stored, and return the compiler's record.

        `only` lists the certnames that check in. compile.rb describes the site and the record.
        """
        if only is not None and not only:
            return {}
        arguments = (self.folder, self.modules, site, passes, *(only or ()))
        return json.loads(run(self.ruby, COMPILER, *arguments))

    def commands_received(self):
        """How many commands PuppetDB has been sent since it started."""
        self.settle()
        # The metrics are only for clients with a certificate.
        address = f"{self.tls_url}/metrics/v2/read/puppetlabs.puppetdb.mq:name=global.seen"
        client = str(self.ssl / "client.pem"), str(self.ssl / "client.key")
        with requests.Session() as session:
            session.trust_env = False
            answer = session.get(address, cert=client, verify=str(self.ssl / "ca.pem"), timeout=600)
        answer.raise_for_status()
        return answer.json()["value"]["Count"]

    def settle(self):
        """Wait until PuppetDB has stored all that it was sent."""

        def is_idle():
            answer = self._request("GET", "/status/v1/services/puppetdb-status")
            return answer.json()["status"]["queue_depth"] == 0

        wait_until(is_idle, "PuppetDB's queue to empty", seconds=3600)

    def _request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # a proxy must not see loopback traffic
            answer = session.request(method, self.url + path, timeout=600, **options)
        if not answer.ok:
            raise LabError(f"{method} {path}: {answer.status_code} {answer.text}")
        return answer


@contextmanager
def running_lab():
    """The lab that PDBAUDIT_TEST_LAB names, or else a new one that is removed afterwards."""
    if folder := os.environ.get("PDBAUDIT_TEST_LAB"):
        lab = Lab(folder)
        if not lab.answers():
            raise LabError(f"The lab in {folder} is down. Run: python -m tests.lab up {folder}")
        yield lab
        return
    # Not below pytest's own folder, which the user postgres cannot enter.
    with tempfile.TemporaryDirectory(prefix="pdbaudit-lab-") as folder:
        lab = Lab.up(folder)
        try:
            yield lab
        finally:
            lab.down()


def _three_free_ports():
    """The first of three in a row: HTTP, TLS and PostgreSQL."""
    for first in random.SystemRandom().sample(PORTS, 100):
        with ExitStack() as sockets:
            try:
                for port in range(first, first + 3):
                    sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            except OSError:
                continue
            return first
    raise LabError("Found no free ports on loopback.")
