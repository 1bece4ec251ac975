"""Works out the value of a manifest's expression on one node, without compiling.

Evaluation runs backwards: from a variable to the assignment or parameter that sets it, and on to
the facts and class parameters that PuppetDB stores (the `Scope`). What cannot be worked out is
UNKNOWN, and a condition that depends on it is MAYBE.
"""

import copy
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, any_of, negated
from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.functions import apply, as_value, fits
from pdbaudit.manifests.lexer import MAX_NESTING
from pdbaudit.manifests.parser import string_parts
from pdbaudit.manifests.stored_parameters import is_in_doubt, restore_parameter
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

# Variables may refer to each other in a circle, or double the work at each step.
MAX_STEPS = 100_000
MAX_DEPTH = 50

_UNSET = object()  # the variable is not set here, so the search goes on further out
_NO_BRANCH = -1  # no branch of a switch is taken
_SECRET_NAME = re.compile(r"pass|secret|token|key|credential")
_MAY_BE_SENSITIVE = re.compile(r"^$|Any|::")
_MAY_BE_UNDEF = re.compile(r"^$|Any|::|Optional|Undef|Data")


@dataclass(frozen=True, slots=True)
class Scope:
    """What PuppetDB knows of one node and, for a collector in a define, of one instance.

    `facts` needs to hold only `Manifests.facts_used()`, and `classes` (by lower-case name) only
    those of `Manifests.classes_used()` that the node has. None means not known.

    `fleet_facts` names the facts that PuppetDB holds for some node. On a node that lacks one of
    them, it is undef. A fact that no node has is unknown: PuppetDB's `facts-blocklist` may have
    dropped it, although the compiler saw it.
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
    """The work done so far, shared by an evaluation and those of its lambdas."""

    steps: int = 0
    depth: int = 0


class Evaluation:
    """Evaluates expressions for one node. The code stands in `home`, in the named module."""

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
        """Return a copy of this evaluation for one call of a lambda with these arguments."""
        inner = copy.copy(self)
        named = dict(zip(body.parameters, arguments, strict=False))
        inner._arguments = {**self._arguments, body: named}
        inner._assigned = dict(self._assigned)
        inner._branches = dict(self._branches)
        return inner

    def assume(self, branch: Branch) -> None:
        """Take a branch as given: if the collector in it runs at all, it was taken."""
        self._branches[branch.switch] = [branch.index]
        self._assigned.clear()

    def holds(self, condition: Condition) -> Verdict:
        """Return YES, NO or MAYBE: whether the condition holds on this node."""
        if not self._enter():
            return MAYBE
        verdict = MAYBE
        if isinstance(condition, Branch):
            possible = self._possible_branches(condition.switch)
            if condition.index not in possible:
                verdict = NO
            elif len(possible) == 1:
                verdict = YES
        elif isinstance(condition, NoExit):
            exits = condition.body.exits[: condition.count]
            verdict = negated(any_of(self._all_hold(conditions) for conditions in exits))
        elif isinstance(condition, Loop) and condition.body in self._arguments:
            verdict = YES
        self._effort.depth -= 1
        return verdict

    def _all_hold(self, conditions: Iterable[Condition]) -> Verdict:
        return all_of(self.holds(condition) for condition in conditions)

    def value(self, expression: Expression) -> Value:
        """Return the expression's value on this node, which may be wholly or partly Unknown."""
        if isinstance(expression, Constant):
            self._effort.steps += 1
            return expression.value
        if not self._enter():
            return UNKNOWN
        result: Value = UNKNOWN
        if isinstance(expression, Variable):
            result = self._variable(expression)
        elif isinstance(expression, Quoted):
            result = interpolated(self.value(part) for part in string_parts(expression))
        elif isinstance(expression, Fact):
            is_stored = expression.name in self.scope.fleet_facts
            result = self._fact(expression.name, absent=None if is_stored else UNKNOWN)
        elif isinstance(expression, Call):
            result = self._call(expression)
        elif isinstance(expression, Switch):
            result = common_value(
                None if index == _NO_BRANCH else self.value(expression.results[index])
                for index in self._possible_branches(expression)
            )
        self._effort.depth -= 1
        return result

    def _enter(self) -> bool:
        """Count one more step and level of depth. Return False if a limit is reached."""
        effort = self._effort
        effort.steps += 1
        if effort.steps > MAX_STEPS or effort.depth >= MAX_DEPTH:
            return False
        effort.depth += 1
        return True

    def _call(self, call: Call) -> Value:
        if call.name in ("and", "or"):
            combined = all_of if call.name == "and" else any_of
            return as_value(combined(truth(self.value(item)) for item in call.arguments))
        if call.name == "[]" and len(call.arguments) == 2 and is_facts(call.arguments[0]):
            # A computed name is not among the facts fetched, so its absence proves nothing.
            name = self.value(call.arguments[1])
            return self._fact(name, absent=UNKNOWN) if isinstance(name, str) else UNKNOWN
        if any(isinstance(item, Call) and item.name == "unary *" for item in call.arguments):
            return UNKNOWN
        return apply(call.name, [self.value(argument) for argument in call.arguments])

    def _possible_branches(self, switch: Switch) -> list[int]:
        """Return the indexes of the branches that may be taken, or _NO_BRANCH."""
        if switch in self._branches:
            return self._branches[switch]
        subject = self.value(switch.subject) if switch.subject else None
        possible, last = [], _NO_BRANCH
        for index, options in enumerate(switch.options):
            taken = any_of(self._option_matches(switch, subject, option) for option in options)
            if taken is YES or DEFAULT in options:
                last = index
            if taken is YES:
                break
            if taken is MAYBE:
                possible.append(index)
        self._branches[switch] = possible if last in possible else [*possible, last]
        return self._branches[switch]

    def _option_matches(self, switch: Switch, subject: Value, option: Expression) -> Verdict:
        """Return whether this option selects its branch. `default` is handled apart."""
        if option is DEFAULT:
            return NO
        value = self.value(option)
        return fits(subject, value) if switch.subject else truth(value)

    def _fact(self, name: str, absent: Value) -> Value:
        """Return a fact's value, or `absent` if the node's facts are known and lack it."""
        facts, certname = self.scope.facts, self.scope.certname
        if facts is not None and name in facts:
            return facts[name]
        if name == "trusted" and certname:
            hostname, _, domain = certname.partition(".")
            rest = dict.fromkeys(("authenticated", "extensions", "external"), UNKNOWN)
            return {"certname": certname, "hostname": hostname, "domain": domain or None, **rest}
        return UNKNOWN if facts is None or name == "trusted" else absent

    def _variable(self, variable: Variable) -> Value:
        """Return a variable's value, looking in its own scope first and in top scope last."""
        owner, qualified, name = variable.name.removeprefix("::").rpartition("::")
        if qualified:
            return self._class_variable(owner.lower(), name, variable.body)
        if variable.name.startswith("::"):
            return self._top_variable(name)
        if name.isdecimal():
            return UNKNOWN  # a group of a regex match
        value = self._visible_variable(variable.body, name, variable.offset)
        if value is not _UNSET:
            return value
        # A node block may set it, and the scope does not say which node block applies.
        in_definition = variable.body.container.is_class_or_define
        if in_definition and name in self.autoloader.main_manifests.node_variables:
            return UNKNOWN
        return self._top_variable(name)

    def _class_variable(self, owner: str, name: str, user: Body) -> Value:
        """Return the value of `$owner::name`, as read by the code in `user`."""
        stored = self.scope.classes.get(owner)
        definition = self.autoloader.definition(owner)
        if stored is not None and name in stored:
            return self._stored_parameter(definition, name, stored[name])
        user = user.outermost
        surely_evaluated = stored is not None or owner in (user.inherits, user.container.name)
        if definition is None or not surely_evaluated:
            return UNKNOWN
        value = self._visible_variable(definition, name, None)
        return UNKNOWN if value is _UNSET else value

    def _visible_variable(self, body: Body, name: str, offset: int | None) -> Value:
        """Return a variable as set in this body, around it or in a parent class, or _UNSET."""
        for _ in range(MAX_NESTING + MAX_DEPTH):  # Classes may inherit in a circle.
            value = self._local_variable(body, name, offset)
            if value is not _UNSET:
                return value
            if body.outer:
                body = body.outer
                continue
            if not body.inherits:
                return _UNSET
            parent = self.autoloader.definition(body.inherits)
            if parent is None:
                return restore_parameter(
                    self.scope.classes.get(body.inherits, {}).get(name, UNKNOWN), None
                )
            body, offset = parent, None
        return UNKNOWN

    def _top_variable(self, name: str) -> Value:
        """Return the value of `$::name`: a fact, or a variable of the main manifests."""
        if name == "environment":
            return self.scope.environment or UNKNOWN
        if name == "server_facts":
            return UNKNOWN
        if name != "trusted" and name not in (self.scope.facts or ()):
            for body in self.autoloader.main_manifests.top_variables.get(name, ()):
                value = self._local_variable(body, name, None)
                if value is not _UNSET:
                    return value
        # A node classifier may have set it, and PuppetDB does not store what that said.
        return self._fact(name, absent=UNKNOWN)

    def _local_variable(self, body: Body, name: str, offset: int | None) -> Value:
        """Return a variable as this body alone sets it before `offset`, or _UNSET."""
        if body.outer and name in body.parameters:
            return self._arguments.get(body, {}).get(name, UNKNOWN)
        parameter = _UNSET if body.outer else self._parameter(body, name)
        if parameter is not _UNSET:
            return parameter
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

    def _parameter(self, body: Body, name: str) -> Value:
        """Return a class's or define's parameter, `$title` or `$module_name`, or _UNSET."""
        container, scope = body.container, self.scope
        if not container.is_class_or_define:
            return _UNSET
        is_class = container.kind == "class"
        stored = scope.classes.get(container.name) if is_class else scope.parameters
        if stored is not None and name in stored and name not in body.assignments:
            return self._stored_parameter(body, name, stored[name])
        if name in ("title", "name"):
            return container.name if is_class else scope.title or UNKNOWN
        if name == "module_name" and container is self.home:
            return self.module_name or UNKNOWN
        if name == "module_name":
            in_main = container.name in self.autoloader.main_manifests.definitions
            return UNKNOWN if in_main else container.name.partition("::")[0]
        if name not in body.parameters:
            return _UNSET
        return UNKNOWN if stored is None else self._absent_parameter(name, body.parameters[name])

    def _stored_parameter(self, body: Body | None, name: str, stored: Value) -> Value:
        """Return a parameter as the manifests saw it, given what PuppetDB stores.

        A stored "/^lb/" may have been a String or a Regexp. If the parameter's default would be
        stored as just that text, the parameter is taken to have had its default.
        """
        if body is None or name not in body.parameters:
            return stored if name == "name" else restore_parameter(stored, None)
        if (body, name) not in self._restored:
            parameter = body.parameters[name]
            self._restored[body, name] = value = restore_parameter(stored, parameter)
            if parameter.default and is_in_doubt(value):
                default = self.value(parameter.default)
                if as_stored(default) == stored:
                    self._restored[body, name] = default
        return self._restored[body, name]

    def _absent_parameter(self, name: str, parameter: Parameter) -> Value:
        """Return None for a parameter that PuppetDB lacks if it surely was undef, or UNKNOWN.

        PuppetDB drops a parameter that is undef, and also one that is Sensitive.
        """
        declared, default = str(parameter.type), parameter.default
        if "Sensitive" in declared or not _MAY_BE_UNDEF.search(declared):
            return UNKNOWN
        if _MAY_BE_SENSITIVE.search(declared) and _SECRET_NAME.search(name):
            return UNKNOWN
        if isinstance(default, Call) and default.name == "Sensitive":
            return UNKNOWN
        # A parameter whose default is a value cannot be undef, so it must have been Sensitive.
        return None if default is None or self.value(default) in (None, UNKNOWN) else UNKNOWN


def common_value(values: Iterable[Value]) -> Value:
    """Return the value if all the candidates are the same, or else UNKNOWN."""
    first, *others = values
    same = all(type(other) is type(first) and other == first for other in others)
    return first if same else UNKNOWN
