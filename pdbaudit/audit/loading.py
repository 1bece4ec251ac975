"""Loads a fleet from a source.

A PuppetDB server is asked only for what a command needs, so most of this file works out which facts
and classes the checks and the manifests call for.
"""

import inspect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache

from pdbaudit.audit.rechecks import with_edges_read
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import Data
from pdbaudit.checks.policy import Policy
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.masking import masker
from pdbaudit.common.secrets import Secret, secrets_in, secrets_in_text
from pdbaudit.fleet.call_chains import hierarchy_facts
from pdbaudit.fleet.catalogs import Catalogs, fact_roots
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.pql_rows import is_read_for_queries
from pdbaudit.fleet.selection import Needs, Selection, Source
from pdbaudit.manifests import Collector, ExportDeclaration, Manifests
from pdbaudit.manifests.inputs import find_origins
from pdbaudit.manifests.outline import Callers
from pdbaudit.puppet.resources import FRAGMENTS, Resource, code_name, may_wrap


def needs_for(
    policy: Policy, selection: Selection, checks: Collection[str], facts: Collection[str] = ()
) -> Needs:
    """Return what must be read to run these checks under this policy, plus the given facts."""
    reads = Data.NONE
    for name in checks:
        reads |= BY_NAME[name].reads
    top_level_facts: set[str] = set()
    for fact in (*policy.facts, *facts):
        top_level_facts.update(fact_roots(fact))
    code_names = [*policy.local, *policy.classes]
    for rule in (*policy.restrict, *policy.require, *policy.boundary, *policy.allow):
        # Such a rule selects the rows of queries by the classes of their nodes.
        if "node" in rule.type or "class" in rule.type:
            code_names += [*rule.exported_by, *(rule.title if "class" in rule.type else ())]
    return Needs(
        selection=selection,
        facts=frozenset(top_level_facts),
        code_names=frozenset(code_name(name) for name in code_names),
        related_resources=Data.RELATED_RESOURCES in reads,
        file_texts=Data.FILE_TEXTS in reads,
        network_facts=Data.NETWORK_FACTS in reads,
        programs=policy.program,
    )


def load_fleet(source: Source, needs: Needs, manifests: Manifests | None = None) -> Fleet:
    """Read the source, and trace each copy to its export and, with manifests, to its collector."""
    if manifests:
        needs = _with_needs_of_manifests(needs, manifests)
    fleet = build_fleet(read_catalogs(source, needs), manifests)
    # Where the manifests contradict an inferred collecting class, the server is asked for it.
    return with_edges_read(fleet, fleet.disputed)


def read_catalogs(source: Source, needs: Needs) -> Catalogs:
    """Read the source, and learn its secrets. A source with no active node is an error."""
    catalogs = source.read(needs)
    if not any(node.audited for node in catalogs.nodes):
        raise CannotAuditError(
            f"{catalogs.origin} holds no catalogs of active nodes. Puppet stores them only with "
            "storeconfigs = true and storeconfigs_backend = puppetdb."
        )
    learn_secrets(catalogs)
    return catalogs


def learn_secrets(catalogs: Catalogs, exports: Iterable[Resource] = ()) -> None:
    """Find the secrets in titles and parameters, so that all later output masks them.

    The catalogs of a Fleet no longer hold its exports, so those are passed separately.
    """
    secrets: list[Secret] = []
    public_texts = set(catalogs.code_names)
    for resource in (*exports, *catalogs.exports, *catalogs.resources):
        secrets += secrets_in_text(resource.title)
        secrets += secrets_in(resource.parameters, "")
        public_texts.add(f"{resource.type} {resource.file}")
    for node in catalogs.nodes:
        public_texts.add(f"{node.name} {node.environment}")
    # The checks' manuals hold the words of pdbaudit's own messages, which must stay readable.
    for name, check in BY_NAME.items():
        public_texts.add(f"{name} {inspect.getdoc(inspect.getmodule(check.find))}")
    masker().spare(public_texts)
    masker().learn(secrets)


def code_needed(manifests: Manifests, collector: Collector) -> set[str]:
    """Return the classes and defines whose parameters are needed to resolve a collector's query."""
    container = collector.container
    own = {container.name} if container.kind in ("class", "define") else set()
    return own | manifests.classes_used(collector)


def _with_needs_of_manifests(needs: Needs, manifests: Manifests) -> Needs:
    """Add the facts, classes and defines that the manifests' collectors and queries depend on."""
    # A server lists the types in use only if it is asked for a name that is no class, such as this
    # one. The proof of a fix needs that list, to see whether the manifests lack a define.
    always = {"node"}
    # These are read only if some node exports the type.
    by_type: dict[str, set[str]] = defaultdict(set)
    facts = manifests.facts_used()

    for collector in manifests.collectors:
        if not collector.exported:
            by_type[collector.type] |= code_needed(manifests, collector)
            continue
        always |= code_needed(manifests, collector)

    for type_ in {collector.type for collector in manifests.collectors if collector.exported}:
        # A local resource of a collected type may fill a pool, or may have lost its `@@`. Read the
        # instances of a define. For a native type, read the classes that declare one with a tag.
        if may_wrap(type_):
            always.add(type_.lower())
        elif type_ not in FRAGMENTS:
            always.update(
                body.container.name for *_, body, _ in manifests.tagged_declarations(type_)
            )
        for reference in manifests.references.to(type_):
            by_type[type_] |= code_needed(manifests, reference.code)
            facts |= reference.code.inputs.facts

    for query_call in manifests.query_calls:
        always |= code_needed(manifests, query_call)
    for unseen in manifests.unseen_queries:
        always.update(use.code_name for use in unseen.uses if use.code_name)
    always.update(name for name in manifests.queried_names if is_read_for_queries(name))
    facts |= manifests.facts_used(manifests.query_calls) | manifests.queried_names

    for type_, names in _code_for_advice(manifests):
        by_type[type_] |= names
    always |= by_type.pop("", set())  # A query call has no type.
    for environment in (None, *manifests.environments):
        facts |= hierarchy_facts(manifests.autoloader(environment))

    # An unreadable manifest matters only if some node runs it.
    for warning in manifests.warnings:
        if name := manifests.code_name_of(warning):
            always.add(name)

    return replace(
        needs,
        facts=None if needs.facts is None else needs.facts | facts,
        code_names=needs.code_names | always,
        code_by_type={type_: frozenset(names) for type_, names in by_type.items()},
        node_blocks=True,
    )


def _code_for_advice(manifests: Manifests) -> Iterator[tuple[str, set[str]]]:
    """Yield resource types, each with classes and defines that the advice about it may name.

    Advice starts at the site's own code and Hiera data, so it follows the calls that lead from
    there to an export, a collector or a query.
    """
    callers_in = cache(lambda environment: Callers(manifests.autoloader(environment)))
    statements: list[ExportDeclaration | Collector] = list(manifests.exports)
    statements += [collector for collector in manifests.collectors if collector.exported]
    statements += manifests.query_calls
    exports_in = Counter((export.environment, export.container) for export in manifests.exports)
    for statement in statements:
        container, environment = statement.container, statement.environment
        if statement.type is None or container.kind not in ("class", "define"):
            continue
        autoloader = manifests.autoloader(environment)
        is_installed = manifests.is_installed(statement.path, environment)
        # A Puppetfile's module is not the site's to edit, so advice names its callers instead.
        if is_installed or autoloader.hiera:
            yield statement.type, callers_in(environment).leading_to(container.name, is_installed)
        elif container.kind == "define" and exports_in[environment, container] > 1:
            # If several exports of one define collide, the advice is to rename its instance.
            yield statement.type, {container.name}
        if isinstance(statement, ExportDeclaration) and autoloader.hiera:
            values = [attribute.expression for attribute in statement.attributes or ()]
            for origin in find_origins([statement.title, *values], autoloader):
                if origin.body:
                    yield statement.type, {origin.body.container.name}
