"""What a fleet loses with some of its nodes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pdbaudit.changes.effects import KINDS, PredictedFlows
from pdbaudit.changes.sharing import LOSES
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.fleet.selection import Needs, require_nodes
from pdbaudit.manifests import Manifests


@dataclass(frozen=True)
class Retirement:
    names: tuple[str, ...]  # shell patterns
    manifests: Manifests

    @property
    def description(self) -> str:
        return f"Retire {some(self.names, 8)}"

    def needs(self, needs: Needs) -> Needs:
        return needs

    def nodes(self, fleet: Fleet) -> set[Node]:
        nodes = set().union(*(require_nodes(fleet.nodes, name) for name in self.names))
        if all(node in nodes for node in fleet.nodes if node.audited):
            raise CannotAuditError("That would retire every node.")
        return nodes

    def types(self, fleet: Fleet) -> set[str]:
        return {each.type for node in self.nodes(fleet) for each in fleet.exports.of_node(node)}


def sent_by(flows: Flows, retired: Collection[Node]) -> Flows:
    return flows.where(exporter=retired.__contains__).unless(receiver=retired.__contains__)


def of_retirement(fleet: Fleet, retired: Collection[Node]) -> PredictedFlows:
    rows = dict.fromkeys(KINDS, Flows.of()) | {LOSES: sent_by(fleet.copies.traced, retired)}
    dropped = fleet.copies.untraced.unless(receiver=retired.__contains__).where(
        copy=lambda copy: copy.candidates and all(each.node in retired for each in copy.candidates)
    )
    return PredictedFlows(set(), rows, dropped, Flows.of())


def unfollowed_queries(fleet: Fleet, retired: Collection[Node]) -> Iterator[str]:
    """Only what a query reads of exports is a flow, and so listed as lost."""
    names, readers = set(certnames(retired)), fleet.queries
    staying = (read for read in readers.runs if read.node not in retired)
    touched: list[QueryRun] = []
    for answer, reads in grouped(staying, lambda read: read.answer).items():
        select = answer.select
        if select is None or answer.refusal or readers.rows.may_tell_of(select, names):
            touched += reads
    for at, reads in grouped(touched, lambda read: str(read.collected_at.location)).items():
        yield (
            f"On {some(certnames(read.node for read in reads))}, the puppetdb_query at {at} may "
            "lose rows too. What the code makes of them is not followed."
        )
