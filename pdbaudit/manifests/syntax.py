"""What the parser keeps of a manifest: enough to evaluate its collectors and to outline it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pdbaudit.manifests.lexer import Tokens
from pdbaudit.puppet.values import UNKNOWN, Value

QUERY_FUNCTION = "puppetdb_query"
# Uses of a reference, besides the relationship parameters.
REALIZE, OVERRIDE = "realize()", "an override"
ARROW_FROM, ARROW_TO = "an arrow from it", "an arrow to it"
_MAX_SHOWN_TOKENS = 200


@dataclass(frozen=True, slots=True)
class Container:
    """The class, define or node block around something, or the top of a manifest."""

    kind: Literal["class", "define", "node", "top"]
    name: str = ""
    node_titles: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "top scope" if self.kind == "top" else f"{self.kind} {self.name}"


@dataclass(slots=True, eq=False)
class Span:
    """Source text, put together only if someone asks for it."""

    tokens: Tokens
    first: int
    stop: int

    def __str__(self) -> str:
        stop = min(self.stop, self.first + _MAX_SHOWN_TOKENS)
        return self.tokens.folded(self.first, stop) + (" ..." if stop < self.stop else "")

    @property
    def start(self) -> int:
        return self.tokens.starts[self.first]

    @property
    def end(self) -> int:
        return self.tokens.ends[self.stop - 1]

    @property
    def exact(self) -> str:
        """With its line breaks and comments."""
        return self.tokens.source[self.start : self.end]


class Expression:
    __slots__ = ()


@dataclass(slots=True, eq=False)
class Constant(Expression):
    value: Value
    single_quoted: bool = False


OPAQUE = Constant(UNKNOWN)
DEFAULT = Constant(UNKNOWN)
UNDEF = Constant(None)


@dataclass(slots=True, eq=False)
class Variable(Expression):
    name: str
    body: "Body"
    offset: int


@dataclass(slots=True, eq=False)
class Fact(Expression):
    """A top-level fact, asked for by name."""

    name: str


@dataclass(slots=True, eq=False)
class Quoted(Expression):
    """The inside of a double-quoted string. Few are ever evaluated, so `parts` waits until then."""

    raw: str
    body: "Body"
    offset: int
    parts: list[Expression] | None = None


@dataclass(slots=True, eq=False)
class Call(Expression):
    """A function or an operator; `[]` is indexing, `[,]` an array and `{,}` a hash."""

    name: str
    arguments: list[Expression]


@dataclass(slots=True, eq=False)
class Switch(Expression):
    """A `case` or a selector; with no subject, an `if` and its `elsif`s."""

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
    switch: Switch
    index: int


@dataclass(slots=True, eq=False)
class Loop(Condition):
    """A lambda, with the function that calls it and that function's first argument."""

    function: str
    over: Expression
    body: "Body"


@dataclass(slots=True, eq=False)
class NoExit(Condition):
    """None of the body's first `count` calls of `return` or `next` was reached."""

    body: "Body"
    count: int


@dataclass(slots=True, eq=False)
class Parameter:
    type: Span
    default: Expression | None


@dataclass(slots=True, eq=False)
class Assignment:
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
    exits: list[tuple[Condition, ...]] = field(default_factory=list)
    breaks: bool = False
    # These two are noted on a container's own body, for its lambdas too.
    declarations: list["Declaration"] = field(default_factory=list)
    makes_values: bool = False  # it calls a function, or reads a qualified variable


@dataclass(frozen=True, slots=True)
class Link:
    """One arrow next to a collector. `side` is the side of it on which the collector stands."""

    arrow: str
    side: Literal["left", "right"]
    neighbour: str

    @property
    def writes(self) -> str | None:
        """The parameter that the arrow sets on what the collector matches, if it sets one."""
        if (self.side == "left") != self.arrow.endswith(">"):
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
    line: int

    @property
    def names(self) -> set[str]:
        """A splat is `*`."""
        return {attribute.name for attribute in self.attributes}


@dataclass(slots=True)
class RowUse:
    """What lambdas are seen to do with the rows that a reader gets."""

    columns: set[str] = field(default_factory=set)
    parameters: set[str] = field(default_factory=set)  # those that they count on
    drops_repeats: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class CollectorSyntax(Expression):
    """`Type <<| query |>>` or, if not `exported`, `Type <| query |>`.

    A reader, which is a call of `puppetdb_query`, has no type, and its argument for a query.
    """

    type: str
    exported: bool
    line: int
    text: str
    query_text: str
    query_expression: Expression | None = field(repr=False)
    overrides: tuple[Attribute, ...] = field(repr=False)
    body: Body = field(repr=False)
    conditions: tuple[Condition, ...] = field(repr=False)
    offset: int
    span: Span = field(repr=False)  # of `text`
    chain: list[Link] = field(default_factory=list)
    # The statements around it, innermost first: with its overrides, and then with its arrows.
    statements: list[Span] = field(default_factory=list, repr=False)
    row_use: RowUse = field(default_factory=RowUse)


@dataclass(slots=True, eq=False)
class ReferenceSyntax:
    """`Type[titles]`, or a relationship's string that spells one."""

    type: str
    titles: Expression
    span: Span
    body: Body
    conditions: tuple[Condition, ...]
    use: str = ""  # such as "require", if the compile surely fails without the resource


@dataclass(frozen=True, eq=False, kw_only=True)
class ExportSyntax:
    """`@@type { ... }`. A computed `type` is None."""

    type: str | None
    first_line: int
    last_line: int
    container: Container
    title: Expression | None = field(repr=False)  # None where `attributes` is
    tag: Attribute | None = field(repr=False)
    # None if a function declares it, or if several titles each have their own.
    attributes: tuple[Attribute, ...] | None = field(repr=False)
    defaults: list[ResourceDefault] = field(repr=False)  # all those of its manifest
    defaults_before: int
    span: Span = field(repr=False)
    colon: Span | None = field(repr=False)  # after the title; None where `attributes` is

    def late_default(self, name: str) -> ResourceDefault | None:
        """A default for one of its attributes that comes after it, and so too late for it."""
        for each in self.defaults[self.defaults_before :]:
            is_for_it = (each.type, each.container) == (self.type, self.container)
            if is_for_it and not each.is_override and name in each.names:
                return each
        return None


@dataclass(slots=True, eq=False)
class ParsedManifest:
    """One manifest. It holds no path, so that equal files in many environments share it."""

    top: Body = field(default_factory=lambda: Body(Container("top")))
    definitions: dict[str, Body] = field(default_factory=dict)
    nodes: list[Body] = field(default_factory=list)
    collectors: list[CollectorSyntax] = field(default_factory=list)
    exports: list[ExportSyntax] = field(default_factory=list)
    readers: list[CollectorSyntax] = field(default_factory=list)
    references: dict[Expression, ReferenceSyntax] = field(default_factory=dict)
    defaults: list[ResourceDefault] = field(default_factory=list)


def is_facts(expression: Expression) -> bool:
    return isinstance(expression, Variable) and expression.name in ("facts", "::facts")


def constant_text(expression: Expression) -> str | None:
    """The string that the expression is, if that takes no evaluation."""
    if isinstance(expression, Quoted) and "$" not in expression.raw and "\\" not in expression.raw:
        return expression.raw
    if isinstance(expression, Constant) and isinstance(expression.value, str):
        return expression.value
    return None


def flattened(expressions: Iterable[Expression]) -> Iterator[Expression]:
    """The expressions, with each array's items in its place."""
    for expression in expressions:
        if isinstance(expression, Call) and expression.name == "[,]":
            yield from flattened(expression.arguments)
        else:
            yield expression
