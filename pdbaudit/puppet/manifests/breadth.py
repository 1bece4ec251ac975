"""Whether a collector asks for more than its author is likely to have meant."""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from pdbaudit.puppet.manifests.model import Collector
from pdbaudit.puppet.manifests.reader import Manifests
from pdbaudit.puppet.matching import AllOf, Comparison, Perhaps, Query, comparisons

EMPTY, TARGET_ONLY, AUTOMATIC_TAG, NARROW = "empty", "target-only", "automatic-tag", ""


class Tagged(Protocol):
    @property
    def tags(self) -> Collection[str]: ...

    @property
    def explicit_tags(self) -> Collection[str]: ...


def breadth(collector: Collector, manifests: Manifests, exports: Sequence[Tagged] = ()) -> str:
    """Why the collector is broad, or "". `exports` are the fleet's, of the collector's type."""
    query = collector.query
    asked = list(comparisons(query))
    if not asked:
        return EMPTY
    wanted = {_tag_of(each) for each in asked} - {""}
    if exports:
        automatic = _automatic_in_data(wanted, exports)
    else:
        automatic = _automatic_in_code(wanted, collector, manifests)
    if not _is_broad(query, automatic):
        return NARROW
    return TARGET_ONLY if _is_broad(query, set()) else AUTOMATIC_TAG


def _tag_of(comparison: Comparison) -> str:
    value = comparison.value
    asks = (comparison.field, comparison.operator) == ("tag", "==") and isinstance(value, str)
    return value.lower() if asks else ""


def _is_broad(query: Query, automatic: set[str]) -> bool:
    """Whether some way to satisfy the query needs only a target or these tags."""
    if isinstance(query, Comparison):
        return (query.field, query.operator) == ("target", "==") or _tag_of(query) in automatic
    if isinstance(query, Perhaps):
        return _is_broad(query.query, automatic)
    combined = all if isinstance(query, AllOf) else any
    return combined(_is_broad(part, automatic) for part in query.parts)


def _automatic_in_data(wanted: set[str], exports: Sequence[Tagged]) -> set[str]:
    def only_automatic(tag: str) -> bool:
        bearers = [export for export in exports if tag in export.tags]
        return bool(bearers) and not any(tag in export.explicit_tags for export in bearers)

    return set(filter(only_automatic, wanted))


def _automatic_in_code(wanted: set[str], collector: Collector, manifests: Manifests) -> set[str]:
    found: set[str] = set()
    written: set[str] = set()
    for export in manifests.exports:
        if export.type == collector.type:
            if export.container.kind in ("class", "define"):
                found |= wanted & {export.container.name, *export.container.name.split("::")}
            found |= wanted & {export.type.lower(), *export.type.lower().split("::")}
            written.update(_written_in(export.tag_text or "", wanted))
    return found - written


def _written_in(tag_text: str, wanted: Iterable[str]) -> list[str]:
    words = "".join(c if c.isalnum() or c in "_:.-$" else " " for c in tag_text.lower()).split()
    # Any of these may be the name of the class or its module.
    is_own_name = not {"$name", "$title", "$module_name"}.isdisjoint(words)
    return [tag for tag in wanted if is_own_name or tag in words]
