"""The value of an expression on one node, worked out backwards from where it is used."""

import copy
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, any_of, negated
from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.functions import apply, as_value, fits
from pdbaudit.manifests.lexer import MAX_NESTING
from pdbaudit.manifests.stored import is_in_doubt, restored
from pdbaudit.manifests.strings import parts_of
from pdbaudit.manifests.syntax import (
    DEFAULT,
    Assignment,
    Body,
    Branch,
    Call,
    Condition,
    Constant,
    Expression,
    Fact,
    Loop,
    NoExit,
    Parameter,
    Quoted,
    Switch,
    Variable,
    is_facts,
)
from pdbaudit.puppet.values import UNKNOWN, Value, as_stored, interpolated, truth

MAX_STEPS = 100_000
MAX_DEPTH = 50

_UNSET = object()
_NO_BRANCH = -1
_SECRET_NAME = re.compile(r"pass|secret|token|key|credential")
_MAY_BE_SENSITIVE = re.compile(r"^$|Any|::")
_MAY_BE_UNDEF = re.compile(r"^$|Any|::|Optional|Undef|Data")


@dataclass(frozen=True, slots=True)
class Scope:
    """What PuppetDB knows of one node and, for a collector in a define, of one instance.

    `facts` needs to hold only `Manifests.facts_used()`, and `classes` (by lower-case name) only
    those of `Manifests.classes_used()` that the node has. None means not known.

    `fleet_facts` names the facts that PuppetDB holds for any node. Only such a fact is undef where
    it is absent: any other may be on `facts-blocklist`, which the compiler does not heed.
    """

    certname: str | None = None
    environment: str | None = None
    facts: Mapping[str, Value] | None = None
    classes: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    title: str | None = None
    parameters: Mapping[str, Value] | None = None
    fleet_facts: Set[str] = frozenset()


@dataclass(slots=True)
class _Effort:
    steps: int = 0
    depth: int = 0


class Evaluation:
    """Evaluates for one collector, which stands in `home`, in a file of the named module."""

    def __init__(self, scope: Scope, autoloader: Autoloader, home: Body, module_name: str) -> None:
        self.scope = scope
        self.autoloader = autoloader
        self.home = home.container
        self.module_name = module_name
        self._effort = _Effort()
        self._arguments: dict[Body, Mapping[str, Value]] = {}
        self._assigned: dict[Assignment, Value] = {}
        self._branches: dict[Switch, list[int]] = {}
        self._restored: dict[tuple[Body, str], Value] = {}

    def inside(self, body: Body, arguments: Iterable[Value]) -> "Evaluation":
        """The evaluation of one turn of a lambda."""
        turn = copy.copy(self)
        named = dict(zip(body.parameters, arguments, strict=False))
        turn._arguments = {**self._arguments, body: named}
        turn._assigned = dict(self._assigned)
        turn._branches = dict(self._branches)
        return turn

    def assume(self, branch: Branch) -> None:
        """If the collector runs at all, the branches around it were taken."""
        self._branches[branch.switch] = [branch.index]
        self._assigned.clear()

    def holds(self, condition: Condition) -> Verdict:
        if not self._enter():
            return MAYBE
        verdict = MAYBE
        if isinstance(condition, Branch):
            possible = self._possible(condition.switch)
            if condition.index not in possible:
                verdict = NO
            elif len(possible) == 1:
                verdict = YES
        elif isinstance(condition, NoExit):
            exits = condition.body.exits[: condition.count]
            verdict = negated(any_of(map(self._all_hold, exits)))
        elif isinstance(condition, Loop) and condition.body in self._arguments:
            verdict = YES
        self._effort.depth -= 1
        return verdict

    def _all_hold(self, conditions: Iterable[Condition]) -> Verdict:
        return all_of(map(self.holds, conditions))

    def value(self, expression: Expression) -> Value:
        if isinstance(expression, Constant):
            self._effort.steps += 1
            return expression.value
        if not self._enter():
            return UNKNOWN
        result: Value = UNKNOWN
        if isinstance(expression, Variable):
            result = self._variable(expression)
        elif isinstance(expression, Quoted):
            result = interpolated(map(self.value, parts_of(expression)))
        elif isinstance(expression, Fact):
            is_stored = expression.name in self.scope.fleet_facts
            result = self._fact(expression.name, absent=None if is_stored else UNKNOWN)
        elif isinstance(expression, Call):
            result = self._call(expression)
        elif isinstance(expression, Switch):
            result = agreed(
                None if index == _NO_BRANCH else self.value(expression.results[index])
                for index in self._possible(expression)
            )
        self._effort.depth -= 1
        return result

    def _enter(self) -> bool:
        effort = self._effort
        effort.steps += 1
        if effort.steps > MAX_STEPS or effort.depth >= MAX_DEPTH:
            return False
        effort.depth += 1
        return True

    def _call(self, call: Call) -> Value:
        if call.name in ("and", "or"):
            combined = all_of if call.name == "and" else any_of
            return as_value(combined(truth(self.value(each)) for each in call.arguments))
        if call.name == "[]" and len(call.arguments) == 2 and is_facts(call.arguments[0]):
            # A computed name is not among the facts fetched, so its absence proves nothing.
            name = self.value(call.arguments[1])
            return self._fact(name, absent=UNKNOWN) if isinstance(name, str) else UNKNOWN
        if any(isinstance(each, Call) and each.name == "unary *" for each in call.arguments):
            return UNKNOWN
        return apply(call.name, [self.value(argument) for argument in call.arguments])

    def _possible(self, switch: Switch) -> list[int]:
        """The branches that may be taken."""
        if switch in self._branches:
            return self._branches[switch]
        subject = self.value(switch.subject) if switch.subject else None
        possible, last = [], _NO_BRANCH
        for index, options in enumerate(switch.options):
            taken = any_of(self._takes(switch, subject, option) for option in options)
            if taken is YES or DEFAULT in options:
                last = index
            if taken is YES:
                break
            if taken is MAYBE:
                possible.append(index)
        self._branches[switch] = possible if last in possible else [*possible, last]
        return self._branches[switch]

    def _takes(self, switch: Switch, subject: Value, option: Expression) -> Verdict:
        if option is DEFAULT:
            return NO
        value = self.value(option)
        return fits(subject, value) if switch.subject else truth(value)

    def _fact(self, name: str, absent: Value) -> Value:
        facts, certname = self.scope.facts, self.scope.certname
        if facts is not None and name in facts:
            return facts[name]
        if name == "trusted" and certname:
            hostname, _, domain = certname.partition(".")
            rest = dict.fromkeys(("authenticated", "extensions", "external"), UNKNOWN)
            return {"certname": certname, "hostname": hostname, "domain": domain or None, **rest}
        return UNKNOWN if facts is None or name == "trusted" else absent

    def _variable(self, variable: Variable) -> Value:
        owner, qualified, name = variable.name.removeprefix("::").rpartition("::")
        if qualified:
            return self._class_variable(owner.lower(), name, variable.body)
        if variable.name.startswith("::"):
            return self._top_variable(name)
        if name.isdecimal():
            return UNKNOWN
        if (found := self._visible(variable.body, name, variable.offset)) is not _UNSET:
            return found
        # Which node block applies is not part of the scope.
        in_definition = variable.body.container.kind in ("class", "define")
        if in_definition and name in self.autoloader.site.node_variables:
            return UNKNOWN
        return self._top_variable(name)

    def _class_variable(self, owner: str, name: str, user: Body) -> Value:
        stored = self.scope.classes.get(owner)
        definition = self.autoloader.definition(owner)
        if stored is not None and name in stored:
            return self._stored(definition, name, stored[name])
        while user.outer:
            user = user.outer
        surely_evaluated = stored is not None or owner in (user.inherits, user.container.name)
        if definition is None or not surely_evaluated:
            return UNKNOWN
        found = self._visible(definition, name, None)
        return UNKNOWN if found is _UNSET else found

    def _visible(self, body: Body, name: str, offset: int | None) -> Value:
        """The variable as set in this body, around it or in a class that it inherits, or _UNSET."""
        for _ in range(MAX_NESTING + MAX_DEPTH):
            if (found := self._local(body, name, offset)) is not _UNSET:
                return found
            if body.outer:
                body = body.outer
            elif not (inherited := body.inherits):
                return _UNSET
            elif parent := self.autoloader.definition(inherited):
                body, offset = parent, None
            else:
                return restored(self.scope.classes.get(inherited, {}).get(name, UNKNOWN), None)
        return UNKNOWN

    def _top_variable(self, name: str) -> Value:
        if name == "environment":
            return self.scope.environment or UNKNOWN
        if name == "server_facts":
            return UNKNOWN
        if name != "trusted" and name not in (self.scope.facts or ()):
            for body in self.autoloader.site.top_variables.get(name, ()):
                if (found := self._local(body, name, None)) is not _UNSET:
                    return found
        # A node classifier may have set it, and PuppetDB does not store what that said.
        return self._fact(name, absent=UNKNOWN)

    def _local(self, body: Body, name: str, offset: int | None) -> Value:
        """The variable as this body alone sets it before `offset`, or _UNSET."""
        if body.outer and name in body.parameters:
            return self._arguments.get(body, {}).get(name, UNKNOWN)
        if not body.outer and (found := self._given(body, name)) is not _UNSET:
            return found
        for assignment in body.assignments.get(name, ()):
            if offset is not None and assignment.offset > offset:
                break
            reached = self._all_hold(assignment.conditions)
            if reached is MAYBE:
                return UNKNOWN
            if reached is YES:
                if assignment not in self._assigned:
                    self._assigned[assignment] = self.value(assignment.value)
                return self._assigned[assignment]
        return _UNSET

    def _given(self, body: Body, name: str) -> Value:
        """A parameter, or a variable that Puppet sets in every class and define."""
        container, scope = body.container, self.scope
        if container.kind not in ("class", "define"):
            return _UNSET
        is_class = container.kind == "class"
        stored = scope.classes.get(container.name) if is_class else scope.parameters
        if stored is not None and name in stored and name not in body.assignments:
            return self._stored(body, name, stored[name])
        if name in ("title", "name"):
            return container.name if is_class else scope.title or UNKNOWN
        if name == "module_name" and container is self.home:
            return self.module_name or UNKNOWN
        if name == "module_name":
            in_main = container.name in self.autoloader.site.definitions
            return UNKNOWN if in_main else container.name.partition("::")[0]
        if name not in body.parameters:
            return _UNSET
        return UNKNOWN if stored is None else self._unstored(name, body.parameters[name])

    def _stored(self, body: Body | None, name: str, stored: Value) -> Value:
        """A parameter as the manifests saw it. In doubt, a default that is stored alike decides."""
        if body is None or name not in body.parameters:
            return stored if name == "name" else restored(stored, None)
        if (body, name) not in self._restored:
            parameter = body.parameters[name]
            self._restored[body, name] = value = restored(stored, parameter)
            if parameter.default and is_in_doubt(value):
                default = self.value(parameter.default)
                if as_stored(default) == stored:
                    self._restored[body, name] = default
        return self._restored[body, name]

    def _unstored(self, name: str, parameter: Parameter) -> Value:
        """PuppetDB drops a parameter that is undef, and one that is Sensitive."""
        declared, default = str(parameter.type), parameter.default
        if "Sensitive" in declared or not _MAY_BE_UNDEF.search(declared):
            return UNKNOWN
        if _MAY_BE_SENSITIVE.search(declared) and _SECRET_NAME.search(name):
            return UNKNOWN
        if isinstance(default, Call) and default.name == "Sensitive":
            return UNKNOWN
        # Puppet replaces undef with the default, which would have been stored.
        return None if default is None or self.value(default) in (None, UNKNOWN) else UNKNOWN


def agreed(values: Iterable[Value]) -> Value:
    """The value, if all the candidates are the same."""
    first, *others = values
    same = all(type(other) is type(first) and other == first for other in others)
    return first if same else UNKNOWN
