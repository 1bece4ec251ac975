"""Upgrades a state.json that an earlier release wrote.

Versions 1 and 2 counted each family's flows, and did not know which nodes had them. Version 1 also
named blind spots, notices and prerequisites by their sentences, which are matched here.
"""

import re
from collections import Counter

import msgspec
from msgspec import Struct

from pdbaudit.changes.sharing import Route
from pdbaudit.checks.policy import Prerequisite
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.exports import FamilyKey
from pdbaudit.fleet.selection import Selection
from pdbaudit.report.state import (
    Conditions,
    DeliveryGroup,
    Moment,
    RemarkName,
    RememberedCollapse,
    RememberedFinding,
    RememberedRemark,
    RememberedSharing,
    SeenFinding,
    SharingBasis,
    State,
    StoredDelivery,
    StoredSharing,
    encode_node_set,
)

# Version 1's sentences by kind. A group holds the subjects. Numbers were stored as "some".
_BLIND_SPOTS = {
    "no-catalog": "PuppetDB holds no catalog for them",
    "no-facts": "PuppetDB holds no facts for them",
    "no-edges": "PuppetDB stores no edges .*",
    "edgeless-catalogs": "their catalogs have no edges.*",
    "undecided-copies": "they hold some whose export cannot be told .*",
    "gone-exports": "they hold some whose export is gone",
    "catalogs-changing": "their catalogs were being replaced .*",
    "no-manifests": "no --manifests were given",
    "no-node-states": "an export archive does not say .*",
    "no-environment": "their catalogs name no environment",
    "lacks-fact": "they lack the fact (.*)",
    "sourced-text": "text behind `source =>` .*",
    "merged-text": "merged YAML or JSON is not read .*",
    "receivers-due": "(?:they have not|not every receiver has) compiled since .*",
    "rule-needs-facts": r"\[\[\w+\]\] some facts, and they have none stored",
    "doubt": "the archive ends before its facts.*",
}
_NOTICES = {
    "unreadable-manifest": r"Cannot read (.*?):\d+: .*",
    "other-manifests": r"The manifests cannot .*?: (?:they export nothing at (.*?))?(?:, and )?"
    r"(?:no collector in (.*) takes what it holds)?",
    "missing-code": "The manifests lack .*?: (.*). Add its folder with --manifests",
    "expired-rule": r"The policy's (\S+ \d+) .* expired on \S+",
    "unused-rule": r"The policy's (\S+ \d+) .* matches nothing",
    "idle-rule": r"The policy's (\S+ \d+) selects no export, so it checks nothing",
}


class _V1Conditions(Struct):
    selection: Selection
    premises: tuple[str, ...]
    stale_after: int
    despite: dict[str, tuple[str, ...]]


class _V1Finding(SeenFinding, frozen=True):
    sight: _V1Conditions


class _V1Remark(Struct):
    key: str
    selection: Selection
    nodes: tuple[str, ...]


class _V1State(Struct):
    last_success: Moment
    findings: list[_V1Finding]
    caveats: list[_V1Remark]


class _CountedFamily(Struct):
    family: FamilyKey
    selection: Selection
    peak: int
    collapsed_at: Moment | None = None


class _CountedFinding(Struct):
    family: tuple[str, ...]
    unwanted_flows: int


class _FlowRecord(Struct):
    """Version 2's record of who had which export. It did not say by which collector."""

    basis: SharingBasis
    at: Moment
    nodes: list[str]
    unseen: tuple[str, ...]
    node_sets: list[str]
    # By type and target, the first four fields of each StoredDelivery.
    exports: list[tuple[str, str, list[tuple[str, int | None, str, int]]]]


class _Counts(Struct):
    last_success: Moment
    findings: list[_CountedFinding]
    families: list[_CountedFamily]
    flows: list[_FlowRecord] = []


def upgrade_state(stored: object, version: int) -> State:
    state = msgspec.convert(stored, State) if version == 2 else _from_version_1(stored)
    # Versions 1 and 2 stored the place "a593d70ed438-6848" as its suffix, "6848".
    for position, known in enumerate(state.findings):
        places = tuple(f"{known.finding_id}-{suffix}" for suffix in known.places)
        state.findings[position] = msgspec.structs.replace(known, places=places)
    counts = msgspec.convert(stored, _Counts)
    state.sharing.extend(_upgrade_flows(record) for record in counts.flows)
    leaked: Counter[tuple[str, ...]] = Counter()
    for finding in counts.findings:
        leaked[finding.family] += finding.unwanted_flows
    for selection, families in grouped(counts.families, lambda old: old.selection).items():
        collapses = []
        for old in families:
            # A family that had wanted flows is left for the next run to judge.
            if old.collapsed_at or old.peak > leaked[old.family]:
                type_, declared_in, target = old.family
                route = Route(type_, target, declared_in, None, "", "collector")
                collapses.append(RememberedCollapse(route, (), old.collapsed_at))
        # No key has this id, so no run counts its flows against this record, which has none.
        basis = SharingBasis(selection, has_edges=False, has_node_states=False, key_id="")
        state.sharing.append(RememberedSharing(basis, counts.last_success, collapses=collapses))
    return state


def _upgrade_flows(old: _FlowRecord) -> RememberedSharing:
    no_leaks = len(old.node_sets)
    groups = []
    for type_, target, rows in old.exports:
        deliveries = [StoredDelivery(*row, leaked=no_leaks) for row in rows]
        groups.append(DeliveryGroup(type_, target, None, deliveries))
    held = StoredSharing(old.nodes, [*old.node_sets, encode_node_set(0)], groups)
    return RememberedSharing(old.basis, old.at, held, without_catalog=old.unseen)


def _from_version_1(stored: object) -> State:
    old = msgspec.convert(stored, _V1State)
    caveats: list[RememberedRemark] = []
    for caveat in old.caveats:
        for name in _parse_remark(caveat.key):
            caveats.append(RememberedRemark(name, caveat.nodes, caveat.selection))
    return State(old.last_success, [_upgrade_finding(known) for known in old.findings], caveats)


def _upgrade_finding(old: _V1Finding) -> RememberedFinding:
    fields = msgspec.structs.asdict(old)
    sight: _V1Conditions = fields.pop("sight")
    # Where the manifests stood says nothing of what they held.
    texts = [text for text in sight.premises if not text.startswith("--manifests ")]
    premises = [_parse_prerequisite(text) for text in texts]
    if sight.stale_after:
        premises.append(Prerequisite("stale-after", str(sight.stale_after)))
    despite: list[tuple[RemarkName, tuple[str, ...]]] = []
    for key, nodes in sight.despite.items():
        despite += ((name, nodes) for name in _parse_remark(key))
    conditions = Conditions(sight.selection, tuple(premises), tuple(despite))
    return RememberedFinding(**fields, places=(old.id.partition("-")[2],), conditions=conditions)


def _parse_prerequisite(text: str) -> Prerequisite:
    if text in ("catalog edges", "node states"):
        return Prerequisite(text.replace(" ", "-"))
    kind, _, subject = text.partition(" ")
    return Prerequisite(kind.strip("-[]"), subject)


def _parse_remark(key: str) -> list[RemarkName]:
    """Return a name for each subject of a version 1 sentence, or none for an unknown one."""
    for kind, pattern in _NOTICES.items():
        if match := re.fullmatch(pattern, key.removesuffix("."), re.DOTALL):
            listed = re.sub(r" and (some|[\d,]+ more)", "", ", ".join(filter(None, match.groups())))
            return [RemarkName(kind, subject) for subject in listed.split(", ")]
    for kind, pattern in _BLIND_SPOTS.items():
        if match := re.fullmatch(f"(?:(.*?) / )?{pattern}", key, re.DOTALL):
            about, *subject = match.groups("")
            check, *family = about.split(" / ", 3)
            type_, declared_in, target, *_ = *family, "", "", ""
            family_key = (type_, declared_in, target) if family else None
            return [RemarkName(kind, "".join(subject), check, family_key)]
    return []
