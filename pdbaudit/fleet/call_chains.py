"""Follows an export or a collector outwards, to the site's own code and Hiera data.

Such a statement often stands in a third-party module, where an edit would not last. `CallChains`
asks which line declared this class on a node, and which that one, until it reaches the site's own
code. It gives up (None) where the node's catalog leaves a choice of instances.

`HieraKeys` follows an expression along the same chain, until it ends in a `lookup` or in a class
parameter that no declaration sets. That only words the advice: it decides no finding.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node, fact_roots
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.hiera import HieraSetting, fill_in_variables
from pdbaudit.manifests.inputs import ExpressionInputs, Origin, find_origins
from pdbaudit.manifests.outline import Caller, Callers
from pdbaudit.manifests.syntax import Expression, Variable
from pdbaudit.puppet.resources import Resource

_MOST_DEPTH = 8  # of declarations that are followed outwards; a define may declare itself
_NOT_SET = HieraSetting("", 0, sys.maxsize, "undef", False, ())  # It ranks below every level.
_VARIABLE_NAME = re.compile(r"[\w.-]+")


@dataclass(frozen=True, eq=False)
class Instantiation:
    """A class, or one instance of a define, with the line that declares it."""

    instance: Resource
    caller: Caller  # the declaration, and the body of code that holds it
    location: Location


class CallChains:
    """The steps from a resource to the instance around it, and on to the line that declares it."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.callers = cache(lambda environment: Callers(fleet.manifests.autoloader(environment)))

    def define_around(self, export: Export) -> Resource | None:
        """Return the instance of the define that declares an export, or None if no define does."""
        if not (self._fleet.has_manifests and export.containers):
            return None
        instance = self.instance(export.node, export.containers[0], export.title)
        return instance if instance and instance.type not in ("Class", "Node") else None

    def instance(self, node: Node, code_name: str, inner_title: str) -> Resource | None:
        """Return the instance of a class or define that declares the resource `inner_title`.

        That is the node's only instance, or else the one whose title is part of `inner_title`.
        """
        instances = self._fleet.instances.of(code_name).get(node, [])
        by_title = {instance.title: instance for instance in instances}
        if len(by_title) == 1:
            return instances[-1]
        if inner_title in by_title:
            return by_title[inner_title]
        titles = [title for title in by_title if _is_phrase_of(title, inner_title)]
        longest = max(titles, key=len, default="")
        # "web 1" beats "web", but "web" and "db" leave a choice.
        if titles and all(title in longest for title in titles):
            return by_title[longest]
        return None

    def declarations(self, node: Node, instance: Resource) -> list[Instantiation]:
        """Return the line that declares an instance or, for an included class, each that may."""
        callers = self.callers(node.environment)
        code_name = instance.ref.code_name
        if instance.file:
            location = self._fleet.locate(instance, node)
            caller = callers.at(code_name, location.file, location.line or 0)
            return [Instantiation(instance, caller, location)] if caller else []

        # `include` leaves no line in the catalog. Those under no condition come first.
        includes = []
        for caller in sorted(callers.of(code_name), key=lambda c: not c.declaration.always):
            if caller.declaration.type == instance.type == "Class" and self._runs_on(caller, node):
                location = Location(caller.file, caller.line, node.environment, caller.installed)
                includes.append(Instantiation(instance, caller, location))
        return includes

    def _runs_on(self, caller: Caller, node: Node) -> bool:
        """Return whether a node runs the code that holds a declaration."""
        container = caller.body.container
        if container.kind == "top":
            return True
        code_names = [f"node {title}" for title in container.node_titles] or [container.name]
        return any(node in self._fleet.instances.of(name) for name in code_names)

    def outer(self, node: Node, declared: Instantiation) -> Resource | None:
        """Return the class or define instance whose code holds a declaration."""
        return self.instance(node, declared.caller.body.container.name, declared.instance.title)

    def own_line(self, node: Node, instance: Resource) -> Instantiation | None:
        """Return the nearest declaration in the site's own code that leads to an instance."""
        pending = [instance]
        for inner in pending:  # the list grows as the loop goes
            for declared in self.declarations(node, inner):
                if not declared.location.installed:
                    return declared
                outer = self.outer(node, declared)
                if outer and outer not in pending:
                    pending.append(outer)
        return None


def _is_phrase_of(part: str, title: str) -> bool:
    """Return whether `part` is whole words of a title, as "a-b" is of "a-b-c" but not of "a-bc"."""
    if not (part in title and part[:1].isalnum() and part[-1:].isalnum()):
        return False
    return bool(re.search(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", title))


class HieraKey(NamedTuple):
    """A key, with the code that looks it up."""

    name: str
    looked_up_in: str  # the class, define or node block
    parameter: str = ""  # the parameter of that class that it sets; "" for a `lookup`


class HieraKeys:
    """The keys that feed a fleet's code, and their settings on each node."""

    def __init__(self, fleet: Fleet, chains: CallChains) -> None:
        self._fleet = fleet
        self._chains = chains
        self._autoloader = fleet.manifests.autoloader
        self.setting = cache(self._find_setting)

    def keys_used_by(
        self, node: Node, around: Resource, expressions: Iterable[Expression | None], depth: int = 0
    ) -> Iterator[HieraKey]:
        """Yield the keys that feed some expressions of the class or define instance `around`."""
        if depth > _MOST_DEPTH:
            return
        for origin in find_origins(expressions, self._autoloader(node.environment)):
            if origin.body is None:
                yield HieraKey(origin.name, around.ref.code_name)
            else:
                yield from self._keys_of_parameter(node, around, origin, depth)

    def _keys_of_parameter(
        self, node: Node, around: Resource, parameter: Origin, depth: int
    ) -> Iterator[HieraKey]:
        """Yield the keys that feed a parameter of a class, or of the define instance `around`."""
        assert parameter.body
        container = parameter.body.container
        is_class = container.kind == "class"
        instance = self._chains.instance(node, container.name, "") if is_class else around
        if instance is None:
            return

        # Only a declaration that can pass parameters leaves its line in the catalog.
        if instance.file:
            declarations = self._chains.declarations(node, instance)
            if not declarations:
                return
            declared = declarations[0]
            arguments = _arguments_for(declared, parameter.name)
            if outer := self._chains.outer(node, declared):
                yield from self.keys_used_by(node, outer, arguments, depth + 1)
                if not is_class:
                    yield from self._keys_that_list(node, outer, declared)
            if arguments:
                return

        # Nothing is passed, so a class looks the parameter up, and a define uses its default.
        if is_class:
            yield HieraKey(f"{container.name}::{parameter.name}", container.name, parameter.name)
        elif definition := parameter.body.parameters.get(parameter.name):
            yield from self.keys_used_by(node, instance, [definition.default], depth + 1)

    def _keys_that_list(
        self, node: Node, outer: Resource, declared: Instantiation
    ) -> Iterator[HieraKey]:
        """Yield the keys whose hash holds an instance's title, for `create_resources` or `* =>`."""
        declaration, title = declared.caller.declaration, declared.instance.title
        has_splat = any(attribute.name == "*" for attribute in declaration.attributes)
        if declaration.type and not has_splat:
            return
        code_name = outer.ref.code_name
        if outer.type == "Class":
            for parameter, value in outer.parameters.items():
                if isinstance(value, dict) and title in value:
                    yield HieraKey(f"{code_name}::{parameter}", code_name, parameter)

        assigned = []
        for assignments in declared.caller.body.assignments.values():
            assigned += [assignment.value for assignment in assignments]
        for origin in find_origins(assigned, self._autoloader(node.environment)):
            if origin.body:
                continue
            key = HieraKey(origin.name, code_name)
            setting = self.setting(node, key)
            if setting and any(self._interpolate(node, name) == title for name in setting.members):
                yield key

    def _find_setting(self, node: Node, key: HieraKey) -> HieraSetting | None:
        """Return where a key is set for a node, or None if it is not, or if that is unsure."""
        hiera = self._autoloader(node.environment).hiera
        # A None stands for a level that cannot be read, and may set the key.
        by_level = list(hiera.settings(key.name, variables_of(self._fleet, node))) if hiera else []
        setting = next(filter(None, by_level), None)
        if setting is None:
            return None
        value = self._interpolate(node, setting.written)
        is_sure = by_level[0] is not None
        # The catalog stores a class parameter's value, which shows whether this setting won.
        instance = self._chains.instance(node, key.looked_up_in, "") if key.parameter else None
        stored = instance.parameters.get(key.parameter) if instance else None
        if isinstance(stored, str) and setting.is_text and value is not None:
            is_sure = stored == value
        return replace(setting, written=value or setting.written) if is_sure else None

    def _interpolate(self, node: Node, text: str) -> str | None:
        """Return a text with each `%{variable}` filled in, or None if one is not known."""
        value_of = variables_of(self._fleet, node)
        # Only the facts in hiera.yaml are sure to have been fetched. One in a value may be empty
        # just because it was not, so empty counts as unknown.
        return fill_in_variables(text, lambda name: value_of(name) or None)

    def odd_settings(
        self, key: HieraKey, affected: Collection[Node], *, by_value: bool
    ) -> dict[Node, HieraSetting]:
        """Return the settings of a key that set affected nodes apart from the rest.

        `affected` are the nodes that have a finding. An odd setting has a file and a value that no
        unaffected node of the environment has. It must also differ from the most general value that
        any node gets, as nodes/web1.yaml may from common.yaml. `by_value` waives that second rule,
        as long as some node is unaffected.
        """
        odd = {}
        running = [node for node in self._fleet.instances.of(key.looked_up_in) if node.audited]
        for peers in grouped(running, lambda node: node.environment).values():
            settings = {node: self.setting(node, key) or _NOT_SET for node in peers}
            unaffected = [settings[node] for node in peers if node not in affected]
            usual_files = {setting.file for setting in unaffected}
            usual_values = {setting.written for setting in unaffected}
            last_level = max(setting.level for setting in settings.values())
            general = {each.written for each in settings.values() if each.level == last_level}
            for node, setting in settings.items():
                is_usual = setting.file in usual_files or setting.written in usual_values
                if is_usual or setting is _NOT_SET:
                    continue
                if setting.written not in general or (by_value and unaffected):
                    odd[node] = setting
        return odd


def _arguments_for(declared: Instantiation, parameter: str) -> list[Expression]:
    """Return the expressions that a declaration passes for a parameter, by name or by `* =>`."""
    declaration = declared.caller.declaration
    if parameter == "title":
        return list(declaration.titles)
    attributes = declaration.attributes
    by_name = [attribute.expression for attribute in attributes if attribute.name == parameter]
    return by_name or [attribute.expression for attribute in attributes if attribute.name == "*"]


# The variables that hiera.yaml and the data files interpolate.


def hierarchy_facts(autoloader: Autoloader) -> set[str]:
    """Return the top-level facts that choose a node's data files."""
    if not autoloader.hiera:
        return set()
    facts: set[str] = set()
    for written in autoloader.hiera.variables:
        name = written.removeprefix("::")
        facts |= fact_roots(name)
        if variable := _top_scope_variable(autoloader, name):
            facts |= ExpressionInputs([variable], [autoloader]).facts
    return facts


def variables_of(fleet: Fleet, node: Node) -> Callable[[str], str | None]:
    """Return the function that gives the text of a `%{variable}` on a node, or None if unknown."""
    autoloader = fleet.manifests.autoloader(node.environment)
    return partial(_variable_text, autoloader, node, fleet.collectors.scope_of(node))


def _variable_text(autoloader: Autoloader, node: Node, scope: Scope, written: str) -> str | None:
    name = written.removeprefix("::")
    if name in ("trusted.certname", "clientcert", "facts.clientcert"):
        return node.name
    if name in ("environment", "server_facts.environment"):
        return node.environment
    if not _VARIABLE_NAME.fullmatch(name) or node.facts is None:
        return None

    # The main manifest may set the variable. Only a whole top-scope variable is worked out.
    root, site = name.partition(".")[0], autoloader.main_manifests
    if root in site.node_variables or (root in site.top_variables and root != name):
        return None
    if variable := _top_scope_variable(autoloader, name):
        computed = Evaluation(scope, autoloader, variable.body, "").value(variable)
        return computed if isinstance(computed, str) else None

    value = node.fact(name)
    if value is None:
        # Hiera fills in nothing for a missing fact. But `%{role}`, without `facts.`, may be a
        # variable from the node classifier, and a fact that no node stores may be blocklisted.
        is_stored = not fact_roots(name).isdisjoint(scope.fleet_facts)
        return "" if (root == "facts" and is_stored) or root in node.facts else None
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int) else None


def _top_scope_variable(autoloader: Autoloader, name: str) -> Variable | None:
    """Return a variable as it is at the end of the main manifest, or None if that never sets it."""
    bodies = autoloader.main_manifests.top_variables.get(name)
    return Variable(f"::{name}", bodies[0], sys.maxsize) if bodies else None
