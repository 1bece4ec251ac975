"""The PuppetDB process: its settings, its start and its end."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.lab.programs import LabError, wait_until

SETTINGS = """\
[global]
vardir = {folder}/var
logging-config = {folder}/logback.xml

[puppetdb]
disable-update-checking = true
certificate-allowlist = {folder}/allowlist

[database]
subname = //127.0.0.1:{database_port}/puppetdb
username = puppetdb
password = unused
maximum-pool-size = 10
node-ttl = 0s

[jetty]
host = 127.0.0.1
port = {port}
ssl-host = 127.0.0.1
ssl-port = {tls_port}
ssl-key = {folder}/ssl/localhost.key
ssl-cert = {folder}/ssl/localhost.pem
ssl-ca-cert = {folder}/ssl/ca.pem
"""

LOGGING = """\
<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d %-5p %m%n</pattern></encoder>
  </appender>
  <root level="warn"><appender-ref ref="out"/></root>
</configuration>
"""


class PuppetDB:
    def __init__(self, folder, version):
        self.folder = folder
        self._packaged = version.root / "etc/puppetdb"
        self._java = version.java
        self._jar = version.root / "usr/share/puppetdb/puppetdb.jar"
        self._conf = folder / "conf"
        self._log = folder / "puppetdb.log"
        self._pid_file = folder / "puppetdb.pid"
        self._java_options = folder / "java-options"
        self._child = None

    def configure(self, java_options, **ports):
        self._conf.mkdir(exist_ok=True)
        (self.folder / "var").mkdir(exist_ok=True)
        shutil.copy(self._packaged / "conf.d/auth.conf", self._conf)
        (self._conf / "lab.ini").write_text(SETTINGS.format(folder=self.folder, **ports))
        (self.folder / "logback.xml").write_text(LOGGING)
        (self.folder / "allowlist").write_text("client\n")
        self._java_options.write_text("\n".join(java_options))

    def start(self, answers):
        """Start the server unless it runs, and wait until `answers()`."""
        if self.pid() is None:
            self._launch()

        def is_ready():
            if self._child and self._child.poll() is not None:
                raise LabError(f"PuppetDB did not start:\n{self._log.read_text()[-3000:]}")
            return answers()

        wait_until(is_ready, "PuppetDB to answer", seconds=300)

    def stop(self):
        if pid := self.pid():
            os.kill(pid, signal.SIGTERM)
            try:
                wait_until(lambda: self.pid() is None, "PuppetDB to stop", seconds=30)
            except LabError:
                os.kill(pid, signal.SIGKILL)
        if self._child:
            self._child.wait()
            self._child = None
        self._pid_file.unlink(missing_ok=True)

    def pid(self):
        """The running server's process id. An old pid file may name another program by now."""
        try:
            pid = int(self._pid_file.read_text())
            command = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        except (FileNotFoundError, ProcessLookupError):
            return None
        return pid if bytes(self._conf) in command else None

    def _launch(self):
        command = [
            *(self._java, f"@{self._java_options}", "-cp", self._jar),
            *("clojure.main", "-m", "puppetlabs.puppetdb.core", "services"),
            *("--config", self._conf, "--bootstrap-config", self._packaged / "bootstrap.cfg"),
        ]
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._pid_file.write_text(str(self._child.pid))
