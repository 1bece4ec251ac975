"""What the page's filter knows of hosts. It has each name once, and refers to it by number."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from pdbaudit.common.escaping import printable
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Copy, Flows
from pdbaudit.output.flows import short_names

LONGEST_TITLE = 300


class Hosts:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.certnames = certnames(nodes)
        self.short_names = short_names(nodes)
        self._numbers = {name: number for number, name in enumerate(self.certnames)}

    def ranges(self, nodes: Iterable[Node]) -> str:
        """Their numbers, as in `0-4,7`."""
        return _ranges(sum(1 << self._numbers[name] for name in certnames(nodes)))

    def rows(
        self, flows: Flows, title_of: Callable[[Export | Copy], str], most_characters: int
    ) -> tuple[str, bool]:
        """Each export's title, exporter and receivers as JSON, and whether some did not fit."""
        receivers = dict(flows.where(receiver=bool).receiver_bits(self.certnames))
        origins, rows = flows.origin.distinct, []
        for origin in origins:
            exporter = self._numbers[origin.node.name] if isinstance(origin, Export) else None
            row = (
                printable(title_of(origin))[:LONGEST_TITLE],
                exporter,
                _ranges(receivers.get(origin, 0)),
            )
            text = json.dumps(row, separators=(",", ":"))
            most_characters -= len(text)
            if most_characters < 0:
                break
            rows.append(text)
        return f"[{','.join(rows)}]", len(rows) < len(origins)


def _ranges(bits: int) -> str:
    ranges = []
    for run in re.finditer("1+", f"{bits:b}"[::-1]):
        first, last = run.start(), run.end() - 1
        ranges.append(f"{first}-{last}" if last > first else str(first))
    return ",".join(ranges)
