"""The sections and settings in a fragment's text, for formats of the INI kind."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from pdbaudit.common.patterns import matches_any


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# WireGuard, systemd-networkd, Fluent Bit and MySQL Cluster.
_REPEATING_SECTIONS = _words(
    """peer wireguardpeer address route neighbor nexthop routingpolicyrule bridgevlan bridgefdb
    bridgemdb dhcpserverstaticlease ipv6prefix ipv6routeprefix ipv6addresslabel l2tpsession sr-iov
    input output filter parser multiline_parser ndbd ndb_mgmd"""
)
_NDB_SECTIONS = frozenset({"ndbd", "ndb_mgmd", "ndbd default"})
# Elsewhere these stand once.
_NDB_ONLY = ("mysqld", "api", "tcp", "shm")
_SYSTEMD_SECTIONS = _words(
    "Unit Install Service Socket Timer Path Mount Slice Match Network Resolve Time Manager"
)
_SYSTEMD_LISTS = re.compile(
    r"After|Before|Wants|Requires(MountsFor)?|Requisite|BindsTo|PartOf|Upholds|Conflicts|Also|Alias"
    r"|(Wanted|Required|Upheld)By|Documentation|On[A-Z]\w+|Condition\w+|Assert\w+|Exec[A-Z]\w+"
    r"|\w*Environment(File)?|Listen\w+|IPAddress(Allow|Deny)|DeviceAllow|\w+Paths|Path[A-Z]\w+"
    r"|SupplementaryGroups|SystemCallFilter|\w*Capabilit\w+|(Load|Set)Credential\w*|Sockets"
    r"|(Fallback)?(DNS|NTP)|Domains|Address|Gateway|VLAN|VXLAN|MACVLAN|Tunnel|Name|MACAddress"
)
_IDENTITY_KEY = re.compile(
    r"myid|myhostname|(server|broker|node|host|machine|instance|member|router)_?(id|uuid)"
    r"|node_name|wsrep_node_(name|address)|report_host|advertised_(host_name|listeners)"
    r"|(listen|broadcast|broadcast_rpc)_address"
)
_HEADER = re.compile(r"(\[\[?)\s*([^\[\]]+?)\s*\]\]?\s*(?:[#;].*)?")
_SETTING = re.compile(r"""(?:export\s+)?([\w$@"'][^=:#;]*?)\s*(?:=|:(?=\s))(.*)""")
_BARE_SETTING = re.compile(r"([A-Za-z][\w.-]*)\s+([^{]+)")
_LONGEST_LINE = 2000


class Setting(NamedTuple):
    key: str
    value: str


@dataclass
class Section:
    """Lines under one header. A fragment's first section has none, and continues the one before."""

    header: str | None
    repeats: bool = False  # the section repeats by design
    settings: list[Setting] = field(default_factory=list)
    other_lines: list[str] = field(default_factory=list)


@lru_cache(maxsize=4096)
def names_one_host(key: str) -> bool:
    return bool(_IDENTITY_KEY.fullmatch(re.sub(r"[.-]", "_", key.lower())))


def parse(text: str, file_name: str) -> list[Section]:
    sections = [Section(None)]
    depth, nested_below = 0, None
    for raw in text.removeprefix("\ufeff").split("\n"):
        line, indent = raw.strip()[:_LONGEST_LINE], len(raw) - len(raw.lstrip())
        if not line or line.startswith(("#", ";", "//")):
            continue
        if nested_below is not None and indent <= nested_below:
            nested_below = None
        if not depth and (header := _HEADER.fullmatch(line)):
            sections.append(Section(header[2], repeats=header[1] == "[["))
            nested_below = None
            continue
        # What stands inside braces, or indented below another line, belongs to that record.
        free = not depth and nested_below is None
        setting = _setting(line, file_name, bool(sections[-1].header)) if free else None
        if setting and (sections[-1].header or not indent):
            sections[-1].settings.append(setting)
        else:
            sections[-1].other_lines.append(line)
        if free and not (setting and setting.value):
            nested_below = indent
        depth = max(0, depth + line.count("{") - line.count("}"))
    return sections


def _setting(line: str, file_name: str, in_section: bool) -> Setting | None:
    if found := _SETTING.fullmatch(line):
        is_list = found[1].endswith(("+", "[]"))
        return None if is_list else Setting(found[1].strip("\"'"), found[2].strip(" \t;\"'"))
    found = _BARE_SETTING.fullmatch(line)
    if found and (in_section or (names_one_host(found[1]) and " " not in found[2])):
        return Setting(found[1], found[2].strip(";\"'"))
    # ZooKeeper's myid holds the value alone.
    return Setting(file_name, line) if names_one_host(file_name) and line.isalnum() else None


class Repeatable:
    """The sections and keys that repeat by design in one file."""

    def __init__(self, sections: Iterable[str], keys: Iterable[str]) -> None:
        self._sections = [each.strip("[] ").lower() for each in sections]
        self._keys = [each.lower() for each in keys]
        self._seen_sections: set[str] = set()
        self._arrays: set[str] = set()
        self._seen_keys: set[tuple[str | None, str]] = set()

    def learn(self, sections: list[Section]) -> None:
        """What one host's text repeats by itself is meant to repeat."""
        for section in sections:
            if section.header and section.repeats:
                self._arrays.add(section.header)
            elif section.header and section.header.lower() in _NDB_SECTIONS:
                self._seen_sections.update((section.header, *_NDB_ONLY))
            if len(section.settings) > 1:
                times = Counter(setting.key for setting in set(section.settings))
                self._seen_keys.update((section.header, key) for key, n in times.items() if n > 1)
        values: dict[tuple[str, str], tuple[int, str]] = {}
        for number, section in enumerate(sections):
            if not section.header:
                continue
            for key, value in section.settings:
                first, earlier = values.setdefault((section.header, key), (number, value))
                if first != number and earlier != value:
                    self._seen_sections.add(section.header)

    def section(self, name: str) -> bool:
        folded = name.lower()
        if name in self._seen_sections or folded in self._seen_sections:
            return True
        # In TOML, [a.b] below [[a]] belongs to that one element.
        if not self._arrays.isdisjoint(accumulate(name.split("."), "{}.{}".format)):
            return True
        return folded in _REPEATING_SECTIONS or matches_any(folded, self._sections)

    def key(self, section: str | None, key: str) -> bool:
        return (
            (section, key) in self._seen_keys
            or key.lower().lstrip("!").startswith("include")
            or (section in _SYSTEMD_SECTIONS and bool(_SYSTEMD_LISTS.fullmatch(key)))
            or matches_any(key.lower(), self._keys)
        )
