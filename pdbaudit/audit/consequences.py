"""One cause reads as one finding: rows that another finding explains are left out."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import Mask, distinct
from pdbaudit.model.findings import Finding, Unchecked

_BLOCKING = ("duplicate-export", "missing-dependency")


def without_consequences(
    fleet: Fleet, findings: Sequence[Finding], reported: Collection[str]
) -> Iterator[Finding]:
    """Each finding in turn, with the rows that remain to it. That may be none."""

    def of(*checks: str) -> list[Finding]:
        return [finding for finding in findings if finding.check in checks]

    def exports_of(*checks: str) -> list[int]:
        return [export for each in of(*checks) for export in distinct(each.rows.export)]

    stopped = _mask((node for each in of(*_BLOCKING) for node in each.stops), len(fleet.nodes))
    size = len(fleet.exports)
    blocked = _mask(exports_of(*_BLOCKING), size)
    dependent = _mask(exports_of("missing-dependency"), size)
    explained = [
        *exports_of("missing-flow"),
        *(e for f in of("empty-collector") for e in f.explains),
    ]
    accounted_for = blocked | _mask(explained, size)
    # The policy's finding is the graver, and names the collector too.
    required = {
        (each.export_type, node)
        for each in (of("missing-flow") if "missing-flow" in reported else ())
        for node in distinct(each.rows.receiver)
    }
    for finding in findings:
        rows = finding.rows
        match finding.check:
            case "uncollected-export":
                follows = accounted_for[rows.export]
            case "missing-flow" | "stale-receiver" | "ghost-copy":
                follows = stopped[rows.receiver]
            case "stale-export":
                follows = stopped[fleet.exporter[rows.export]]
            case "self-realized":
                follows = dependent[rows.export]
            case "empty-collector":
                nodes = rows.receiver.tolist()
                follows = np.array([(finding.type, node) in required for node in nodes], np.bool_)
            case _:
                follows = np.zeros(0, np.bool_)
        yield replace(finding, rows=rows[~follows]) if follows.any() else finding


def unexplained(gaps: Iterable[Unchecked], findings: Iterable[Finding]) -> list[Unchecked]:
    """An export that stops its receiver compiling is not waiting for that receiver's next run."""
    blocked = {e for each in findings if each.stops for e in distinct(each.rows.export)}
    return [gap for gap in gaps if not (gap.exports and blocked.issuperset(gap.exports))]


def _mask(codes: Iterable[int], size: int) -> Mask:
    mask = np.zeros(size + 1, np.bool_)
    mask[list(codes)] = True
    return mask
