"""Collectors and exports, each at its place in the manifests."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pdbaudit.common.errors import UsageError
from pdbaudit.manifests.autoloader import Deployment
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.inputs import Inputs
from pdbaudit.manifests.layout import Module
from pdbaudit.manifests.lexer import ManifestError, tokenize
from pdbaudit.manifests.parser import Parser
from pdbaudit.manifests.syntax import (
    Body,
    Call,
    CollectorSyntax,
    Constant,
    Container,
    ExportSyntax,
    Expression,
    Quoted,
    Variable,
    constant_text,
)
from pdbaudit.puppet.matching import UNKNOWN_FIELD, AllOf, AnyOf, Comparison, Query
from pdbaudit.puppet.resources import RELATIONSHIPS
from pdbaudit.puppet.values import UNKNOWN, Reference, Unknown, Value, is_array

_OWN_NAMES = frozenset({"$name", "$title", "$module_name"})


@dataclass(frozen=True, eq=False)
class Collector(CollectorSyntax):
    """A collector in one file or, with no module, on the command line. Hashed by identity."""

    path: str
    module: Module | None = field(repr=False)
    deployment: Deployment = field(repr=False)

    @property
    def at(self) -> str:
        return f"{self.path}:{self.line}"

    @cached_property
    def real_path(self) -> Path:
        """Links may give one file several paths."""
        assert self.module
        return (self.module.root / self.path).resolve()

    @property
    def via(self) -> str:
        return "collector" if self.type else "query"

    @cached_property
    def short_path(self) -> str:
        """From its module or environment down, whichever folder --manifests names."""
        if self.module is None:
            return self.path
        inside = self.path.removeprefix(self.module.folder)
        return f"{self.module.name}/{inside}" if self.module.name else inside

    @property
    def container(self) -> Container:
        return self.body.container

    @property
    def environment(self) -> str | None:
        return self.module.environment if self.module else None

    @cached_property
    def query(self) -> Query:
        """The query on no node in particular: what depends on the node is Unknown."""
        return filled(self.query_expression, self.evaluation(Scope(environment=self.environment)))

    @cached_property
    def inputs(self) -> Inputs:
        """What resolving it may read, in any environment that may hold it."""
        overrides = [override.expression for override in self.overrides]
        own = self.environment
        environments = [own] if own else [None, *self.deployment.environments]
        start = [self.query_expression, *self.conditions, *overrides]
        return Inputs(start, map(self.deployment.autoloader, environments))

    @cached_property
    def names_in_relationships(self) -> set[str]:
        """The words of its overrides of relationships, among which are the types and classes."""
        texts = [each.text for each in self.overrides if each.name in RELATIONSHIPS]
        return set(re.findall(r"\w+(?:::\w+)*", " ".join(texts).lower())) - {"class"}

    def evaluation(self, scope: Scope) -> Evaluation:
        autoloader = self.deployment.autoloader(scope.environment or self.environment)
        return Evaluation(scope, autoloader, self.body, self.module.name if self.module else "")


@dataclass(frozen=True, eq=False)
class ExportDeclaration(ExportSyntax):
    """An export in one file. Hashed by identity."""

    path: str
    module: Module = field(repr=False)

    @property
    def environment(self) -> str | None:
        return self.module.environment

    @property
    def real_path(self) -> Path:
        return (self.module.root / self.path).resolve()

    @property
    def tag_text(self) -> str | None:
        return self.tag.text if self.tag else None


def automatic_tags(exports: Iterable[ExportDeclaration]) -> dict[str, set[str]]:
    """By type, the tags that Puppet gives to some of these exports, and that none is given."""
    automatic: dict[str, set[str]] = defaultdict(set)
    written: dict[str, set[str]] = defaultdict(set)
    for export in exports:
        if export.type is None:
            continue
        names = [export.type.lower()]
        if export.container.kind in ("class", "define"):
            names.append(export.container.name)
        for name in names:
            automatic[export.type].update([name, *name.split("::")])
        written[export.type].update(re.findall(r"[\w:.$-]+", (export.tag_text or "").lower()))
    for type_, words in written.items():
        # Any of these variables may hold the name of the class or its module.
        automatic[type_] = set() if words & _OWN_NAMES else automatic[type_] - words
    return automatic


def filled(query: Expression | None, evaluation: Evaluation) -> Query:
    if not isinstance(query, Call):
        return AllOf()
    if query.name in ("and", "or"):
        parts = tuple(filled(part, evaluation) for part in query.arguments)
        return AllOf(parts) if query.name == "and" else AnyOf(parts)
    left, right = query.arguments
    name = evaluation.value(left)
    return Comparison(
        name if isinstance(name, str) else UNKNOWN_FIELD,
        query.name,
        _hashable(evaluation.value(right)),
        isinstance(right, Constant) and right.single_quoted and "$" in right.value,
    )


def _hashable(value: Value) -> Value:
    if is_array(value):
        return tuple(map(_hashable, value))
    plain = value is None or isinstance(value, str | int | float | Reference | Unknown)
    return value if plain else UNKNOWN


def parse_collector(
    text: str,
    replacing: Collector | None = None,
    *,
    body: Body | None = None,
    deployment: Deployment | None = None,
) -> Collector:
    """A collector typed on the command line.

    With `replacing` it takes that one's place, with its variables, conditions and arrows.
    Otherwise it stands at the end of `body`.
    """
    body, offset = (replacing.body, replacing.offset) if replacing else (body, sys.maxsize)
    problem = "it is not one collector"
    try:
        parser = Parser(tokenize(text), body, offset)
        if "=" in parser.kinds:
            column = parser.tokens.starts[parser.kinds.index("=")]
            raise ManifestError("a query compares with '==', not '='", column)
        parser.statement()
        found = parser.parsed.collectors
        if len(found) == 1 and parser.take("end"):
            problem = _refusal(found[0])
    except ManifestError as error:
        problem = f"{error.reason} (column {error.offset + 1})"
    except RecursionError:
        problem = "it is nested too deep"
    if problem:
        raise UsageError(
            f"Cannot read the collector {text[:200]!r}: {problem}. "
            "Write it as in a manifest: \"File <<| tag == 'web' |>>\"."
        )
    if replacing is None:
        return Collector("<command line>", None, deployment or Deployment([]), **vars(found[0]))
    chain = found[0].chain or replacing.chain
    typed = replace(found[0], line=replacing.line, conditions=replacing.conditions, chain=chain)
    return replace(replacing, **vars(typed))


def _refusal(collector: CollectorSyntax) -> str:
    """Why Puppet would refuse a collector that parses, or nothing."""
    if collector.type == "Class":
        return "classes cannot be collected"
    pending = [collector.query_expression]
    while pending:
        query = pending.pop()
        if isinstance(query, Call) and query.name in ("and", "or"):
            pending += query.arguments
        elif isinstance(query, Call):
            left, right = query.arguments
            if constant_text(left) is None and not isinstance(left, Variable | Quoted):
                return "the left side of a comparison must name an attribute"
            if isinstance(right, Call) and right.name in ("[,]", "{,}"):
                return "a query cannot hold an array or a hash"
    return ""
