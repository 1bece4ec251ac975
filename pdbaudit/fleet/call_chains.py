"""Follows an export or a collector outwards, to the site's own code and Hiera data.

Such a statement often stands in a third-party module, where an edit would not last. `CallChains`
asks which line declared this class on a node, and which that one, until it reaches the site's own
code. It gives up (None) where the node's catalog leaves a choice of instances.

`HieraKeys` follows an expression along the same chain, until it ends in a `lookup` or in a class
parameter that no declaration sets. That is only a hint about where to look: it decides no finding.
"""

import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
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
        self._callers = cache(lambda environment: Callers(fleet.manifests.autoloader(environment)))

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
        callers = self._callers(node.environment)
        code_name = instance.ref.code_name
        if instance.file:
            location = self._fleet.locate(instance, node)
            caller = callers.at(code_name, location.file, location.line or 0)
            return [Instantiation(instance, caller, location)] if caller else []

        # `include` leaves no line in the catalog. Those under no condition come first.
        includes = []
        for caller in sorted(callers.of(code_name), key=lambda c: not c.declaration.always):
            if caller.declaration.type == instance.type == "Class" and self._runs_on(caller, node):
                line = caller.declaration.line or 0
                location = Location(caller.file, line, node.environment, caller.installed)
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
        self._settings = cache(self._find_settings)

    # Which keys feed an expression.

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
        """Yield the keys that list an instance by title, for `create_resources` or `* =>`."""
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

    # Where a key is set.

    def setting(self, node: Node, key: HieraKey) -> HieraSetting | None:
        """Return where a key is set for a node, or None if it is not, or if that is unsure."""
        settings = self._settings(node, key)
        return settings[0] if settings else None

    def _find_settings(self, node: Node, key: HieraKey) -> list[HieraSetting]:
        """Return the setting that counts, then those that it overrides, or none if that is unsure.

        The variables in each setting's `written` are filled in, if they are known.
        """
        hiera = self._autoloader(node.environment).hiera
        if hiera is None:
            return []
        # A None stands for a level that cannot be read, and may set the key.
        by_level = list(hiera.settings(key.name, variables_of(self._fleet, node)))
        settings = []
        for setting in by_level:
            if setting:
                value = self._interpolate(node, setting.written) or setting.written
                settings.append(replace(setting, written=value))
        if not settings:
            return []
        # Where the catalog holds the value, it shows whether the first setting is what counted.
        instance = self._chains.instance(node, key.looked_up_in, "") if key.parameter else None
        stored = instance.parameters.get(key.parameter) if instance else None
        if isinstance(stored, str) and settings[0].text is not None:
            written = self._interpolate(node, settings[0].text)
            if written is not None:
                return settings if stored == written else []
        return settings if by_level[0] else []

    def _interpolate(self, node: Node, text: str) -> str | None:
        """Return a text with each `%{variable}` filled in, or None if one is not known."""
        value_of = variables_of(self._fleet, node)
        # An empty value counts as unknown: only the hierarchy's facts are sure to have been read.
        return fill_in_variables(text, lambda name: value_of(name) or None)

    # Whose setting is unusual.

    def nodes_set_apart(
        self, key: HieraKey, rows_of: Mapping[Node, int], *, by_value: bool
    ) -> list[Node]:
        """Return the nodes of a finding whose setting of a key may be what causes the finding.

        `rows_of` has each affected node's number of rows in the finding. A node is compared with
        the others in its environment. With `by_value`, an unusual value is enough to set it apart.
        """
        set_apart = []
        running = self._fleet.instances.of(key.looked_up_in)
        for environment, affected in grouped(rows_of, lambda node: node.environment).items():
            peers = [node for node in running if node.audited and node.environment == environment]
            unaffected = [self.setting(node, key) for node in peers if node not in rows_of]
            usual_files = {setting.file for setting in unaffected if setting}
            usual_values = {setting.written for setting in unaffected if setting}
            # Level 0 overrides level 1, and every level overrides a key that is not set.
            levels = [setting.level if setting else math.inf for setting in unaffected]
            most_general_level = max(levels, default=0)
            odd_nodes = self._odd_nodes(key, {node: rows_of[node] for node in affected})

            for node in affected:
                if not self.setting(node, key):
                    continue
                setting, *overridden = self._settings(node, key)
                changes_nothing = overridden and overridden[0].written == setting.written
                if changes_nothing or setting.file in usual_files:
                    continue
                overrides_usual_level = setting.level < most_general_level
                is_odd_override = overridden and node in odd_nodes
                has_unusual_value = unaffected and setting.written not in usual_values
                is_only_node = len(peers) == 1 and node in odd_nodes
                stands_out_by_value = by_value and (has_unusual_value or is_only_node)
                if overrides_usual_level or is_odd_override or stands_out_by_value:
                    set_apart.append(node)
        return set_apart

    def _odd_nodes(self, key: HieraKey, rows_of: Mapping[Node, int]) -> set[Node]:
        """Return the nodes that get a key from a file of their own, and whose row count is unusual.

        The usual counts are those of the nodes without such a file. A lone node is unusual too.
        """
        with_own_file, usual_counts = set(), set()
        for node, rows in rows_of.items():
            setting = self.setting(node, key)
            if setting and setting.is_for_one_node:
                with_own_file.add(node)
            else:
                usual_counts.add(rows)
        if not usual_counts and len(rows_of) > 1:
            return set()
        return {node for node in with_own_file if rows_of[node] not in usual_counts}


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
        # A missing fact is empty, but a bare name that is no fact may come from the classifier.
        is_stored = not fact_roots(name).isdisjoint(scope.fleet_facts)
        return "" if (root == "facts" and is_stored) or root in node.facts else None
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int) else None


def _top_scope_variable(autoloader: Autoloader, name: str) -> Variable | None:
    """Return a variable as it is at the end of the main manifest, or None if that never sets it."""
    bodies = autoloader.main_manifests.top_variables.get(name)
    return Variable(f"::{name}", bodies[0], sys.maxsize) if bodies else None
