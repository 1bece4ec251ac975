"""Finds the exported IP addresses that may not be their exporter's own.

The check wrong-address judges them by the nodes' network facts. Those facts are large, so a server
is asked for them only on the few nodes that are named here.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from pdbaudit.puppet.resources import Resource, short_path

# `networking`, and legacy facts such as `ipaddress` and `ipaddress_eth0`.
NETWORK_FACTS = "^(networking$|ipaddress)"
_ADDRESS = re.compile(
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)"
    r"|(?<![\w:])(?:[\da-fA-F]{0,4}:){2,7}[\da-fA-F]{1,4}(?![\w:.])"
)
# A container bridge is the gateway of a private network, and as a rule has its first address.
_FIRST_OF_PRIVATE_NETWORK = re.compile(r"(10|172|192\.168)\.[\d.]+\.1")
_HOSTS_SAMPLED = 5


class SuspectAddress(NamedTuple):
    """An address that several hosts give in one parameter, or that could be a bridge's."""

    address: str
    parameter: str
    exports: dict[str, list[Resource]]  # by the certname of their exporter
    sampled: list[str]  # the first few of those certnames
    siblings: dict[str, str]  # by certname, up to five addresses that only one host gives


def addresses_in(value: object) -> list[str]:
    """Return the IP addresses in a text, or in a parameter or fact of any shape, in order."""
    if isinstance(value, dict):
        value = list(value.values())
    addresses = []
    if isinstance(value, list):
        for item in value:
            addresses += addresses_in(item)
    elif isinstance(value, str):
        for candidate in _ADDRESS.findall(value):
            with suppress(ValueError):
                addresses.append(str(ip_address(candidate)))
    return addresses


def mask_addresses(text: str) -> str:
    """Return the text with `*` in place of each address."""
    return _ADDRESS.sub("*", text)


def find_suspect_addresses(exports: Iterable[tuple[str, Resource]]) -> Iterator[SuspectAddress]:
    """Yield the suspect addresses in these pairs of a certname and its export."""
    # A place is a declaration, a parameter, and which of the parameter's addresses it is.
    by_place: dict[tuple[str, str, int], dict[str, dict[str, list[Resource]]]] = defaultdict(dict)
    for certname, export in sorted(exports, key=lambda pair: pair[0]):
        if export.parameters.get("ensure") == "absent":
            continue
        for parameter, value in export.parameters.items():
            for number, address in enumerate(addresses_in(value)):
                declaration = f"{export.type} {short_path(export.file or '')}:{export.line}"
                by_host = by_place[declaration, parameter, number].setdefault(address, {})
                by_host.setdefault(certname, []).append(export)

    for (_, parameter, _), by_address in sorted(by_place.items()):
        suspects = []
        siblings: dict[str, str] = {}
        for address, by_host in sorted(by_address.items()):
            if len(by_host) > 1 or _FIRST_OF_PRIVATE_NETWORK.fullmatch(address):
                suspects.append(address)
            if len(by_host) == 1 and len(siblings) < _HOSTS_SAMPLED:
                siblings[min(by_host)] = address
        for address in suspects:
            by_host = by_address[address]
            others = {name: own for name, own in siblings.items() if name not in by_host}
            # If all hosts give one address, it is a server's or a floating one.
            if others or _FIRST_OF_PRIVATE_NETWORK.fullmatch(address):
                sampled = list(by_host)[:_HOSTS_SAMPLED]
                yield SuspectAddress(address, parameter, by_host, sampled, others)
