"""Puts the copies into the catalogs, and puts them in anew when their containers are corrected."""

from collections.abc import Callable, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from pdbaudit.fleet.catalogs import Catalogs, CopyGroup, NodeResources
from pdbaudit.fleet.codes import NONE, Codes, distinct_pairs
from pdbaudit.fleet.selection import Needs
from pdbaudit.puppet.resources import FRAGMENT
from pdbaudit.sources.puppetdb.containment import CollectorFinder
from pdbaudit.sources.puppetdb.declared import DeclaredReader
from pdbaudit.sources.puppetdb.downloading import Copies, CopyDownloader
from pdbaudit.sources.puppetdb.verifying import Verified

Reconnect = Callable[[], AbstractContextManager[None]]


@dataclass
class Assembler:
    needs: Needs
    downloader: CopyDownloader
    finder: CollectorFinder
    declared: DeclaredReader
    reconnect: Reconnect

    def read_collecting_code(self, copies: Copies, collected_in: Codes) -> None:
        """To presume that a node collects its own export, see whether it runs that code."""
        if self.needs.everything:
            return
        names = set()
        for tagging, container in distinct_pairs(copies.tagging, collected_in):
            # Of a Concat::Fragment that is known, and no leak check asks who else runs the code.
            is_fragment = self.downloader.taggings.values[tagging].type == FRAGMENT
            if container != NONE and (self.needs.related_resources or not is_fragment):
                names.add(self.finder.containers.values[container].code_name)
        self.declared.read_code_outwards(names)

    def with_copies(self, catalogs: Catalogs, copies: Copies, collected_in: Codes) -> Catalogs:
        # As they are now, for `verify` may still be adding to them.
        resources = list(self.downloader.resources.values)
        containers = list(self.finder.containers.values)
        return replace(
            catalogs,
            resources=[*resources, *self.declared.resources.values],
            containers=containers,
            copies=NodeResources(copies.node, copies.resource, collected_in),
            declared=self.declared.holdings(first_code=len(resources)),
        )

    def corrected(self, catalogs: Catalogs, copies: Copies, collected_in: Codes) -> Catalogs:
        self.read_collecting_code(copies, collected_in)
        return self.with_copies(catalogs, copies, collected_in)

    def finished(self, supposed: Catalogs, copies: Copies, found: Verified) -> Catalogs:
        """`supposed` holds these `copies`, in the containers that samples suggested."""
        catalogs = replace(supposed, inferred=found.inferred)
        if found.copies is not copies or (found.collected_in != supposed.copies.container).any():
            catalogs = self.corrected(catalogs, found.copies, found.collected_in)
        if self.needs.related_resources or self.needs.everything:
            # Last, so that it covers every other query.
            catalogs = replace(catalogs, unsettled=self.downloader.reading.replaced_catalogs())
        if not found.inferred:
            return catalogs
        return replace(catalogs, edge_source=_LaterEdges(self, catalogs, found))


@dataclass
class _LaterEdges:
    """What it takes to prove containers after the read, without downloading the copies again."""

    assembler: Assembler
    catalogs: Catalogs
    verified: Verified

    def read_edges(self, wanted: Set[CopyGroup]) -> tuple[Catalogs, bool]:
        supposed = self.catalogs.copies.container
        with self.assembler.reconnect():
            proven = self.verified.prover.proven(supposed, wanted)
            if is_corrected := bool((proven != supposed).any()):
                copies = self.verified.copies
                self.catalogs = self.assembler.corrected(self.catalogs, copies, proven)
        self.catalogs = replace(self.catalogs, inferred=self.catalogs.inferred - wanted)
        return replace(self.catalogs, edge_source=self), is_corrected
