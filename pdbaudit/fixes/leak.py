"""A leak as the search for its fix sees it: all the declarations that must be fixed together."""

from collections.abc import Iterable
from itertools import chain

from pdbaudit.checks.findings import MOST_PLACES_NAMED, Finding
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet


class Leak:
    def __init__(self, finding: Finding) -> None:
        assert finding.main.intent
        self.finding, self.intent, self.collecting = (
            finding,
            finding.main.intent,
            finding.main.collecting,
        )
        self.by_family = grouped(finding.occurrences, lambda fault: fault.family)
        self.families = sorted(filter(None, self.by_family))

    def active_exports(self, fleet: Fleet) -> list[Export]:
        return [each for each in chain(*map(fleet.exports.of_family, self.families)) if each.active]


def places_of(families: Iterable[Family]) -> str:
    return some(dict.fromkeys(str(family.location) for family in families), MOST_PLACES_NAMED)
