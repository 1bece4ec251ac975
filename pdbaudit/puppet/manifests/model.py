"""Collectors and exports, each at its place in the manifests."""

import sys
from dataclasses import dataclass, field
from functools import cached_property

from pdbaudit.common.errors import UsageError
from pdbaudit.puppet.manifests.autoloader import Deployment
from pdbaudit.puppet.manifests.evaluation import Evaluation, Scope
from pdbaudit.puppet.manifests.expressions import constant_text
from pdbaudit.puppet.manifests.layout import Module
from pdbaudit.puppet.manifests.lexer import ManifestError, tokenize
from pdbaudit.puppet.manifests.parser import Parser
from pdbaudit.puppet.manifests.syntax import (
    Attribute,
    Body,
    Call,
    CollectorSyntax,
    Condition,
    Constant,
    Container,
    Expression,
    Link,
    Quoted,
    Variable,
)
from pdbaudit.puppet.matching import AllOf, AnyOf, Comparison, Query
from pdbaudit.puppet.values import UNKNOWN, Reference, Unknown, Value, is_array


@dataclass(frozen=True, eq=False)
class Collector:
    """`Type <<| query |>>` or, if not `exported`, `Type <| query |>`. Hashed by identity."""

    type: str
    exported: bool
    path: str
    line: int
    environment: str | None
    text: str
    query_text: str
    overrides: tuple[Attribute, ...] = field(repr=False)
    chain: tuple[Link, ...] = field(repr=False)
    container: Container
    conditions: tuple[Condition, ...] = field(repr=False)
    syntax: CollectorSyntax = field(repr=False)
    module: Module | None = field(repr=False)
    deployment: Deployment = field(repr=False)

    @classmethod
    def placed(
        cls, syntax: CollectorSyntax, path: str, module: Module | None, deployment: Deployment
    ) -> "Collector":
        return cls(
            type=syntax.type,
            exported=syntax.exported,
            path=path,
            line=syntax.line,
            environment=module.environment if module else None,
            text=syntax.text,
            query_text=syntax.query_text,
            overrides=syntax.overrides,
            chain=tuple(syntax.chain),
            container=syntax.body.container,
            conditions=syntax.conditions,
            syntax=syntax,
            module=module,
            deployment=deployment,
        )

    @property
    def at(self) -> str:
        return f"{self.path}:{self.line}"

    @cached_property
    def query(self) -> Query:
        """The query on no node in particular: what depends on the node is Unknown."""
        return filled(self.syntax.query, self.evaluation(Scope(environment=self.environment)))

    def evaluation(self, scope: Scope) -> Evaluation:
        autoloader = self.deployment.autoloader(scope.environment or self.environment)
        return Evaluation(
            scope, autoloader, self.syntax.body, self.module.name if self.module else ""
        )


@dataclass(frozen=True, eq=False)
class ExportDeclaration:
    """`@@type { ... }`. `line` is the one that PuppetDB stores; a computed `type` is None."""

    type: str | None
    path: str
    line: int
    first_line: int
    last_line: int
    environment: str | None
    container: Container
    conditions: tuple[Condition, ...] = field(repr=False)
    tag: Attribute | None = field(repr=False)
    attributes: tuple[Attribute, ...] | None = field(repr=False)
    module: Module = field(repr=False)

    @property
    def tag_text(self) -> str | None:
        return self.tag.text if self.tag else None

    @property
    def at(self) -> str:
        return f"{self.path}:{self.line}"


def filled(query: Expression | None, evaluation: Evaluation) -> Query:
    if not isinstance(query, Call):
        return AllOf()
    if query.name in ("and", "or"):
        parts = tuple(filled(part, evaluation) for part in query.arguments)
        return AllOf(parts) if query.name == "and" else AnyOf(parts)
    left, right = query.arguments
    name = evaluation.value(left)
    return Comparison(
        name if isinstance(name, str) else str(UNKNOWN),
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
    problem = "it is not one collector"
    try:
        place = (replacing.syntax.body, replacing.syntax.offset) if replacing else None
        parser = Parser(tokenize(text), *(place or ((body, sys.maxsize) if body else ())))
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
        return Collector.placed(found[0], "<command line>", None, deployment or Deployment([]))
    found[0].line, found[0].conditions = replacing.line, replacing.conditions
    found[0].chain = found[0].chain or list(replacing.chain)
    return Collector.placed(found[0], replacing.path, replacing.module, replacing.deployment)


def _refusal(collect: CollectorSyntax) -> str:
    """Why Puppet would refuse a collector that parses, or nothing."""
    if collect.type == "Class":
        return "classes cannot be collected"
    pending = [collect.query]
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
