"""How far the containers that samples suggest are put to the test: by counts, tags, then edges."""

from collections.abc import Set
from typing import NamedTuple

from pdbaudit.fleet.catalogs import QUICKLY_PROVEN, CopyGroup
from pdbaudit.fleet.codes import Codes, Mask
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.puppetdb.containment import CollectorFinder
from pdbaudit.sources.puppetdb.copies import CopyReader
from pdbaudit.sources.puppetdb.downloading import Copies
from pdbaudit.sources.puppetdb.inheriting import proven_by_tags
from pdbaudit.sources.puppetdb.proving import ContainerProver

# A snapshot cannot ask later, so up to this many copies it proves every container.
MOST_PROVEN_FOR_A_SNAPSHOT = 1_000_000
# Where not all are proven, so many are that stand out by their nodes' classes.
MOST_UNUSUAL = 200


class Verified(NamedTuple):
    copies: Copies  # the very same, unless some had to be downloaded again
    collected_in: Codes
    inferred: frozenset[CopyGroup]  # what is left unproven
    prover: ContainerProver  # which can prove that too


def verify(
    reader: CopyReader,
    finder: CollectorFinder,
    copies: Copies,
    collected_in: Codes,
    is_inferred: Mask,
    needs: Needs,
) -> Verified:
    containers = finder.containers.values
    if (corrected := reader.corrected(copies, collected_in, containers)) is not copies:
        copies = corrected
        collected_in, is_inferred = finder.collected_in(copies)
    by_tags = proven_by_tags(reader, copies, collected_in, containers, is_inferred)
    is_inferred = is_inferred & ~by_tags
    prover = ContainerProver(reader.downloader, finder, copies)
    inferred = doubted = prover.receipts(is_inferred)
    if not _is_worth_proving(inferred, len(copies.node), needs):
        doubted = frozenset(prover.unusual(collected_in, is_inferred)[:MOST_UNUSUAL])
    if doubted:
        collected_in = prover.proven(collected_in, doubted)
    return Verified(copies, collected_in, inferred - doubted, prover)


def _is_worth_proving(inferred: Set[CopyGroup], copies: int, needs: Needs) -> bool:
    if needs.everything and copies <= MOST_PROVEN_FOR_A_SNAPSHOT:
        return True
    return len({each.certname for each in inferred}) <= QUICKLY_PROVEN
