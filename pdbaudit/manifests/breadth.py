"""Whether a collector asks for more than its author is likely to have meant."""

from collections.abc import Callable

from pdbaudit.manifests.model import Collector
from pdbaudit.manifests.reader import Manifests
from pdbaudit.puppet.matching import AllOf, Comparison, Perhaps, Query, comparisons

EMPTY, TARGET_ONLY, AUTOMATIC_TAG, NARROW = "empty", "target-only", "automatic-tag", ""


def breadth(
    collector: Collector, manifests: Manifests, is_automatic: Callable[[str], bool] | None = None
) -> str:
    """Why the collector is broad, or "".

    `is_automatic` says whether the fleet's exports of its type bear a tag only automatically.
    Without it the manifests are judged.
    """
    query = collector.query
    wanted = set(map(_tag_of, comparisons(query)))
    if not wanted:
        return EMPTY
    if is_automatic is None:
        automatic = wanted & manifests.automatic_tags.get(collector.type, set())
    else:
        automatic = set(filter(is_automatic, wanted - {""}))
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
