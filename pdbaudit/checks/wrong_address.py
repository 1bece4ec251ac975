"""An exported address is not the exporter's own.

Severity: warning. Hosts that give another exporter's address are info, unless
more hosts give their own.

## Evidence

The exports of one declaration hold an IP address, in a parameter or in their
text. The facts `networking` and `ipaddress*` show that hosts give their own
there, as a rule. But one of these holds:

- Several hosts have one address in the very fact from which the others take
  theirs, as cloned machines do.
- The address is on a bridge for containers or virtual machines, such as
  `docker0`, which no other host can reach.
- A host gives the address of another exporter, and does not have it itself, as
  happens when Hiera data is copied.

Or a member of a balancer's pool is on a loopback address, with the same port
as another host's member.

A floating address is no fault: it is on no interface, or is an extra one.
Nor is an export that also gives another address of its host.

## Before

    @@nagios_host { $trusted['certname']: address => $facts['ipaddress'] }

## After

    @@nagios_host { $trusted['certname']:
      address => $facts['networking']['interfaces']['eth0']['ip'],
    }

If a clone really has the address of its original, give it a new one. If one of
the two is retired, `puppet node deactivate` it.

## What it cannot see

An address that only a custom fact shows, a host name that resolves wrongly,
and a wrong address that only one host gives, unless it is a bridge's and ends
in `.1`, as a gateway's does. An address that five or more hosts have copied
is taken for their server's.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from ipaddress import ip_address
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, lowered
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.shared.crossings import purpose_of_export
from pdbaudit.common.wording import some
from pdbaudit.fleet.addresses import (
    NETWORK_FACTS,
    SuspectAddress,
    addresses_in,
    find_suspect_addresses,
)
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.formats.programs import Purpose
from pdbaudit.puppet.resources import Resource, strings

# The bridges of Docker, Podman, Kubernetes, LXC, libvirt and desktop hypervisors.
_BRIDGE = re.compile(
    r"docker\w+|br[-_][\da-f]{12}|(cni[-_])?podman\d+|cni\d+"
    r"|(lxc|lxd|incus|vir)br\d+|(vbox|vm)net\d+"
)
_MAIN_ADDRESS_FACTS = ("networking.ip", "networking.ip6", "ipaddress", "ipaddress6")


class _WrongAddress(NamedTuple):
    """Why a suspect address is wrong, and for which of the hosts that give it."""

    certnames: list[str]
    evidence: str
    fix: str  # "<at>" stands for the line of the declaration
    guess: str = ""


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    nodes = {node.name: node for node in fleet.nodes}
    exports = [(export.node.name, export) for export in fleet.exports.active]
    without_facts: set[str] = set()
    for suspect in find_suspect_addresses(exports):
        fault = _judge(suspect, nodes)
        if fault is None:
            if suspect.siblings and len(suspect.exports) > 1:
                without_facts.update(n for n in suspect.sampled if not _addresses_of(nodes[n]))
            continue
        evidence = [fault.evidence]
        if siblings := _siblings_giving_own(suspect, nodes):
            evidence.append(f"other hosts give their own, as {siblings[0]} does")
        wrong = []
        for certname in fault.certnames:
            wrong += [export for export in suspect.exports[certname] if isinstance(export, Export)]
        for family, rows in fleet.flows_of(set(wrong)).by_family():
            occurrence = Occurrence(
                severity="warning",
                message=f"{family.heading} give an address that is not their host's own",
                fix=fault.fix.replace("<at>", str(family.location)),
                rows=rows,
                family=family,
                evidence=tuple(evidence),
                parameters=(suspect.parameter,),
            )
            yield lowered(occurrence, fault.guess)
    yield from _find_members_on_loopback(fleet)
    if without_facts:
        reason = "they export the same address as another host, and no fact shows their interfaces"
        names = tuple(sorted(without_facts))
        yield NotChecked("no-network-facts", reason, nodes=names, routine=True)


def _find_members_on_loopback(fleet: Fleet) -> Iterator[Occurrence]:
    """Yield an occurrence where a pool's member is on a loopback address, at a usual port.

    At a port that no other host gives, it may be the near end of a tunnel.
    """
    for family, flows in fleet.copies.by_family():
        if purpose_of_export(fleet, flows.exports[0]) is not Purpose.POOL:
            continue
        by_ports = defaultdict(list)
        for export in flows.exports:
            addresses = addresses_in(dict(export.parameters))
            by_ports[_ports_in(export, addresses[0]) if addresses else None].append(export)
        for same_ports in by_ports.values():
            exports = [export for export in same_ports if _loopback_of_member(export)]
            if not exports or len(certnames(export.node for export in same_ports)) < 2:
                continue
            hosts, address = certnames(e.node for e in exports), _loopback_of_member(exports[0])
            yield Occurrence(
                severity="warning",
                message=f"{family.heading} give an address that is not their host's own",
                fix=f"At {family.location}, give an address that other hosts can reach.",
                rows=fleet.copies.of_exports(exports),
                family=family,
                evidence=(f"the member from {some(hosts)} is at {address}, which is the receiver",),
            )


def _loopback_of_member(export: Export) -> str:
    """Return the loopback address at which an export puts its member, or "" if there is none.

    It is the whole of a parameter, or stands in a fragment's text with no other address. In a value
    such as `check addr 127.0.0.1` it is not the member's.
    """
    for name, value in export.parameters.items():
        addresses = addresses_in(value)
        if not addresses or not all(ip_address(address).is_loopback for address in addresses):
            continue
        is_text_without_host = name == "content" and export.node.name not in value
        if strings(value) == addresses or is_text_without_host:
            return addresses[0]
    return ""


def _judge(suspect: SuspectAddress, nodes: Mapping[str, Node]) -> _WrongAddress | None:
    """Return why the address is wrong, or None if it may be a floating or a shared one."""
    if _gives_a_second_address(suspect, nodes):
        return None
    address, certnames = suspect.address, list(suspect.exports)
    usual_facts = set()
    for certname, own_address in suspect.siblings.items():
        usual_facts |= _facts_with(nodes[certname], own_address)
    facts_on = {name: _facts_with(nodes[name], address) for name in suspect.sampled}
    given = f"the parameter {suspect.parameter} of {some(certnames)} has {address}"

    bridges = [_bridge_in(facts) for facts in facts_on.values()]
    is_main_address = all(facts.intersection(_MAIN_ADDRESS_FACTS) for facts in facts_on.values())
    # Where all hosts give a bridge that is not their main address, they have chosen it.
    if all(bridges) and (is_main_address or (usual_facts and not _bridge_in(usual_facts))):
        evidence = f"{given}, which the facts show on the bridge {some(sorted(set(bridges)))}"
        fix = "At <at>, take the address from the interface that other hosts can reach."
        return _WrongAddress(certnames, evidence, fix)

    # Clones: several hosts have it in the very fact from which the others take theirs.
    owners = [name for name, facts in facts_on.items() if facts & usual_facts]
    if len(owners) > 1:
        fact = min(facts_on[owners[0]] & usual_facts, key=len)
        fix = (
            f"Give each of {some(owners)} an address of its own in {fact}, which the export at "
            "<at> gives to others."
        )
        return _WrongAddress(certnames, f"{given}, which is the fact {fact} of {some(owners)}", fix)

    # Copied data: one host has it, and the others give it without having it.
    borrowers = []
    for name in suspect.sampled:
        own_addresses = _addresses_of(nodes[name])
        if own_addresses and address not in own_addresses:
            borrowers.append(name)
    if not owners or len(borrowers) != len(certnames) - 1 or _differ_in_port(suspect):
        return None
    if len(_siblings_giving_own(suspect, nodes)) < len(suspect.siblings):
        return None
    evidence = f"{given}, which the facts show only on {owners[0]}"
    fix = f"Correct the address that the export at <at> is given on {some(borrowers)}."
    is_rare = len(suspect.siblings) > len(borrowers)
    guess = "" if is_rare else f"they may point at {owners[0]}, as few hosts give their own"
    return _WrongAddress(borrowers, evidence, fix, guess) if borrowers else None


def _network_facts(node: Node) -> dict[str, object]:
    facts = node.facts or {}
    return {name: facts[name] for name in facts if re.match(NETWORK_FACTS, name)}


def _addresses_of(node: Node) -> list[str]:
    """Return every address in the node's network facts, with the extra ones of each interface."""
    return addresses_in(_network_facts(node))


def _facts_with(node: Node, address: str) -> set[str]:
    """Return the facts that give this as the main address of the node or of an interface."""
    facts = _network_facts(node)
    facts.pop("networking", None)
    facts |= {name: node.fact(name) for name in _MAIN_ADDRESS_FACTS}
    interfaces = node.fact("networking.interfaces")
    for name, interface in interfaces.items() if isinstance(interfaces, dict) else ():
        if isinstance(interface, dict):
            facts[f"networking.interfaces.{name}.ip"] = interface.get("ip")
            facts[f"networking.interfaces.{name}.ip6"] = interface.get("ip6")
    return {name for name, value in facts.items() if addresses_in(value) == [address]}


def _bridge_in(fact_names: set[str]) -> str:
    """Return the bridge that one of these facts is about, or ""."""
    for fact in sorted(fact_names):
        interface = re.sub(r"^networking\.interfaces\.|^ipaddress6?_|\.ip6?$", "", fact)
        if _BRIDGE.fullmatch(interface):
            return interface
    return ""


def _gives_a_second_address(suspect: SuspectAddress, nodes: Mapping[str, Node]) -> bool:
    """Return whether a host gives another of its addresses too, which may be the one in use."""
    for certname in suspect.sampled:
        given = addresses_in(suspect.exports[certname][0].parameters[suspect.parameter])
        for address in set(given) - {suspect.address}:
            if _facts_with(nodes[certname], address):
                return True
    return False


def _differ_in_port(suspect: SuspectAddress) -> bool:
    """Return whether each host gives a port of its own, as those behind one gateway do."""
    ports = {_ports_in(exports[0], suspect.address) for exports in suspect.exports.values()}
    return len(ports) == len(suspect.exports)


def _ports_in(export: Resource, address: str) -> tuple[str, ...]:
    """Return the ports that an export writes after an address, or in parameters of their own."""
    ports = []
    for name, value in sorted(export.parameters.items()):
        ports += re.findall(rf"{re.escape(address)}\]?[: ](\d+)", str(value))
        # A name such as `exported_by` has those letters too, but holds no number.
        if "port" in name and re.match(r"\W*\d", str(value)):
            ports.append(str(value))
    return tuple(ports)


def _siblings_giving_own(suspect: SuspectAddress, nodes: Mapping[str, Node]) -> list[str]:
    """Return the other exporters whose facts show that the address they give is their own."""
    return [name for name, own in suspect.siblings.items() if _facts_with(nodes[name], own)]


CHECK = Check(
    find, reads=Data.MANIFESTS | Data.NETWORK_FACTS, fixed_by_retiring=True, cured_by_a_value=True
)
