"""Runs one Ruby process (worker.rb), which compiles nodes with one version of one environment.

Python sends a node as a line of JSON. Ruby then writes lines of a word and JSON: questions, which
Python answers in the place of PuppetDB and the classifier, and at last `catalog` or `error`.
Ruby types and libraries leak between environments, so no process serves two.
"""

import hashlib
import re
import subprocess
import threading
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.secrets import Secret, secrets_in
from pdbaudit.fleet.catalogs import Node, Question
from pdbaudit.sources.compiler.classifier import Classifier, kill_session
from pdbaudit.sources.compiler.code import Environment
from pdbaudit.sources.compiler.sandbox import Ruby, Sandbox, variables_for_ruby
from pdbaudit.sources.compiler.settings import PuppetSettings, fixed_part
from pdbaudit.sources.compiler.store import Store
from pdbaudit.sources.compiler.trace import Trace
from pdbaudit.sources.whole_catalogs import WireCatalog, WireEdge, WireResource

_Resource = TypeVar("_Resource", bound=WireResource)

_SCRIPT = Path(__file__).with_suffix(".rb")
# A Sensitive inside a hash is stored as this, and the number of a Ruby object.
_REDACTED = re.compile(rb"(?<=#<Sensitive \[value redacted\]:)\d+")
# How Ruby, a shell and most commands say that they lack a file.
_NO_SUCH_FILE = re.compile(r"No such file[^/\n]* - (/[^\s'\",]+)|(/[^\s'\",:]+)'?: No such file")


class KeyOrder(NamedTuple):
    """An order for the keys of hashes in facts, since PuppetDB loses the one that the agent sent.

    The default is the alphabet, which most of Facter's own hashes follow.
    """

    like: str = ""  # a stored text, such as a file: the keys that it mentions come first, as in it
    is_reversed: bool = False

    def applied_to(self, value: Any) -> Any:
        """Return the value with the keys of every hash in it put in this order."""
        if isinstance(value, list):
            return [self.applied_to(item) for item in value]
        if not isinstance(value, dict):
            return value
        keys = sorted(value, reverse=self.is_reversed)
        if self.like:
            keys.sort(key=lambda key: (self._position(key), self._position(value[key])))
        return {key: self.applied_to(value[key]) for key in keys}

    def _position(self, value: Any) -> int:
        """Return where the text first mentions the value or a part of it, or else its end."""
        if isinstance(value, dict | list):
            parts = value.values() if isinstance(value, dict) else value
            return min((self._position(part) for part in parts), default=len(self.like))
        word = str(value)
        if word and word in self.like:
            match = re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", self.like)
            return match.start() if match else len(self.like)
        return len(self.like)


class Answer(NamedTuple):
    """The reply to one of Ruby's questions."""

    line: bytes  # JSON with `rows`, or with the `error` that PuppetDB would give
    refusal: str = ""  # why it is not known what PuppetDB would say

    @property
    def digest(self) -> bytes:
        return _digest(self.line)


@lru_cache(maxsize=16)  # A long answer goes to many nodes.
def _digest(line: bytes) -> bytes:
    return hashlib.blake2b(line, digest_size=12).digest()


def as_asked(question: Question) -> bytes:
    """Return the line with which Ruby asks for a question's answer."""
    return f"{question.via} {question.asks}".encode()


class Answerer(Protocol):
    """Stands in for PuppetDB: it answers the collectors and queries of a node that compiles."""

    def answer(self, certname: str, question: bytes, withheld: frozenset[str]) -> Answer: ...


class Job(NamedTuple):
    """One compile of one node."""

    environment: Environment
    node: Node
    answerer: Answerer
    is_repeat: bool = False  # it is run again to see what varies, so the cache is not used
    key_order: KeyOrder = KeyOrder()
    withheld: frozenset[str] = frozenset()  # the nodes from which its collectors get nothing


@dataclass(frozen=True)
class PuppetSetup:
    """How to run Puppet, as the user's flags and this machine's settings say."""

    ruby: Ruby
    enc: Path | None = None  # the external node classifier
    settings: PuppetSettings = field(default_factory=PuppetSettings)
    time_limit: float = 300  # seconds, for one compile
    sandbox: Sandbox | None = None
    store: Store | None = None  # None: no cache is used
    shows_values: bool = False  # in Puppet's errors


class _Unpacked(msgspec.Struct, Generic[_Resource]):
    resources: list[_Resource]
    edges: list[WireEdge]


@dataclass(frozen=True)
class Compiled:
    """The result of one compile. One of `packed`, `error` and `unknown` is set."""

    asked: Mapping[bytes, bytes] = field(default_factory=dict)  # each question's answer, digested
    questions: tuple[Question, ...] = ()  # the collectors and queries, with their places
    containers_begun: int = 0  # how many classes, defines and node blocks it came to
    may_vary: bool = False  # the code ran a command, or used the network or true random numbers
    packed: bytes = b""  # the resources and edges as JSON, compressed
    error: str = ""  # Puppet's own, as it may be shown: see failure.rb
    whole_error: str = ""  # with its values, which may be secrets
    unknown: str = ""  # why it cannot be said whether the node compiles
    denied: str = ""  # what the sandbox kept from a compile that went on without it
    secrets: frozenset[Secret] = frozenset()  # among the values that Hiera gave it
    key: bytes = b""  # in the cache, if it is there. Compiles with one key are the same

    @property
    def has_queried(self) -> bool:
        """This is true if the code asked a PuppetDB query, and not only collectors."""
        return any(question.startswith(b"query") for question in self.asked)

    def unpack(self, record: type[_Resource]) -> _Unpacked[_Resource]:
        """Return the edges, and the resources with the fields that this class of record has."""
        shape = _Unpacked[record]  # type: ignore[valid-type]
        return msgspec.json.decode(zlib.decompress(self.packed), type=shape)

    def catalog(self, node: Node) -> WireCatalog:
        """Return the catalog, dated as the stored one is, since checks of staleness go by that."""
        parts = self.unpack(WireResource)
        assert node.compiled
        time = node.compiled.isoformat()
        return WireCatalog(node.name, time, parts.resources, parts.edges, node.environment)


def without_node_name(error: str, node: Node) -> str:
    """Return a compile's error without the "on node ..." with which Puppet ends it."""
    return error.removesuffix(f" on node {node.name}")


class _Ending(msgspec.Struct):
    """What Ruby says of a compile before its result, whether or not it has failed."""

    containers_begun: int = 0
    may_vary: bool = False
    missed_files: list[str] = []  # those that it could not open
    tried_network: bool = False


class Worker:
    """One Ruby process, which compiles one node at a time."""

    def __init__(
        self, setup: PuppetSetup, environment: Environment, classifier: Classifier | None
    ) -> None:
        self._setup, self._environment, self._classifier = setup, environment, classifier
        self._folder = TemporaryDirectory(prefix="pdbaudit-", ignore_cleanup_errors=True)
        home = self._home = Path(self._folder.name)
        self._log, self._is_ready, self._timed_out = home / "log", False, False
        self._secrets: list[list[Secret]] = []  # in each string from Hiera, by its number
        self.trace: Trace | None = None  # of the last compile, if that can be kept
        options = self._puppet_options(home)
        ruby, variables = [setup.ruby.program], variables_for_ruby(home)
        if setup.sandbox:
            ruby = setup.sandbox.command(environment, home)
            variables = variables_for_ruby(home, setup.sandbox.ruby.variables)
        # The sandbox dies with the thread that starts it, and the pool's threads outlast it.
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*ruby, _SCRIPT, environment.name, *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=home,
                env=variables,
                # So that what the code starts can be stopped with it, and has no terminal.
                start_new_session=True,
            )

    def _puppet_options(self, home: Path) -> list[str]:
        """Return Puppet's options. With these folders it finds no settings or keys of its own."""
        settings = {**self._environment.settings, **self._environment.lay_out(home)}
        for name in ("confdir", "vardir", "ssldir", "logdir", "rundir"):
            settings[name] = str(home / name)
        settings |= {"environment": self._environment.name, "certname": "unknown.invalid"}
        settings |= {"log_level": "crit", "environment_timeout": "unlimited"}
        settings["srv_domain"] = "invalid"  # or Facter would ask the DNS for it
        settings |= {"storeconfigs": "true", "storeconfigs_backend": "compiler"}
        settings["node_terminus"] = "exec" if self._setup.enc else "plain"
        return [f"--{name}={value}" for name, value in settings.items()]

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    def compile(self, job: Job) -> Compiled:
        """Compile a node within the time limit."""
        watchdog = threading.Timer(self._setup.time_limit, self._time_out)
        watchdog.daemon = True
        watchdog.start()
        try:
            return self._run_compile(job)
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

    def _run_compile(self, job: Job) -> Compiled:
        """Send the node to Ruby, and answer its questions until it gives a result."""
        if not self._is_ready:
            self._is_ready = self._read_line().startswith(b"ready ")
        self.trace = None
        facts = job.key_order.applied_to(dict(job.node.facts or {}))
        request = job.key_order.applied_to(request_for(job.node)) | {"facts": facts}
        request["trace"] = bool(self._setup.store) and not job.environment.is_proposed
        facts.pop("trusted", None)
        self._write_line(msgspec.json.encode(request))
        asked, refusal, ending = {}, "", _Ending()
        questions: dict[Question, None] = {}
        secrets = frozenset[Secret]()
        while not (line := self._read_line().rstrip()).startswith((b"catalog ", b"error ")):
            word, _, content = line.partition(b" ")
            if word == b"ending":
                ending = msgspec.json.decode(content, type=_Ending)
            elif word == b"question":
                questions[_parse_question(self._as_on_the_server(content))] = None
            elif word == b"looked-up":
                secrets = self._find_secrets(content)
            elif word == b"used":
                trace = msgspec.json.decode(content, type=Trace)
                self.trace = trace.relative_to(self._environment, self._home)
            else:
                if word == b"path":
                    answer = self._locate(Path(msgspec.json.decode(content, type=str)))
                elif word == b"classify":
                    answer = self._classify(job.node)
                else:
                    answer = job.answerer.answer(job.node.name, line, job.withheld)
                    asked[line] = answer.digest
                refusal = refusal or answer.refusal
                self._write_line(answer.line)
        compiled = Compiled(
            asked, tuple(questions), ending.containers_begun, ending.may_vary, secrets=secrets
        )
        if refusal:
            return replace(compiled, unknown=refusal)

        word, _, content = self._as_on_the_server(line).partition(b" ")
        if word == b"catalog":
            denied = self._denied(ending.missed_files, ending.tried_network)
            return replace(compiled, packed=zlib.compress(content, 1), denied=denied)
        whole, masked = msgspec.json.decode(content, type=tuple[str, str])
        error = whole or "an unnamed error"
        if masked != whole and not self._setup.shows_values:
            error = f"{without_node_name(masked, job.node)} (--show-values shows what is masked)"
        ending.missed_files += [match[1] or match[2] for match in _NO_SUCH_FILE.finditer(whole)]
        if denied := self._denied(ending.missed_files, ending.tried_network):
            return replace(compiled, unknown=f"{denied}, and its compile fails: {error}")
        return replace(compiled, error=error, whole_error=whole)

    def _find_secrets(self, content: bytes) -> frozenset[Secret]:
        """Return the secrets in a compile's strings from Hiera. Ruby spells out each only once."""
        new, numbers = msgspec.json.decode(content, type=tuple[list[list[str]], list[int]])
        for *keys, value in new:
            self._secrets.append([])
            for outer_key in keys:
                self._secrets[-1] += secrets_in({keys[-1]: value}, outer_key)
        return frozenset(secret for number in numbers for secret in self._secrets[number])

    def _as_on_the_server(self, line: bytes) -> bytes:
        """Return Ruby's result without the paths and object numbers of this process."""
        line = self._environment.as_on_the_server(line, self._home)
        line = line.replace(bytes(self._home), b"/unknown")
        return _REDACTED.sub(b"0", line)

    def _locate(self, path: Path) -> Answer:
        """Answer where this version has a path, and whether the sandbox hides it.

        Hiera and `find_file` pass over a missing file, so a hidden one would give a wrong catalog
        and no error. The answer is then a refusal, and the node is not checked.
        """
        codedir = self._environment.code_directory
        if codedir and path.is_relative_to(self._home / "environments"):
            path = codedir / path.relative_to(self._home)
        path = self._environment.own_path(path)
        denied = self._denied([str(fixed_part(path))])
        return Answer(msgspec.json.encode({"rows": [str(path), bool(denied)]}), denied)

    def _denied(self, files: list[str], tried_network: bool = False) -> str:
        """Return what the sandbox kept from the compile, with the flag that allows it, if any."""
        sandbox = self._setup.sandbox
        if not sandbox:
            return ""
        if tried_network and not sandbox.has_network:
            return "the sandbox has no network (see --allow-network)"
        for file in files:
            if "\0" not in file and sandbox.hides(Path(file), self._environment):
                path = Path(file).resolve()
                return f"the sandbox hides {path} (see --allow-read)"
        return ""

    def _classify(self, node: Node) -> Answer:
        assert self._classifier
        output, why = self._classifier.classify(node.name)
        return Answer(msgspec.json.encode({"error": why} if why else {"rows": output}), why)

    def _write_line(self, line: bytes) -> None:
        assert self._process.stdin
        self._process.stdin.write(line + b"\n")
        self._process.stdin.flush()

    def _read_line(self) -> bytes:
        assert self._process.stdout
        line: bytes = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        return line

    def _time_out(self) -> None:
        self._timed_out = True
        self.kill()

    def kill(self) -> None:
        """Kill Ruby, with all that it started. Any thread may call this."""
        kill_session(self._process)

    def close(self) -> None:
        """End the process, close its pipes and remove its folder."""
        self.kill()
        with suppress(BrokenPipeError), self._process:
            pass
        self._process.wait()
        self._folder.cleanup()


@lru_cache(maxsize=4096)  # The nodes that ask the same question share one object.
def _parse_question(content: bytes) -> Question:
    return msgspec.json.decode(content, type=Question)


def request_for(node: Node) -> dict[str, Any]:
    """Return what Ruby needs beside the facts, as near to the stored compile as is known."""
    assert node.compiled
    trusted = (node.facts or {}).get("trusted")
    # The producer is the server's certname, which as a rule is its name too.
    server = node.producer or "unknown.invalid"
    return {
        "certname": node.name,
        "trusted": trusted if isinstance(trusted, dict) else {},
        "server_facts": {"servername": server, "serverip": "192.0.2.0"},
        "time": int(node.compiled.timestamp()),
        "seed": zlib.crc32(node.name.encode()),
    }
