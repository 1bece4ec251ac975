"""An export arrives, but means something else to its receiver.

Severity: warning, or info where it may be meant.

## Evidence

- It omits a parameter whose default is the node's name or address. A define's
  defaults are worked out where it is collected, so the export describes the
  receiver. It is info if another parameter holds the exporter's name or an
  address, or if this one is named like `local_address`, `poller` or `db_host`.
- An array in it holds an undef, as a rule from a fact that the exporter lacks.
  The receiver writes it as an empty item. It is info if the define seems to
  filter the array, or its code is not at hand.
- Its title uses a fact that the exporter lacks, and has a gap in its place.

Titles need `--manifests`. Without the define's code, a default is found only
where a copy holds its receiver's name or address.

## Before

    define watch::check (String $host = $facts['networking']['fqdn']) { ... }
    @@watch::check { "http_${trusted['hostname']}": }

## After

    @@watch::check { "http_${trusted['hostname']}":
      host => $facts['networking']['fqdn'],
    }

## What it cannot see

A fact that a template reads on the receiver, a default that comes from
`lookup`, and an undef that was put into a string before it was exported.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, partial
from ipaddress import ip_address

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, lowered, without_uncollected
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.wording import some
from pdbaudit.fleet.addresses import addresses_in
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.manifests.defines import (
    METAPARAMETERS,
    Define,
    own_name_defaults,
    seems_to_drop_undef,
    type_allows_undef,
)
from pdbaudit.puppet.resources import host_name, may_wrap, strings
from pdbaudit.puppet.values import Value

# An export's wrong parameters. Each has a reason why it may be meant, which lowers the finding to
# info, or "" if there is no such reason.
_Guesses = dict[str, str]

# These two patterns are guesses, so they only decide between a warning and info. The first is for
# parameters that seem meant to name the receiver, or a service that the receiver may run.
_RECEIVER_PARAMETER = re.compile(
    r"(^|_)(local\w*|self|me|my\w*|own|this|here|bind|listen|by|on|via|poller|prober|checker"
    r"|collector|receiver|monitor|observer|scraper|director|satellite|server|master|primary|db"
    r"|database|sql|mysql|postgres|storage|gateway|relay|proxy|lb|balancer|frontend|broker|bastion)"
    r"(_|$)"
)
# The second is for parameters that seem to name the host that the resource is about.
_HOST_PARAMETER = re.compile(
    r"((remote|peer|target|client|member|backend|node|server|host)_?)?"
    r"(host_?names?|hosts?|names?|fqdn|certname|node|target|client|member|peer|backend|ur[il]"
    r"|endpoint|(ip(v?[46])?_?)?addr(ess(es)?)?6?|ip(v?[46])?s?)"
)


def find(inputs: CheckInputs) -> Results:
    fleet, next_run = inputs.fleet, inputs.next_run
    yield from _check_undefs(fleet, next_run)
    yield from _check_defaults(fleet, next_run)
    if fleet.has_manifests:
        yield from _check_titles(fleet, next_run)


def _check_undefs(fleet: Fleet, next_run: NextRun) -> Results:
    """Yield the occurrences of an undef inside an exported array."""
    with_undef: dict[Export, _Guesses] = defaultdict(dict)
    drops_undef = cache(seems_to_drop_undef)
    for export in fleet.exports.active:
        for name, value in export.parameters.items():
            if name in METAPARAMETERS or not _has_undef_item(value):
                continue
            receivers = _receivers_keeping_undef(fleet, next_run, export, name)
            environments = {node.environment for node in receivers}
            # A define is None where its code is not at hand, or if the type is a native one.
            defines = [fleet.manifests.define(env, export.type) for env in environments]
            strict = [d for d in defines if not (d and type_allows_undef(d, name))]
            if not strict:
                continue
            guess = ""
            if not any(defines) and fleet.exports.expands(export.type):
                guess = "the define, whose code is not at hand, may drop the undef"
            elif all(define and drops_undef(define, name) for define in strict):
                guess = f"the define, or its template, seems to filter {name}"
            with_undef[export][name] = guess

    for family, rows, listed, in_first, guess in _by_family(with_undef):
        first = rows.exports[0]
        occurrence = Occurrence(
            severity="warning",
            message=f"{family.heading} hold an undef inside the array {listed}",
            fix=(
                f"At {family.location}, leave it out of {listed}: "
                "[...].filter |$item| { $item != undef }"
            ),
            rows=rows,
            family=family,
            subject="undef",
            evidence=(f"{first} has an undef in {in_first}: an empty item",),
        )
        yield lowered(occurrence, guess)


def _has_undef_item(value: Value) -> bool:
    """Return whether an array, at any depth in the value, has an undef among its items."""
    if isinstance(value, list):
        return None in value or any(_has_undef_item(item) for item in value)
    return isinstance(value, dict) and any(_has_undef_item(item) for item in value.values())


def _receivers_keeping_undef(
    fleet: Fleet, next_run: NextRun, export: Export, name: str
) -> Iterator[Node]:
    """Yield the export's receivers that do not override this parameter."""
    flows = fleet.copies.of_export(export)
    # An up-to-date copy without the undef shows an override, even if the manifests do not.
    without_undef = flows.unless(copy=lambda copy: _has_undef_item(copy.parameters.get(name)))
    overriding = {node for node in without_undef.receivers if node.compiled_after(export.node)}
    for node in next_run.nodes_collecting(export) - overriding:
        if next_run.overridden_on(node, export).isdisjoint((name, "*")):
            yield node


def _check_defaults(fleet: Fleet, next_run: NextRun) -> Results:
    """Yield the occurrences of an omitted parameter whose default names the receiver."""
    defaults = _ReceiverDefaults(fleet, next_run)
    omitted = {export: defaults.omitted_by(export) for export in fleet.exports.active}
    for family, rows, listed, in_first, guess in _by_family(omitted):
        first = rows.exports[0]
        occurrence = Occurrence(
            severity="warning",
            message=f"{family.heading} omit {listed}, and so describe their receiver",
            fix=f"Set {listed} in the export at {family.location}.",
            rows=rows,
            family=family,
            subject="default",
            evidence=(
                f"{first} does not set {in_first}",
                f"the default in {family.type.lower()} is the name or address of the node that "
                f"collects it: {some(certnames(next_run.nodes_collecting(first)))}",
            ),
        )
        yield lowered(occurrence, guess)


class _ReceiverDefaults:
    """Finds the parameters of an exported define that default to the receiver's name or address."""

    def __init__(self, fleet: Fleet, next_run: NextRun) -> None:
        self._fleet, self._next_run = fleet, next_run
        self._own_name_defaults = cache(own_name_defaults)
        self._set_by_siblings = cache(self._find_set_by_siblings)

    def omitted_by(self, export: Export) -> _Guesses:
        """Return the parameters that some receiver of the export fills in with its own name."""
        if not may_wrap(export.type):
            return {}
        fleet, given = self._fleet, export.parameters.keys()
        defines = {fleet.manifests.define(env, export.type) for env in fleet.environments}
        if not any(defines):
            by_receiver = self._omitted_according_to_copy(export)
        elif any(define and self._own_name_defaults(define).keys() - given for define in defines):
            by_receiver = self._omitted_according_to_code(export)
        else:
            return {}  # Predicting the receivers is slow, and most exports omit no such default.
        for node, omitted in by_receiver:
            overridden = self._next_run.overridden_on(node, export)
            remaining = {name: guess for name, guess in omitted.items() if name not in overridden}
            if remaining and "*" not in overridden:
                return remaining
        return {}

    def _omitted_according_to_code(self, export: Export) -> Iterator[tuple[Node, _Guesses]]:
        """Yield each receiver, with the parameters that its own version of the define fills in."""
        omitted_from = cache(partial(self._omitted_from_define, export))
        for node in sorted(self._next_run.nodes_collecting(export)):
            if define := self._fleet.manifests.define(node.environment, export.type):
                yield node, omitted_from(define)

    def _omitted_from_define(self, export: Export, define: Define) -> _Guesses:
        with_defaults = define.with_defaults(export.title, export.parameters)
        omitted = {}
        for name, is_whole_value in self._own_name_defaults(define).items():
            if name not in export.parameters:
                guess = self._guess_from_other_parameters(export, name, with_defaults)
                omitted[name] = guess or self._guess_from_names(export, name, is_whole_value)
        return omitted

    def _omitted_according_to_copy(self, export: Export) -> Iterator[tuple[Node, _Guesses]]:
        """Yield the first receiver with the added parameters that hold its name, if there are any.

        A default is the same code on every receiver, so one copy is enough.
        """
        flows = self._fleet.copies.of_export(export)
        if not flows:
            return
        _, node, copy, _ = flows.first
        assert node and copy
        added = {k: v for k, v in copy.parameters.items() if k not in export.parameters}
        omitted = {}
        for name, value in sorted(added.items()):
            names_receiver = strings(value) in ([node.name], [host_name(node.name)])
            is_its_address = _host_address(value) == str(value) and repr(value) in str(node.facts)
            if name in METAPARAMETERS or not (names_receiver or is_its_address):
                continue
            guess = self._guess_from_other_parameters(export, name, added)
            is_about_host = self._fleet.has_manifests and _HOST_PARAMETER.fullmatch(name)
            if not (guess or is_about_host or self._set_by_siblings(export.type, name)):
                guess = f"the receiver's own code may put its name in {name} on purpose"
            omitted[name] = guess
        if omitted:
            yield node, omitted

    def _guess_from_names(self, export: Export, name: str, is_whole_value: bool) -> str:
        """Return a guess that this parameter is meant to name the receiver, or ""."""
        if _HOST_PARAMETER.fullmatch(name) or self._set_by_siblings(export.type, name):
            return ""
        if _RECEIVER_PARAMETER.search(name):
            return f"the name {name} suggests the receiver, or a service that it runs"
        if not is_whole_value:
            return f"the receiver's name is only a part of {name}"
        exporter = export.node.name
        if export.title in (exporter, host_name(exporter)) or _host_address(export.title):
            return "the define may take the exporter from the title"
        return ""

    def _guess_from_other_parameters(
        self, export: Export, omitted: str, defaults: Mapping[str, Value]
    ) -> str:
        """Return a guess that another parameter stands in for the omitted one, or ""."""
        # If other exports set both `host` and `label`, then `label` cannot stand in for `host`.
        beside = self._set_by_siblings(export.type, omitted)
        # A default counts as in `$address = $title`, but not as in `$comment = $title`.
        host_defaults = [item for item in defaults.items() if _HOST_PARAMETER.fullmatch(item[0])]
        for name, value in (*export.parameters.items(), *(() if beside else host_defaults)):
            if name in METAPARAMETERS or name in beside or name == omitted:
                continue
            # A node has more addresses than its facts show, so any address may be its own.
            if self._names_exporter(export, value) or _host_address(value):
                return f"{name} holds the exporter's name, or an address"
        return ""

    def _find_set_by_siblings(self, type_: str, name: str) -> set[str]:
        """Return all the parameters of those exports that set `name` to their own host."""
        parameters: set[str] = set()
        by_address = defaultdict(list)
        for export in self._fleet.exports.of_type(type_):
            # An export that its own node applies is stored with that node's defaults.
            if export.expanded:
                continue
            value = export.parameters.get(name)
            if self._names_exporter(export, value):
                parameters.update(export.parameters)
            elif address := _host_address(value):
                by_address[address].append(export)
        # An address is taken for its exporter's own if no two nodes give the same. With a name
        # such as `db_host`, a single address may be a server's, so there must be several.
        givers = [{export.node for export in exports} for exports in by_address.values()]
        is_telling = len(givers) > 1 or not _RECEIVER_PARAMETER.search(name)
        if is_telling and all(len(nodes) == 1 for nodes in givers):
            for exports in by_address.values():
                parameters.update(exports[0].parameters)
        return parameters

    def _names_exporter(self, export: Export, value: Value) -> bool:
        for text in [str(value)] if isinstance(value, dict) else strings(value):
            if any(export.node in nodes for nodes in self._next_run.receivers.hosts.named_in(text)):
                return True
        return False


def _host_address(value: Value) -> str | None:
    """Return the first IP address in a value that could be that of one host, or None."""
    for address in addresses_in(value):
        if not (ip_address(address).is_loopback or ip_address(address).is_unspecified):
            return address
    return None


def _check_titles(fleet: Fleet, next_run: NextRun) -> Results:
    """Yield the occurrences of a title that uses a fact which its exporter lacks."""
    title_template = cache(fleet.manifests.title_template)
    missing_facts = {}
    for export in fleet.exports.active:
        node = export.node
        template = title_template(export.file, export.line, node.environment)
        if template is None or node.facts is None:
            continue
        facts = template.missing_facts(export.title, node.name, node.fact)
        if facts and next_run.nodes_collecting(export):
            missing_facts[export] = dict.fromkeys(facts, "")
    for family, rows, listed, in_first, _ in _by_family(missing_facts):
        first = rows.exports[0]
        yield Occurrence(
            severity="warning",
            message=f"{family.heading} have a gap in their title, for want of the fact {listed}",
            fix=f"Make the title at {family.location} from what every node has: its certname.",
            rows=rows,
            family=family,
            subject="title",
            evidence=(f"{first.node.name} has no {in_first}, and exports {first.ref}",),
        )


def _by_family(wrong: dict[Export, _Guesses]) -> Iterator[tuple[Family, Flows, str, str, str]]:
    """Yield a family, rows, the names that are wrong in any row and in the first, and a guess.

    The exports that are surely wrong come first, with no guess, and then those that may be meant.
    """
    surely_wrong: dict[Export, list[str]] = {}
    maybe_meant: dict[Export, list[str]] = {}
    for export, guesses in wrong.items():
        if without_guess := [name for name, guess in guesses.items() if not guess]:
            surely_wrong[export] = without_guess
        elif guesses:
            maybe_meant[export] = list(guesses)
    for names in (surely_wrong, maybe_meant):
        for family, rows in Flows.of_exports(names).by_family():
            first = rows.exports[0]
            in_any = some(sorted({name for export in rows.exports for name in names[export]}))
            yield family, rows, in_any, some(names[first]), wrong[first][names[first][0]]


CHECK = Check(find, reads=Data.USUAL | Data.NETWORK_FACTS, unexplained=without_uncollected)
