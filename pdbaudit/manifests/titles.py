"""Tells which facts an export's title is made of, and which of them a node lacked.

An undefined fact interpolates as nothing, so `"ssh-${facts['ip6']}"` becomes "ssh-". The title's
expression is split into parts, and each part is traced through variables to a fact.
"""

from collections.abc import Callable, Iterator

from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.parser import string_parts
from pdbaudit.manifests.syntax import (
    Body,
    Call,
    Constant,
    Container,
    Expression,
    Fact,
    Quoted,
    Variable,
)
from pdbaudit.puppet.values import Unknown, Value, interpolated

_MAX_VARIABLE_DEPTH = 4  # how many variables are followed from one to the next
_FROM_CERTNAME = ("trusted.certname", "trusted.hostname", "trusted.domain")
_NOT_FACTS = ("title", "name", "module_name", "environment", "facts", "server_facts")


class TitleTemplate:
    """The title of an export as it is written. `facts` are the top-level facts in it."""

    def __init__(self, title: Expression, autoloader: Autoloader) -> None:
        self._autoloader = autoloader
        self._parts = [(part, self._fact_path(part)) for part in _parts(title, _MAX_VARIABLE_DEPTH)]
        self._paths = [path for _, path in self._parts if path]
        self.facts = {path.partition(".")[0] for path in self._paths}

    def missing_facts(self, title: str, certname: str, fact: Callable[[str], Value]) -> list[str]:
        """Return the facts that a node lacks, if its stored `title` is empty where they stand.

        `fact` returns the node's value for a dotted path, or None.
        """
        if all(fact(path) is not None for path in self._paths):
            return []
        evaluation = Evaluation(Scope(certname), self._autoloader, Body(Container("top")), "")
        values, missing = [], {}
        for position, (part, path) in enumerate(self._parts):
            value = fact(path) if path else evaluation.value(part)
            if path and value is None:
                missing[position] = path
            values.append(value)
        for position in missing:
            # Next to an unknown value, the title cannot show that the fact's place is empty.
            neighbours = values[max(position - 1, 0) : position + 2]
            if any(isinstance(value, Unknown) for value in neighbours):
                return []
        expected = interpolated(values)
        fits = expected.could_be(title) if isinstance(expected, Unknown) else expected == title
        return list(dict.fromkeys(missing.values())) if fits else []

    def _fact_path(self, part: Expression, depth: int = _MAX_VARIABLE_DEPTH) -> str:
        """Return the fact that a part reads, such as `networking.ip6`, or "" if it is none."""
        if isinstance(part, Fact):
            return part.name
        if isinstance(part, Variable):
            return self._variable_path(part, depth)
        if not isinstance(part, Call) or part.name not in ("[]", "dig", "get"):
            return ""
        # A third argument of `get` is a default.
        if not part.arguments or (part.name != "dig" and len(part.arguments) != 2):
            return ""
        steps = [self._fact_path(part.arguments[0], depth)]
        for key in part.arguments[1:]:
            if not (isinstance(key, Constant) and isinstance(key.value, str | int)):
                return ""
            steps.append(str(key.value))
        path = ".".join(step for step in steps if step)
        return path if steps[0] and path not in _FROM_CERTNAME else ""

    def _variable_path(self, variable: Variable, depth: int) -> str:
        """Return the fact that a variable is or is set to, or "" if it is none."""
        name, site = variable.name.removeprefix("::"), self._autoloader.main_manifests
        if body := _body_that_sets(variable):
            # Hiera may set a parameter otherwise, but then the stored title has no gap.
            is_default = name in body.parameters
            value = body.parameters[name].default if is_default else _only_assignment(variable)
            return self._fact_path(value, depth - 1) if value and depth else ""
        is_set = name in site.top_variables or name in site.node_variables
        is_inherited = variable.body.inherits and not variable.name.startswith("::")
        return "" if is_set or is_inherited or "::" in name or name in _NOT_FACTS else name


def _parts(expression: Expression, depth: int) -> Iterator[Expression]:
    """Yield the pieces of a title, expanding variables that hold a double-quoted string."""
    value = _only_assignment(expression) if isinstance(expression, Variable) else None
    if isinstance(value, Quoted) and depth:
        yield from _parts(value, depth - 1)
    elif isinstance(expression, Quoted):
        for part in string_parts(expression):
            yield from _parts(part, depth)
    elif not (isinstance(expression, Constant) and expression.value == ""):
        yield expression


def _body_that_sets(variable: Variable) -> Body | None:
    """Return the innermost body that sets a variable, or None."""
    body: Body | None = variable.body
    while body and variable.name not in body.parameters and variable.name not in body.assignments:
        body = body.outer
    return body


def _only_assignment(variable: Variable) -> Expression | None:
    """Return the expression assigned to a variable, or None unless there is exactly one."""
    body = _body_that_sets(variable)
    assignments = body.assignments.get(variable.name, []) if body else []
    return assignments[0].value if len(assignments) == 1 else None
