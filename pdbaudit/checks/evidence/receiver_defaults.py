"""Omitted parameters that should name the exporter, and name the receiver by default."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

from pdbaudit.checks.predict.next_run import NextRun, ReceiverOverrides
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.manifests.defines import METAPARAMETERS, Define
from pdbaudit.manifests.own_name import own_name_defaults
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import may_wrap, strings
from pdbaudit.puppet.values import Value

# These words are guesses, so they only decide between a warning and info. The first suggest that
# a parameter is meant to name the receiver, or a service that the receiver may be.
_RECEIVING_END = re.compile(
    r"(^|_)(local\w*|self|me|my\w*|own|this|here|bind|listen|by|on|via|poller|prober|checker"
    r"|collector|receiver|monitor|observer|scraper|director|satellite|server|master|primary|db"
    r"|database|sql|mysql|postgres|storage|gateway|relay|proxy|lb|balancer|frontend|broker|bastion)"
    r"(_|$)"
)
# These names suggest that it is the host that the resource is about.
_SUBJECT = re.compile(
    r"((remote|peer|target|client|member|backend|node|server|host)_?)?"
    r"(host_?names?|hosts?|names?|fqdn|certname|node|target|client|member|peer|backend|ur[il]"
    r"|endpoint|(ip(v?[46])?_?)?addr(ess(es)?)?6?|ip(v?[46])?s?)"
)
_IP_ADDRESS = re.compile(
    r"(?<![\w.])(?!127\.|0\.)\d{1,3}(\.\d{1,3}){3}(?![\w.])"
    r"|\b[0-9a-f]{4}:[0-9a-f:]*:[0-9a-f]+\b"
)

# Each omitted parameter comes with a guess that this is meant, or with "" if there is none.
Omitted = dict[str, str]


class ReceiverDefaults:
    def __init__(self, next_run: NextRun, amendments: ReceiverOverrides) -> None:
        self._next_run, self._fleet, self._amendments = next_run, next_run.fleet, amendments
        self._manifests = self._fleet.manifests
        self._defaults = cache(own_name_defaults)
        self._candidates = cache(self._find_candidates)
        self._set_by_others = cache(self._find_set_by_others)

    def of(self, export: Export) -> Omitted:
        """Return the parameters that some receiver of the export fills in with its own name."""
        if not may_wrap(export.type):
            return {}
        for node, omitted in self._suspected(export):
            amended = self._amendments.set_on(node, export)
            left = {name: guess for name, guess in omitted.items() if name not in amended}
            if left and "*" not in amended:
                return left
        return {}

    def _suspected(self, export: Export) -> Iterator[tuple[Node, Omitted]]:
        candidates = self._candidates(export.type)
        if candidates is None:
            yield from self._seen_in_copies(export)
            return
        if candidates <= export.parameters.keys():
            return
        omitted: dict[Define, Omitted] = {}
        for node in sorted(self._next_run.nodes_collecting(export)):
            if define := self._manifests.define(node.environment, export.type):
                if define not in omitted:
                    omitted[define] = self._omitted(export, define)
                if omitted[define]:
                    yield node, omitted[define]

    def _find_candidates(self, type_: str) -> set[str] | None:
        """None if the define's code is not at hand."""
        defines = set()
        for environment in self._fleet.environments:
            if define := self._manifests.define(environment, type_):
                defines.add(define)
        return set().union(*map(self._defaults, defines)) if defines else None

    def _seen_in_copies(self, export: Export) -> Iterator[tuple[Node, Omitted]]:
        """A default is the same code on every receiver, so one copy shows it."""
        if not (flows := self._fleet.copies.of_export(export)):
            return
        _, node, copy, _ = flows.first
        assert node
        assert copy
        added = {k: v for k, v in copy.parameters.items() if k not in export.parameters}
        omitted = {}
        for name, value in sorted(added.items()):
            is_receiver = strings(value) in ([node.name], [host_name(node.name)])
            if name in METAPARAMETERS or not is_receiver:
                continue
            guess = self._named_otherwise(export, added)
            is_subject = self._fleet.has_manifests and _SUBJECT.fullmatch(name)
            if not (guess or is_subject or self._set_by_others(export.type, name)):
                guess = f"the receiver's own code may put its name in {name} on purpose"
            omitted[name] = guess
        if omitted:
            yield node, omitted

    def _omitted(self, export: Export, define: Define) -> Omitted:
        named = self._named_otherwise(export, define.completed(export.title, export.parameters))
        omitted = {}
        for name, is_whole in self._defaults(define).items():
            if name not in export.parameters:
                omitted[name] = named or self._why_it_may_be_the_receivers(export, name, is_whole)
        return omitted

    def _why_it_may_be_the_receivers(self, export: Export, name: str, is_whole: bool) -> str:
        if _SUBJECT.fullmatch(name) or self._set_by_others(export.type, name):
            return ""
        if _RECEIVING_END.search(name):
            return f"the name {name} suggests the receiver, or a service that it runs"
        if not is_whole:
            return f"the receiver's name is only a part of {name}"
        node = export.node.name
        if export.title in (node, host_name(node)) or _IP_ADDRESS.match(export.title):
            return "the define may take the exporter from the title"
        return ""

    def _named_otherwise(self, export: Export, defaults: Mapping[str, Value]) -> str:
        """Return a guess that another parameter stands for the exporter, or ""."""
        # A default counts as in `$address = $title`, but not as in `$comment = $title`.
        about_a_host = {name: value for name, value in defaults.items() if _SUBJECT.fullmatch(name)}
        for name, value in (*export.parameters.items(), *about_a_host.items()):
            if name in METAPARAMETERS:
                continue
            # A node has more addresses than its facts show, so any address may be its own.
            if self._has_name(export, value) or _IP_ADDRESS.search(str(value)):
                return f"{name} holds the exporter's name, or an address"
        return ""

    def _find_set_by_others(self, type_: str, name: str) -> bool:
        """Whether exporters that give the parameter put their own name in it."""
        for export in self._fleet.exports.of_type(type_):
            # An export that its own node applies is stored with that node's defaults.
            if not export.expanded and self._has_name(export, export.parameters.get(name)):
                return True
        return False

    def _has_name(self, export: Export, value: Value) -> bool:
        for text in [str(value)] if isinstance(value, dict) else strings(value):
            if any(export.node in nodes for nodes in self._next_run.receivers.hosts.named_in(text)):
                return True
        return False
