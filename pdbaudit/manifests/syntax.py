"""The syntax tree: the data classes in which the parser stores a manifest.

It is not a full tree. It keeps expressions, the conditions under which code runs, and the
assignments and declarations of each body: enough to evaluate a collector, and to tell what a class
declares.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pdbaudit.manifests.lexer import Tokens
from pdbaudit.puppet.values import UNKNOWN, Value

QUERY_FUNCTION = "puppetdb_query"
# The ways to use a resource reference, besides the relationship parameters.
REALIZE, OVERRIDE = "realize()", "an override"
ARROW_FROM, ARROW_TO = "an arrow from it", "an arrow to it"
_MAX_SHOWN_TOKENS = 200


@dataclass(frozen=True, slots=True)
class Container:
    """A class, a define, a node block or top scope: the code in which a statement stands."""

    kind: Literal["class", "define", "node", "top"]
    name: str = ""
    node_titles: tuple[str, ...] = ()

    @property
    def is_class_or_define(self) -> bool:
        return self.kind in ("class", "define")

    def __str__(self) -> str:
        return "top scope" if self.kind == "top" else f"{self.kind} {self.name}"


@dataclass(slots=True, eq=False)
class Span:
    """A run of tokens in a manifest. `str()` gives its text on one line, cut short if long."""

    tokens: Tokens
    first: int
    stop: int

    def __str__(self) -> str:
        stop = min(self.stop, self.first + _MAX_SHOWN_TOKENS)
        return self.tokens.folded(self.first, stop) + (" ..." if stop < self.stop else "")

    @property
    def line(self) -> int:
        return self.tokens.line(self.first)

    @property
    def start(self) -> int:
        return self.tokens.starts[self.first]

    @property
    def end(self) -> int:
        return self.tokens.ends[self.stop - 1]

    @property
    def exact(self) -> str:
        """Return the source text as written, with its line breaks and comments."""
        return self.tokens.source[self.start : self.end]


class Expression:
    """The base class of everything that has a value."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class Constant(Expression):
    """A literal: a string, bare word, number, boolean, regex or type name."""

    value: Value
    single_quoted: bool = False


OPAQUE = Constant(UNKNOWN)  # any expression that the parser does not keep
DEFAULT = Constant(UNKNOWN)  # the keyword `default`
UNDEF = Constant(None)


@dataclass(slots=True, eq=False)
class Variable(Expression):
    """`$name`, as read in `body` at `offset`. It sees only the assignments before that."""

    name: str
    body: "Body"
    offset: int


@dataclass(slots=True, eq=False)
class Fact(Expression):
    """A top-level fact that the code asks for by name, as in `$facts['os']`."""

    name: str


@dataclass(slots=True, eq=False)
class Quoted(Expression):
    """The inside of a double-quoted string. `string_parts` fills in `parts` on first use."""

    raw: str
    body: "Body"
    offset: int
    parts: list[Expression] | None = None


@dataclass(slots=True, eq=False)
class Call(Expression):
    """A call of a function or an operator. `[]` is indexing, `[,]` an array and `{,}` a hash."""

    name: str
    arguments: list[Expression]


@dataclass(slots=True, eq=False)
class Switch(Expression):
    """A `case`, a selector or, with no subject, an `if` with its `elsif`s.

    Branch number i is taken if one of `options[i]` matches, and has the value `results[i]`.
    """

    subject: Expression | None
    options: list[list[Expression]] = field(default_factory=list)
    results: list[Expression] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Condition:
    """Something that decides whether, or how often, a piece of code runs."""

    wording: tuple[str | Span, ...]

    @property
    def text(self) -> str:
        return "".join(map(str, self.wording))


@dataclass(slots=True, eq=False)
class Branch(Condition):
    """The condition that branch number `index` of a Switch is taken."""

    switch: Switch
    index: int


@dataclass(slots=True, eq=False)
class Loop(Condition):
    """The condition of standing in a lambda, which `function` calls for the items of `over`."""

    function: str
    over: Expression
    body: "Body"


@dataclass(slots=True, eq=False)
class NoExit(Condition):
    """The condition that none of the body's first `count` `return`s or `next`s was reached."""

    body: "Body"
    count: int


@dataclass(slots=True, eq=False)
class Parameter:
    """A parameter of a class, define or lambda. `type` is an empty span if it has none."""

    type: Span
    default: Expression | None


@dataclass(slots=True, eq=False)
class Assignment:
    """The value given to a variable, under these conditions. It is visible from `offset`."""

    value: Expression
    conditions: tuple[Condition, ...]
    offset: int


@dataclass(slots=True, eq=False)
class Body:
    """A scope of variables: a container's body, or a lambda inside `outer`."""

    container: Container
    outer: "Body | None" = None
    inherits: str | None = None
    parameters: dict[str, Parameter] = field(default_factory=dict)
    assignments: dict[str, list[Assignment]] = field(default_factory=dict)
    # For each `return`, `next` or `break`, the conditions under which it is reached.
    exits: list[tuple[Condition, ...]] = field(default_factory=list)
    breaks: bool = False  # the lambda may end its loop early
    # A lambda's own body leaves the next two unset: they go to the container's body around it.
    declarations: list["Declaration"] = field(default_factory=list)
    makes_values: bool = False  # it calls a function, or reads a qualified variable

    @property
    def outermost(self) -> "Body":
        """Return the body of the container itself, outside any lambda."""
        body = self
        while body.outer:
            body = body.outer
        return body


@dataclass(frozen=True, slots=True)
class Link:
    """One arrow next to a collector. `side` is the side of it on which the collector stands."""

    arrow: str
    side: Literal["left", "right"]
    neighbour: str

    @property
    def writes(self) -> str | None:
        """Return "before" or "notify" if the arrow sets it on what is collected, or None."""
        starts_at = "left" if self.arrow.endswith(">") else "right"
        if self.side != starts_at:
            return None
        return "notify" if "~" in self.arrow else "before"


@dataclass(frozen=True, slots=True)
class Attribute:
    """`name => expression`, or `name +> expression`, which `appends`."""

    name: str
    expression: Expression
    appends: bool
    span: Span

    @property
    def text(self) -> str:
        return str(self.span)


@dataclass(slots=True, eq=False)
class Declaration:
    """`type { titles: attributes }`. An `include` declares a Class, and a computed type is None."""

    type: str | None
    titles: Sequence[Expression] = ()
    attributes: Sequence[Attribute] = ()
    always: bool = False  # under no condition, and neither virtual nor exported
    line: int | None = None


@dataclass(frozen=True, slots=True)
class ResourceDefault:
    """`Type { attributes }` or, if it `is_override`, `Type[title] { attributes }`."""

    type: str
    attributes: tuple[Attribute, ...]
    is_override: bool
    container: Container
    span: Span

    @property
    def names(self) -> set[str]:
        """Return the names of the attributes that it sets. A splat is `*`."""
        return {attribute.name for attribute in self.attributes}


@dataclass(slots=True)
class RowUse:
    """What the manifest's lambdas do with the rows that a `puppetdb_query` call returns."""

    columns: set[str] = field(default_factory=set)
    parameters: set[str] = field(default_factory=set)  # those read without a test for undef
    drops_repeats: bool = False  # `.unique` follows the lambda


@dataclass(frozen=True, eq=False, kw_only=True)
class CollectorSyntax(Expression):
    """`Type <<| query |>>` or, if not `exported`, `Type <| query |>`.

    Two other things are evaluated for each node as a collector is, and so are stored in this class:
    a call of `puppetdb_query`, with an empty `type` and its argument as `query_expression`; and a
    reference such as `Host['db']`, with its titles there.
    """

    type: str
    exported: bool
    line: int
    text: str
    query_text: str = ""
    query_expression: Expression | None = field(repr=False)
    overrides: tuple[Attribute, ...] = field(default=(), repr=False)
    body: Body = field(repr=False)
    conditions: tuple[Condition, ...] = field(repr=False)
    span: Span = field(repr=False)  # of `text`
    chain: list[Link] = field(default_factory=list)
    # The statements around it, innermost first: with its overrides, and then with its arrows.
    statements: list[Span] = field(default_factory=list, repr=False)
    row_use: RowUse = field(default_factory=RowUse)


@dataclass(frozen=True, eq=False, kw_only=True)
class ExportSyntax:
    """`@@type { ... }`. A computed `type` is None."""

    type: str | None
    first_line: int
    last_line: int
    container: Container
    title: Expression | None = field(repr=False)  # None whenever `attributes` is None
    tag: Attribute | None = field(repr=False)
    # None if a function declares it, or if several titles each have their own.
    attributes: tuple[Attribute, ...] | None = field(repr=False)
    defaults: list[ResourceDefault] = field(repr=False)  # all those of its manifest
    span: Span = field(repr=False)
    colon: Span | None = field(repr=False)  # after the title; None whenever `title` is None

    def late_default(self, name: str) -> ResourceDefault | None:
        """Return a resource default for this attribute that stands after the export, too late."""
        for default in self.defaults:
            if default.is_override or default.span.start < self.span.end:
                continue
            is_for_export = (default.type, default.container) == (self.type, self.container)
            if is_for_export and name in default.names:
                return default
        return None


@dataclass(slots=True, eq=False)
class ParsedManifest:
    """All that is kept of one manifest. It has no path, so equal files share it."""

    top: Body = field(default_factory=lambda: Body(Container("top")))
    definitions: dict[str, Body] = field(default_factory=dict)
    nodes: list[Body] = field(default_factory=list)
    collectors: list[CollectorSyntax] = field(default_factory=list)
    exports: list[ExportSyntax] = field(default_factory=list)
    query_calls: list[CollectorSyntax] = field(default_factory=list)
    references: dict[Expression, CollectorSyntax] = field(default_factory=dict)
    # What a reference is used for, such as "require", if the compile fails without its resource.
    uses: dict[Expression, str] = field(default_factory=dict)
    defaults: list[ResourceDefault] = field(default_factory=list)


def is_facts(expression: Expression) -> bool:
    """Tell whether the expression is the variable `$facts`."""
    return isinstance(expression, Variable) and expression.name in ("facts", "::facts")


def constant_text(expression: Expression) -> str | None:
    """Return the string that the expression is, or None if that takes evaluation."""
    if isinstance(expression, Quoted) and "$" not in expression.raw and "\\" not in expression.raw:
        return expression.raw
    if isinstance(expression, Constant) and isinstance(expression.value, str):
        return expression.value
    return None


def flattened(expressions: Iterable[Expression]) -> Iterator[Expression]:
    """Yield the expressions, with each array literal replaced by its items."""
    for expression in expressions:
        if isinstance(expression, Call) and expression.name == "[,]":
            yield from flattened(expression.arguments)
        else:
            yield expression
