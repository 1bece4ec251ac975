"""One Ruby process, which compiles one environment of one version of the code.

Ruby types and libraries leak between environments, so no process serves two.
"""

import os
import re
import signal
import subprocess
import threading
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Protocol

import msgspec

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.model.catalogs import Node
from pdbaudit.sources.compiler.code import Environment
from pdbaudit.sources.whole_catalogs import WireCatalog, WireEdge, WireResource

_SCRIPT = Path(__file__).with_suffix(".rb")
# Only what Ruby needs. The rest may hold PuppetDB's address, or a CI job's secrets.
_PASSED_ON = ("PATH", "TZ", "RUBYLIB", "GEM_HOME", "GEM_PATH", "BUNDLE_GEMFILE", "LD_LIBRARY_PATH")
# A Sensitive inside a hash is stored as this, and the number of a Ruby object.
_REDACTED = re.compile(rb"(?<=#<Sensitive \[value redacted\]:)\d+")


class Answer(NamedTuple):
    line: bytes  # JSON with `rows`, or with the `error` that PuppetDB would give
    refusal: str = ""  # why it is not known what PuppetDB would say

    @property
    def digest(self) -> int:
        return hash(self.line)


class Oracle(Protocol):
    def answer(self, certname: str, question: bytes) -> Answer: ...


@dataclass(frozen=True)
class PuppetSetup:
    ruby: str
    enc: Path | None = None
    settings: Sequence[str] = ()  # as NAME=VALUE
    time_limit: float = 300  # seconds, for one compile


class _Made(msgspec.Struct):
    resources: list[WireResource]
    edges: list[WireEdge]


@dataclass(frozen=True)
class Compiled:
    """One of `packed`, `error` and `unknown` is set."""

    asked: Mapping[bytes, int] = field(default_factory=dict)  # each question's answer, digested
    packed: bytes = b""  # the resources and edges as JSON, compressed
    error: str = ""  # Puppet's own
    unknown: str = ""  # why it cannot be said whether the node compiles

    def catalog(self, node: Node) -> WireCatalog:
        """It keeps the node's stored time, which the checks of staleness go by."""
        made = msgspec.json.decode(zlib.decompress(self.packed), type=_Made)
        assert node.compiled
        time = node.compiled.isoformat()
        return WireCatalog(node.name, time, made.resources, made.edges, node.environment)


class Worker:
    def __init__(self, setup: PuppetSetup, environment: Environment) -> None:
        self._setup, self._environment = setup, environment
        self._folder = TemporaryDirectory(prefix="pdbaudit-", ignore_cleanup_errors=True)
        home = self._home = Path(self._folder.name)
        self._log, self._is_ready, self._timed_out = home / "log", False, False
        variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [setup.ruby, _SCRIPT, environment.name, *self._settings(home)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=home,
                env=variables | {"HOME": str(home), "TMPDIR": str(home), "LANG": "C.UTF-8"},
                # So that what the code starts can be stopped with it.
                start_new_session=True,
            )

    def _settings(self, home: Path) -> list[str]:
        """With folders of its own, Puppet finds no puppet.conf, puppetdb.conf or certificate."""
        settings = dict(each.partition("=")[::2] for each in self._setup.settings)
        settings |= self._environment.settings(home)
        for name in ("confdir", "vardir", "ssldir", "logdir", "rundir"):
            settings[name] = str(home / name)
        settings |= {"environment": self._environment.name, "certname": "unknown.invalid"}
        settings["log_level"] = "crit"
        settings |= {"environment_timeout": "unlimited", "storeconfigs_backend": "compiler"}
        settings["node_terminus"] = "exec" if self._setup.enc else "plain"
        if self._setup.enc:
            settings["external_nodes"] = str(self._setup.enc.absolute())
        return ["--storeconfigs", *(f"--{name}={value}" for name, value in settings.items())]

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    def compile(self, node: Node, chance: int, oracle: Oracle) -> Compiled:
        watchdog = threading.Timer(self._setup.time_limit, self._time_out)
        watchdog.daemon = True
        watchdog.start()
        try:
            return self._converse(node, chance, oracle)
        except (EOFError, BrokenPipeError):
            said = self._log.read_text(errors="replace").strip().partition("\n")[0][:300]
            self.close()
            if self._timed_out:
                return Compiled(unknown=f"its compile took over {self._setup.time_limit:g} s")
            if not self._is_ready:
                raise CannotAuditError(f"Puppet did not start: {said or 'it ended'}") from None
            return Compiled(unknown="Ruby ended in the middle of its compile")
        finally:
            watchdog.cancel()

    def _converse(self, node: Node, chance: int, oracle: Oracle) -> Compiled:
        if not self._is_ready:
            self._is_ready = self._hear().startswith(b"ready ")
        facts = dict(node.facts or {})
        trusted = facts.pop("trusted", None)
        request = {"certname": node.name, "facts": facts, "chance": chance}
        request["trusted"] = trusted if isinstance(trusted, dict) else {}
        self._say(msgspec.json.encode(request))
        asked, refusal = {}, ""
        while (line := self._hear()).startswith((b"search ", b"query ")):
            answer = oracle.answer(node.name, line)
            asked[line], refusal = answer.digest, refusal or answer.refusal
            self._say(answer.line)
        line = self._environment.as_on_the_server(line, self._home)
        # Where the server keeps its own files is unknown, so it must vary as a random value does.
        line = line.replace(bytes(self._home), b"/unknown-%d" % chance)
        line = _REDACTED.sub(b"%d" % chance, line)
        word, _, content = line.partition(b" ")
        if refusal:
            return Compiled(asked, unknown=refusal)
        if word == b"catalog":
            return Compiled(asked, packed=zlib.compress(content, 1))
        return Compiled(asked, error=msgspec.json.decode(content, type=str) or "an unnamed error")

    def _say(self, line: bytes) -> None:
        assert self._process.stdin
        self._process.stdin.write(line + b"\n")
        self._process.stdin.flush()

    def _hear(self) -> bytes:
        assert self._process.stdout
        line: bytes = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        return line

    def _time_out(self) -> None:
        self._timed_out = True
        self.kill()

    def kill(self) -> None:
        """Safe from any thread. Until it is waited for, no other process can have its id."""
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError), self._process:
            pass
        self._process.wait()
        self._folder.cleanup()
