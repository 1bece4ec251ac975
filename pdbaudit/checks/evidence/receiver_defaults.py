"""Omitted parameters that should name the exporter, and name the receiver by default."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

from pdbaudit.model.catalogs import Node
from pdbaudit.model.exports import Export
from pdbaudit.predict.amendments import Amendments
from pdbaudit.predict.next_run import NextRun
from pdbaudit.puppet.manifests.defines import METAPARAMETERS, Define
from pdbaudit.puppet.manifests.own_name import own_name_defaults
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import may_wrap, strings
from pdbaudit.puppet.values import Value

# Words in a parameter's name which say that it is about the node that applies the resource,
_NEAR_END = re.compile(
    r"(^|_)(local\w*|self|me|my\w*|own|this|here|bind|listen|by|on|via|poller|prober|checker"
    r"|collector|receiver|monitor|observer|scraper|director|satellite)(_|$)"
)
# and names which say that it is the host that the resource is about.
_SUBJECT = re.compile(
    r"((remote|peer|target|client|member|backend|node|server|host)_?)?"
    r"(host_?names?|hosts?|names?|fqdn|certname|node|target|client|member|peer|backend|ur[il]"
    r"|endpoint|(ip(v?[46])?_?)?addr(ess(es)?)?6?|ip(v?[46])?s?)"
)
# Words for a service that exporters use, and that the receiver may well be.
_SERVICES = frozenset(
    {"server", "master", "primary", "db", "database", "sql", "mysql", "postgres", "storage"}
    | {"gateway", "relay", "proxy", "lb", "balancer", "frontend", "broker", "bastion"}
)
_IP_ADDRESS = re.compile(
    r"(?<![\w.])(?!127\.|0\.)\d{1,3}(\.\d{1,3}){3}(?![\w.])"
    r"|\b[0-9a-f]{4}:[0-9a-f:]*:[0-9a-f]+\b"
)


class ReceiverDefaults:
    def __init__(self, next_run: NextRun, amendments: Amendments) -> None:
        self._next_run, self._fleet, self._amendments = next_run, next_run.fleet, amendments
        self._manifests = self._fleet.collectors.manifests
        self._defaults = cache(own_name_defaults)
        self._candidates = cache(self._find_candidates)
        self._set_by_others = cache(self._find_set_by_others)

    def of(self, export: Export) -> list[str]:
        """The parameters that some receiver of the export fills in with itself."""
        if not may_wrap(export.type):
            return []
        for node, omitted in self._suspected(export):
            amended = self._amendments.on(node, export)
            if "*" not in amended and (names := [name for name in omitted if name not in amended]):
                return names
        return []

    def _suspected(self, export: Export) -> Iterator[tuple[Node, list[str]]]:
        candidates = self._candidates(export.type)
        if candidates is not None and candidates <= export.parameters.keys():
            return
        if self._names_exporter(export, export.parameters):
            return
        if candidates is None:
            yield from self._seen_in_copies(export)
            return
        omitted: dict[Define, list[str]] = {}
        for node in sorted(self._next_run.collecting(export)):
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

    def _seen_in_copies(self, export: Export) -> Iterator[tuple[Node, list[str]]]:
        """A default is the same code on every receiver, so one copy shows it."""
        if not (flows := self._fleet.trail.of_export(export)):
            return
        _, node, copy, _ = flows.first
        assert node
        assert copy
        added = {k: v for k, v in copy.parameters.items() if k not in export.parameters}
        if any(self._has_name(export, value) for value in _about_a_host(added).values()):
            return
        omitted = []
        for name, value in sorted(added.items()):
            if strings(value) not in ([node.name], [host_name(node.name)]):
                continue
            # The site's own code may have this name as a constant default, or in an override.
            is_plausible = self._fleet.has_manifests and _SUBJECT.fullmatch(name)
            if is_plausible or self._set_by_others(export.type, name):
                omitted.append(name)
        if omitted:
            yield node, omitted

    def _omitted(self, export: Export, define: Define) -> list[str]:
        # As in `$address = $title`.
        completed = define.completed(export.title, export.parameters)
        if self._names_exporter(export, _about_a_host(completed)):
            return []
        # The define may take the host from the title, and want the other end in the parameter.
        node = export.node.name
        title_is_host = export.title in (node, host_name(node)) or _IP_ADDRESS.match(export.title)
        omitted = []
        for name, is_whole in self._defaults(define).items():
            if name in export.parameters:
                continue
            is_plausible = is_whole and not (title_is_host or _NEAR_END.search(name))
            is_plausible = is_plausible and not self._is_receivers_service(export, name)
            if is_plausible or _SUBJECT.fullmatch(name) or self._set_by_others(export.type, name):
                omitted.append(name)
        return omitted

    def _is_receivers_service(self, export: Export, name: str) -> bool:
        """Whether the parameter is named for what the receiver is to the exporter, as `db_host`."""
        if not (services := _SERVICES & _words(name)):
            return False
        if not self._has_name(export, export.title):
            return True
        # The export is about its node, which may be the one that runs the service.
        for site in self._fleet.trail.sites_of(export.family):
            if services & _words(site.code_name):
                return True
        exporter = _words(f"{host_name(export.node.name)} {export.family.declared_in}")
        return services.isdisjoint({"server", *exporter})

    def _find_set_by_others(self, type_: str, name: str) -> bool:
        """Whether exporters that give the parameter put their own name in it."""
        for export in self._fleet.exports.of_type(type_):
            # An export that its own node applies is stored with that node's defaults.
            if not export.expanded and self._has_name(export, export.parameters.get(name)):
                return True
        return False

    def _names_exporter(self, export: Export, parameters: Mapping[str, Value]) -> bool:
        for name, value in parameters.items():
            if name in METAPARAMETERS:
                continue
            # A node has more addresses than its facts show, so any address may be its own.
            if self._has_name(export, value) or _IP_ADDRESS.search(str(value)):
                return True
        return False

    def _has_name(self, export: Export, value: Value) -> bool:
        for text in [str(value)] if isinstance(value, dict) else strings(value):
            if any(export.node in nodes for nodes in self._next_run.receivers.hosts.named_in(text)):
                return True
        return False


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def _about_a_host(parameters: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in parameters.items() if _SUBJECT.fullmatch(name)}
