"""This module remembers between reports which classes export into each pool."""

from collections import defaultdict
from collections.abc import Sequence

from pdbaudit.changes.senders import NewSender, Pool, new_senders, senders_in
from pdbaudit.fleet.fleet import SelectedFleet
from pdbaudit.report.scope import covers
from pdbaudit.report.state import KnownSenders


def senders_since(
    before: Sequence[KnownSenders], selected: SelectedFleet
) -> tuple[list[NewSender], list[KnownSenders]]:
    """The new senders, and all that is to be remembered. No class is ever forgotten."""
    senders, selection = senders_in(selected.traced), selected.selection
    ever: dict[Pool, set[str]] = defaultdict(set)
    for known in before:
        ever[Pool(*known.pool)].update(known.classes)
    # What a narrower run did not see may have been there all along.
    watched = {Pool(*known.pool) for known in before if covers(known.selection, selection)}
    remembered = {(known.pool, known.selection): known for known in before}
    # Nor does a source that was cut off show a pool's habits.
    for pool in sorted(senders.keys() & watched if selected.fleet.catalogs.doubt else senders):
        classes = tuple(sorted(ever[pool].union(senders[pool])))
        remembered[pool, selection] = KnownSenders((*pool,), selection, classes)
    return new_senders({pool: ever[pool] for pool in watched}, senders), list(remembered.values())
