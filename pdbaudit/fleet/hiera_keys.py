"""The Hiera keys that decide what a node exports or asks for, and the files that set them."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.call_chains import CallChains, Instantiation
from pdbaudit.fleet.catalogs import Node, fact_roots
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.hiera_files import Setting, interpolated
from pdbaudit.manifests.inputs import Inputs
from pdbaudit.manifests.origins import Origin, origins
from pdbaudit.manifests.syntax import Expression, Variable
from pdbaudit.puppet.resources import Resource

_MOST_DEPTH = 8
_VARIABLE = re.compile(r"[\w.-]+")


class HieraKey(NamedTuple):
    name: str
    reader: str  # the class, define or node block that looks it up
    parameter: str = ""  # of that class, if it is one


@dataclass(frozen=True)
class _Usage:
    """How many of an environment's nodes take a key from each file and level, and as what."""

    nodes: set[Node]
    files: Counter[str]
    levels: Counter[int | None]  # None: from no file
    values: Counter[str]


class HieraKeys:
    def __init__(self, fleet: Fleet, chains: CallChains) -> None:
        self._fleet, self._chains = fleet, chains
        self._autoloader = fleet.manifests.autoloader
        self._settings = cache(self._find_settings)
        self._usage = cache(self._count_usage)
        self._readers = cache(self._group_readers)

    def keys_used_by(
        self, node: Node, around: Resource, expressions: Iterable[Expression | None], depth: int = 0
    ) -> Iterator[HieraKey]:
        """The keys that feed these expressions, which stand in the class or instance `around`."""
        if depth > _MOST_DEPTH:
            return
        for origin in origins(expressions, self._autoloader(node.environment)):
            if origin.body is None:
                yield HieraKey(origin.name, around.ref.code_name)
            else:
                yield from self._behind_parameter(node, around, origin, depth)

    def _behind_parameter(
        self, node: Node, around: Resource, origin: Origin, depth: int
    ) -> Iterator[HieraKey]:
        assert origin.body
        container = origin.body.container
        is_class = container.kind == "class"
        instance = self._chains.instance(node, container.name, "") if is_class else around
        if instance is None:
            return
        given: list[Expression] = []
        # Only a declaration that gives parameters leaves its line in the catalog.
        declarations = self._chains.declarations(node, instance) if instance.file else []
        for declared in declarations:
            given = _given(declared, origin.name)
            if outer := self._chains.outer(node, declared):
                yield from self.keys_used_by(node, outer, given, depth + 1)
                if not is_class:
                    yield from self._listing(node, outer, declared)
        if given or (instance.file and not declarations):
            return
        if is_class:
            yield HieraKey(f"{container.name}::{origin.name}", container.name, origin.name)
        elif parameter := origin.body.parameters.get(origin.name):
            yield from self.keys_used_by(node, instance, [parameter.default], depth + 1)

    def _listing(self, node: Node, outer: Resource, declared: Instantiation) -> Iterator[HieraKey]:
        """The keys that list an instance by its title, as for `each` or `create_resources`."""
        declaration, title = declared.caller.declaration, declared.instance.title
        if declaration.type and not any(each.name == "*" for each in declaration.attributes):
            return
        name = outer.ref.code_name
        for parameter, value in outer.parameters.items():
            if outer.type == "Class" and isinstance(value, dict) and title in value:
                yield HieraKey(f"{name}::{parameter}", name, parameter)
        assigned = []
        for assignments in declared.caller.body.assignments.values():
            assigned += [assignment.value for assignment in assignments]
        for origin in origins(assigned, self._autoloader(node.environment)):
            key = HieraKey(origin.name, name)
            setting = None if origin.body else self.setting(node, key)
            if setting and any(self._filled(node, each) == title for each in setting.members):
                yield key

    def setting(self, node: Node, key: HieraKey) -> Setting | None:
        """Where the key is set for this node, if that is sure."""
        return next(iter(self._settings(node, key)), None)

    def nodes_set_apart(
        self, key: HieraKey, rows_of: Mapping[Node, int], *, by_value: bool
    ) -> list[Node]:
        """The nodes of a fault that have the key from a file that the others do not use.

        That file overrides what the others get or, `by_value`, stands beside theirs and differs.
        Where the others have the fault too, a node's own file counts if it has other rows to show.
        """
        odd = []
        for environment, members in grouped(rows_of, lambda node: node.environment).items():
            everyone = self._usage(key, environment)
            these = self._count(key, everyone.nodes.intersection(members))
            levels_of_others = everyone.levels - these.levels
            usual_rows = {rows_of[node] for node in members if not self._has_own_file(node, key)}
            for node in members:
                if not (settings := self._settings(node, key)):
                    continue
                setting, *hidden = settings
                if everyone.files[setting.file] > these.files[setting.file]:
                    continue
                value = self._value(node, setting)
                if hidden and self._value(node, hidden[0]) == value:
                    continue
                overrides = any(each is None or each > setting.level for each in levels_of_others)
                is_unique = levels_of_others and everyone.values[value] == these.values[value]
                fares_apart = rows_of[node] not in usual_rows if usual_rows else len(members) == 1
                has_no_peer = by_value and len(everyone.nodes) == 1
                is_alone = setting.is_for_one_node and fares_apart and (hidden or has_no_peer)
                if overrides or is_alone or (by_value and is_unique):
                    odd.append(node)
        return odd

    def _has_own_file(self, node: Node, key: HieraKey) -> bool:
        setting = self.setting(node, key)
        return setting is not None and setting.is_for_one_node

    def _find_settings(self, node: Node, key: HieraKey) -> list[Setting]:
        """The one that counts, and those that it hides."""
        autoloader = self._autoloader(node.environment)
        if autoloader.hiera is None:
            return []
        found = list(autoloader.hiera.settings(key.name, variables_of(self._fleet, node)))
        seen = [setting for setting in found if setting]
        if not seen:
            return []
        instance = self._chains.instance(node, key.reader, "") if key.parameter else None
        stored = instance.parameters.get(key.parameter) if instance else None
        written = None if seen[0].text is None else self._filled(node, seen[0].text)
        # Where the catalog holds the value, it has the last word.
        if isinstance(stored, str) and written is not None:
            return seen if stored == written else []
        return seen if found[0] else []

    def _filled(self, node: Node, text: str) -> str | None:
        variable = variables_of(self._fleet, node)
        # Only the hierarchy's facts are sure to have been read.
        return interpolated(text, lambda name: variable(name) or None)

    def _value(self, node: Node, setting: Setting) -> str:
        return self._filled(node, setting.written) or setting.written

    def _group_readers(self, code_name: str) -> dict[str | None, list[Node]]:
        return grouped(self._fleet.instances.of(code_name), lambda node: node.environment)

    def _count_usage(self, key: HieraKey, environment: str | None) -> _Usage:
        readers = self._readers(key.reader).get(environment, ())
        return self._count(key, {node for node in readers if node.audited})

    def _count(self, key: HieraKey, nodes: set[Node]) -> _Usage:
        usage = _Usage(nodes, Counter(), Counter(), Counter())
        for node in nodes:
            setting = self.setting(node, key)
            usage.levels[setting.level if setting else None] += 1
            if setting:
                usage.files[setting.file] += 1
                usage.values[self._value(node, setting)] += 1
        return usage


def variables_of(fleet: Fleet, node: Node) -> Callable[[str], str | None]:
    """Return the function that gives the text of a `%{variable}` on a node, if that is known."""
    autoloader = fleet.manifests.autoloader(node.environment)
    return partial(_variable, autoloader, node, fleet.collectors.scope_of(node))


def hierarchy_facts(autoloader: Autoloader) -> set[str]:
    """The top-level facts that choose a node's data files."""
    facts: set[str] = set()
    if autoloader.hiera:
        for name in autoloader.hiera.variables:
            facts |= fact_roots(name.removeprefix("::"))
            if variable := _top_scope_variable(autoloader, name.removeprefix("::")):
                facts |= Inputs([variable], [autoloader]).facts
    return facts


def _top_scope_variable(autoloader: Autoloader, name: str) -> Variable | None:
    """As it stands once the main manifest has set it."""
    bodies = autoloader.site.top_variables.get(name)
    return Variable(f"::{name}", bodies[0], sys.maxsize) if bodies else None


def _given(declared: Instantiation, parameter: str) -> list[Expression]:
    declaration = declared.caller.declaration
    if parameter == "title":
        return list(declaration.titles)
    named = [each.expression for each in declaration.attributes if each.name == parameter]
    return named or [each.expression for each in declaration.attributes if each.name == "*"]


def _variable(autoloader: Autoloader, node: Node, scope: Scope, written: str) -> str | None:
    name = written.removeprefix("::")
    if name in ("trusted.certname", "clientcert", "facts.clientcert"):
        return node.name
    if name in ("environment", "server_facts.environment"):
        return node.environment
    if not _VARIABLE.fullmatch(name) or node.facts is None:
        return None
    root, site = name.partition(".")[0], autoloader.site
    if root in site.node_variables or (root in site.top_variables and root != name):
        return None
    if variable := _top_scope_variable(autoloader, name):
        computed = Evaluation(scope, autoloader, variable.body, "").value(variable)
        return computed if isinstance(computed, str) else None
    value = node.fact(name)
    if value is None:
        # A bare name that is no fact may be the classifier's.
        is_stored = not fact_roots(name).isdisjoint(scope.fleet_facts)
        return "" if (root == "facts" and is_stored) or root in node.facts else None
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int) else None
