"""The facts from which an export's title is put together."""

from collections.abc import Callable, Iterator

from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.strings import parts_of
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

_DEEPEST = 4
_FROM_CERTNAME = ("trusted.certname", "trusted.hostname", "trusted.domain")
_NOT_FACTS = ("title", "name", "module_name", "environment", "facts", "server_facts")


class TitleTemplate:
    def __init__(self, title: Expression, autoloader: Autoloader) -> None:
        self._autoloader = autoloader
        self._parts = [(part, self._fact_path(part)) for part in _parts(title, _DEEPEST)]
        self._paths = [path for _, path in self._parts if path]
        self.facts = {path.partition(".")[0] for path in self._paths}

    def gaps(self, title: str, certname: str, fact: Callable[[str], Value]) -> list[str]:
        """The facts that a node lacks, if the title that it stored is empty where they stand."""
        if all(fact(path) is not None for path in self._paths):
            return []
        evaluation = Evaluation(Scope(certname), self._autoloader, Body(Container("top")), "")
        values, lacking = [], {}
        for position, (part, path) in enumerate(self._parts):
            value = fact(path) if path else evaluation.value(part)
            if path and value is None:
                lacking[position] = path
            values.append(value)
        for position in lacking:
            # Nothing shows where a value that is not known would end, and the fact begin.
            if any(
                isinstance(each, Unknown) for each in values[max(position - 1, 0) : position + 2]
            ):
                return []
        whole = interpolated(values)
        fits = whole.could_be(title) if isinstance(whole, Unknown) else whole == title
        return list(dict.fromkeys(lacking.values())) if fits else []

    def _fact_path(self, part: Expression, depth: int = _DEEPEST) -> str:
        """Such as `networking.ip6`, or nothing if the part is not a fact."""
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
        path = ".".join(filter(None, steps))
        return path if steps[0] and path not in _FROM_CERTNAME else ""

    def _variable_path(self, variable: Variable, depth: int) -> str:
        name, site = variable.name.removeprefix("::"), self._autoloader.site
        if body := _setter(variable):
            # Hiera may set a parameter otherwise, but then the stored title has no gap.
            is_default = name in body.parameters
            value = body.parameters[name].default if is_default else _assigned(variable)
            return self._fact_path(value, depth - 1) if value and depth else ""
        is_set = name in site.top_variables or name in site.node_variables
        is_inherited = variable.body.inherits and not variable.name.startswith("::")
        return "" if is_set or is_inherited or "::" in name or name in _NOT_FACTS else name


def _parts(expression: Expression, depth: int) -> Iterator[Expression]:
    value = _assigned(expression) if isinstance(expression, Variable) else None
    if isinstance(value, Quoted) and depth:
        yield from _parts(value, depth - 1)
    elif isinstance(expression, Quoted):
        for part in parts_of(expression):
            yield from _parts(part, depth)
    elif not (isinstance(expression, Constant) and expression.value == ""):
        yield expression


def _setter(variable: Variable) -> Body | None:
    body: Body | None = variable.body
    while body and variable.name not in body.parameters and variable.name not in body.assignments:
        body = body.outer
    return body


def _assigned(variable: Variable) -> Expression | None:
    """Its value, if it is set in one place only."""
    body = _setter(variable)
    assignments = body.assignments.get(variable.name, []) if body else []
    return assignments[0].value if len(assignments) == 1 else None
