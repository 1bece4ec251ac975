"""From a source to a fleet that is fit to be audited."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache

from pdbaudit.audit.certainty import with_edges_read
from pdbaudit.audit.checking import checks_to_run
from pdbaudit.audit.known_secrets import learn_secrets
from pdbaudit.checks.contract import Data
from pdbaudit.checks.policy import Policy
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fleet.catalogs import Catalogs, fact_roots
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.hiera_keys import hierarchy_facts
from pdbaudit.fleet.needs import Needs, Source
from pdbaudit.fleet.pql_rows import is_read_for_queries
from pdbaudit.fleet.selection import Selection
from pdbaudit.manifests import Collector, ExportDeclaration, Manifests
from pdbaudit.manifests.callers import Callers
from pdbaudit.manifests.origins import origins
from pdbaudit.puppet.names import code_name
from pdbaudit.puppet.resources import may_wrap


def needs_for(
    policy: Policy, selection: Selection, checks: Collection[str], facts: Collection[str] = ()
) -> Needs:
    reads = Data.NONE
    for check in checks_to_run(checks).values():
        reads |= check.reads
    return Needs(
        selection=selection,
        facts=frozenset().union(*map(fact_roots, (*policy.facts, *facts))),
        code_names=frozenset(map(code_name, (*policy.local, *policy.classes))),
        related_resources=Data.NAMESAKES in reads,
        file_texts=Data.FILE_TEXTS in reads,
        programs=policy.program,
    )


def read_catalogs(source: Source, needs: Needs) -> Catalogs:
    catalogs = source.read(needs)
    if not any(node.audited for node in catalogs.nodes):
        raise CannotAuditError(
            f"{catalogs.origin} holds no catalogs of active nodes. Puppet stores them only with "
            "storeconfigs = true and storeconfigs_backend = puppetdb."
        )
    learn_secrets(catalogs)
    return catalogs


def load_fleet(source: Source, needs: Needs, manifests: Manifests | None = None) -> Fleet:
    """With manifests, every flow names its collector where that can be decided."""
    if manifests:
        needs = _with_collectors(needs, manifests)
    fleet = build_fleet(read_catalogs(source, needs), manifests)
    return with_edges_read(fleet, fleet.disputed)


def code_needed(manifests: Manifests, collector: Collector) -> set[str]:
    """The classes and defines whose instances it takes to resolve this collector."""
    container = collector.container
    named = {container.name} if container.kind in ("class", "define") else set()
    return named | manifests.classes_used(collector)


def _with_collectors(needs: Needs, manifests: Manifests) -> Needs:
    # With a name that is no class, a server lists its types too. The proof of a fix needs them.
    always = {"node"}
    by_type: dict[str, set[str]] = defaultdict(set)
    for collector in manifests.collectors:
        if collector.exported:
            always |= code_needed(manifests, collector)
            # An instance may have members of its own, and so need no exports.
            if collector.container.kind == "define" and may_wrap(collector.type):
                by_type[collector.type].add(collector.type.lower())
        else:
            by_type[collector.type] |= code_needed(manifests, collector)
    for type_, names in _code_for_advice(manifests):
        by_type[type_] |= names
    # A reader has no type, and is judged whichever types are selected.
    always |= by_type.pop("", set())
    always.update(filter(None, map(manifests.code_name_of, manifests.warnings)))
    facts = manifests.facts_used()
    for type_ in {collector.type for collector in manifests.collectors if collector.exported}:
        for reference in manifests.references.to(type_):
            by_type[type_] |= code_needed(manifests, reference.code)
            facts |= reference.code.inputs.facts
    for environment in (None, *manifests.environments):
        facts |= hierarchy_facts(manifests.autoloader(environment))
    facts |= manifests.facts_used(manifests.readers) | manifests.queried_names
    always.update(filter(is_read_for_queries, manifests.queried_names))
    for reader in manifests.readers:
        always |= code_needed(manifests, reader)
    return replace(
        needs,
        facts=None if needs.facts is None else needs.facts | facts,
        code_names=needs.code_names | always,
        code_by_type={type_: frozenset(names) for type_, names in by_type.items()},
        node_blocks=True,
    )


def _code_for_advice(manifests: Manifests) -> Iterator[tuple[str, set[str]]]:
    """By exported type, the code that leads from its exports and takers to the site's own."""
    callers = cache(lambda environment: Callers(manifests.autoloader(environment)))
    leading_to = cache(lambda environment, *code: callers(environment).leading_to(*code))
    collectors = [collector for collector in manifests.collectors if collector.exported]
    places: list[ExportDeclaration | Collector] = [
        *manifests.exports,
        *collectors,
        *manifests.readers,
    ]
    exports_in = Counter((export.environment, export.container) for export in manifests.exports)
    for place in places:
        container, environment = place.container, place.environment
        if place.type is None or container.kind not in ("class", "define"):
            continue
        autoloader = manifests.autoloader(environment)
        installed = manifests.is_installed(place.path, environment)
        if installed or autoloader.hiera:
            yield place.type, leading_to(environment, container.name, installed)
        elif container.kind == "define" and exports_in[environment, container] > 1:
            yield place.type, {container.name}
        if isinstance(place, ExportDeclaration) and autoloader.hiera:
            expressions = [place.title, *(each.expression for each in place.attributes or ())]
            for origin in origins(expressions, autoloader):
                if origin.body:
                    yield place.type, {origin.body.container.name}
