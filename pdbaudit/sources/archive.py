"""PuppetDB's own export archive."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.records import decode, moment
from pdbaudit.sources.tarball import Member, foreign
from pdbaudit.sources.whole_catalogs import CatalogsBuilder, WireCatalog, WireFacts

_NO_CATALOGS = (
    "holds no catalogs. PuppetDB writes such an archive, without an error, once any node is "
    "deactivated. Use `pdbaudit snapshot` against the server instead."
)
_NO_FACTS = (
    "the archive ends before its facts, as an export that failed midway does, so catalogs may "
    "be missing too. Use `pdbaudit snapshot` against the server instead"
)
_ANONYMIZED = (
    "is anonymized: the values that an audit compares are scrambled. Export it again without "
    "anonymization, or use `pdbaudit snapshot`."
)


class _Metadata(Struct):
    timestamp: str


def read_archive(path: Path, members: Iterable[Member], needs: Needs) -> Catalogs:
    builder = CatalogsBuilder(needs)
    clock = None
    for name, content in members:
        # macOS's tar adds a `._` file beside each real one.
        if name.suffix != ".json" or name.name.startswith("._"):
            continue
        if name.name == "export-metadata.json":
            clock = moment(decode(content, _Metadata, name).timestamp, "timestamp")
        elif name.parent.name == "catalogs":
            catalog = decode(content, WireCatalog, name)
            if not builder.catalogs and _is_anonymized(catalog):
                raise CannotAuditError(f"{path} {_ANONYMIZED}")
            builder.add_catalog(catalog)
        elif name.parent.name == "facts":
            builder.add_facts(decode(content, WireFacts, name))
    if clock is None:
        raise foreign(path)
    if not builder.catalogs:
        raise CannotAuditError(f"{path} {_NO_CATALOGS}")
    return builder.build(str(path), clock, doubt="" if builder.facts else _NO_FACTS)


def _is_anonymized(catalog: WireCatalog) -> bool:
    """The archive does not say, but every catalog has a Stage whose name and alias are "main"."""
    for each in catalog.resources:
        if (each.type, each.title) == ("Stage", "main"):
            return bool(each.parameters.get("name", "main") != "main")
    # The profile `full` scrambles types and parameter names too, all but `alias`.
    has_classes = any(each.type == "Class" for each in catalog.resources)
    aliased = any(each.parameters.get("alias") == [each.title] for each in catalog.resources)
    return aliased and not has_classes
