"""Which code includes or declares which, judged from the manifests alone.

`Outlines` looks downwards: what a node block or class would include and declare. That serves nodes
that have never compiled, of which PuppetDB knows nothing. `Callers` looks upwards: where a class is
included or a define is declared, so that a finding can point at the site's own code.
"""

from dataclasses import dataclass, field
from functools import cache

from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.syntax import (
    DEFAULT,
    Body,
    Call,
    Container,
    Declaration,
    Expression,
    Fact,
    Quoted,
    Variable,
    constant_text,
    flattened,
)
from pdbaudit.puppet.resources import Ref, code_name, normalise_ref

_NAMING_ATTRIBUTES = ("*", "alias", "name", "path")
_ALWAYS_STRINGS = ("title", "name", "certname", "clientcert", "fqdn", "hostname")


@dataclass
class Outline:
    """The classes and resources that some code includes and declares."""

    always_uses: set[str] = field(default_factory=set)  # those of `uses` under no condition
    uses: set[str] = field(default_factory=set)  # classes and resource types, in lower case
    classes: set[str] = field(default_factory=set)
    # A type, and a name that a reference may find a resource of it by; None if it is computed.
    names: set[tuple[str, str | None]] = field(default_factory=set)
    is_incomplete: bool = False  # only a compile can tell all that it includes or declares
    makes_values: bool = False  # it calls a function, or reads another class's variable

    def may_declare(self, type_: str, title: str) -> bool:
        """Tell whether the code may declare a resource that this reference would find."""
        if self.is_incomplete:
            return True
        if type_.lower() == "class":
            return title.lower() in self.classes
        return _name_entry(type_, title) in self.names or _name_entry(type_, None) in self.names

    def add(self, other: "Outline") -> None:
        """Add what other code may use and declare. `always_uses` stays as it is."""
        self.uses |= other.uses
        self.classes |= other.classes
        self.names |= other.names
        self.is_incomplete |= other.is_incomplete

    def add_body(self, body: Body) -> None:
        """Add the declarations of a class, a define, a node block or top scope."""
        self.makes_values |= body.makes_values
        if body.inherits is not None:
            self._add_class(body.inherits, always=True)
        for declaration in body.declarations:
            titles = [title for title in flattened(declaration.titles) if title is not DEFAULT]
            if declaration.type is None:
                self.is_incomplete = True
            elif declaration.type == "Class":
                for title in titles:
                    self._add_class(constant_text(title), declaration.always)
            else:
                self._add_resources(declaration.type, titles, declaration)

    def _add_class(self, name: str | None, always: bool) -> None:
        if not name:
            self.is_incomplete = True
            return
        self.classes.add(code_name(name))
        self._use(code_name(name), always)

    def _add_resources(
        self, type_: str, titles: list[Expression], declaration: Declaration
    ) -> None:
        has_title = any(_is_one_title(title) for title in titles)
        self._use(type_.lower(), declaration.always and has_title)
        for title in titles:
            self.names.add(_name_entry(type_, constant_text(title)))
        for attribute in declaration.attributes:
            is_search_path = (type_, attribute.name) == ("Exec", "path")
            is_naming = attribute.name in _NAMING_ATTRIBUTES and not is_search_path
            for value in flattened([attribute.expression]):
                # Any other attribute may be the namevar of a type that a module brings.
                text = constant_text(value)
                if text or is_naming:
                    self.names.add(_name_entry(type_, text))

    def _use(self, name: str, always: bool) -> None:
        self.uses.add(name)
        if always:
            self.always_uses.add(name)


class Outlines:
    """The outlines of one environment's main manifests, node blocks, classes and defines."""

    def __init__(self, autoloader: Autoloader) -> None:
        self._autoloader = autoloader
        self._definitions: dict[str, Outline] = {}
        self._top = Outline()
        self.nodes: dict[Container, Outline] = {}
        for parsed in autoloader.main_manifests.files:
            self._top.add_body(parsed.top)
            for node in parsed.nodes:
                self.nodes.setdefault(node.container, Outline()).add_body(node)

    def roles(self) -> list[str]:
        """Return the classes of the role module, which a classifier or a fact assigns."""
        roles = []
        for name in ("role", "roles"):
            module = self._autoloader.modules.get(name)
            if module is None:
                continue
            for path in module.files:
                if path != "init.pp":
                    roles.append(f"{name}::{path.removesuffix('.pp').replace('/', '::')}")
        return roles

    def expand(self, start: Outline, *, is_assigned: bool = False) -> Outline:
        """Return the outline of top scope and `start`, with all that they include and declare.

        A computed include at top scope, such as `include "role::${role}"`, makes an outline
        incomplete. Pass `is_assigned` if `start` is that role, so that nothing is left unknown.
        """
        whole = Outline(always_uses=self._top.always_uses | start.always_uses)
        whole.add(self._top)
        if is_assigned:
            whole.is_incomplete = False
        whole.add(start)
        pending = list(whole.uses)
        while pending:
            if inner := self.definition(pending.pop()):
                pending += inner.uses - whole.uses
                whole.add(inner)
        pending = list(whole.always_uses)
        while pending:
            if inner := self.definition(pending.pop()):
                pending += inner.always_uses - whole.always_uses
                whole.always_uses |= inner.always_uses
        # A class or define whose code is not here may declare anything, except concat's own.
        # A name without `::` that is no class and has no manifest is taken for a native type.
        for name in whole.uses.difference(self._definitions):
            is_native = not (name in whole.classes or "::" in name or self._autoloader.has(name))
            if not is_native and name.partition("::")[0] != "concat":
                whole.is_incomplete = True
        return whole

    def definition(self, name: str) -> Outline | None:
        """Return the outline of one class or define alone, or None if its code is not here."""
        if name not in self._definitions and (body := self._autoloader.definition(name)):
            self._definitions[name] = Outline()
            self._definitions[name].add_body(body)
        return self._definitions.get(name)


def _is_one_title(title: Expression) -> bool:
    """Tell whether a title is surely a string, and not an empty array that declares nothing."""
    if isinstance(title, Call) and title.name == "[]":
        return constant_text(title.arguments[-1]) in _ALWAYS_STRINGS
    if isinstance(title, Variable | Fact):
        return title.name.removeprefix("::") in _ALWAYS_STRINGS
    return isinstance(title, Quoted) or constant_text(title) is not None


def _name_entry(type_: str, name: str | None) -> tuple[str, str | None]:
    """Return the entry of `Outline.names` for a resource, in the form that Puppet compares."""
    return type_.lower(), name and normalise_ref(Ref(type_.capitalize(), name)).title


@dataclass(frozen=True, eq=False)
class Caller:
    """A place that includes a class or declares a define.

    If the declaration has no type and no line, it is a function such as `create_resources`, which
    may declare anything.
    """

    body: Body
    declaration: Declaration
    file: str  # from its module or environment down
    installed: bool  # by a Puppetfile, so that the site does not own it

    @property
    def line(self) -> int:
        return self.declaration.line or 0


class Callers:
    """Finds the callers of a class or define in one environment: `callers.of(name)`."""

    def __init__(self, autoloader: Autoloader) -> None:
        self.autoloader = autoloader
        self.of = cache(self._find)
        self.at = cache(self._find_at)

    def _find(self, name: str) -> list[Caller]:
        """Return the callers of a name. Only the manifests that mention it are parsed."""
        callers = []
        for module, path, parsed in self.autoloader.mentioning(name):
            file, installed = module.short_path(path), self.autoloader.installs(module)
            for body in (*parsed.definitions.values(), *parsed.nodes, parsed.top):
                if body.container.name == name:
                    continue
                named = [each for each in body.declarations if _declares(each, name)]
                # Any `create_resources` or the like may declare the name. One stands for all.
                computed = [each for each in body.declarations if each.type is None][:1]
                callers += [Caller(body, each, file, installed) for each in named + computed]
        return callers

    def _find_at(self, name: str, file: str, line: int) -> Caller | None:
        """Return the caller behind a resource that a catalog places at this file and line."""
        above = [each for each in self.of(name) if each.file == file and each.line <= line]
        return max(reversed(above), key=lambda caller: caller.line, default=None)

    def leading_to(self, name: str, installed: bool) -> set[str]:
        """Return this class or define, and the code through which the site gives it values.

        That is each caller that may pass parameters, and each caller of installed code, repeatedly.
        """
        names, pending = {name}, [(name, installed)]
        while pending:
            inner, is_installed = pending.pop()
            for caller in self.of(inner):
                container, declaration = caller.body.container, caller.declaration
                if not container.is_class_or_define or container.name in names:
                    continue
                # A plain `include` of the site's own class cannot change its values.
                if is_installed or declaration.type != "Class" or declaration.attributes:
                    names.add(container.name)
                    pending.append((container.name, caller.installed))
        return names


def _declares(declaration: Declaration, name: str) -> bool:
    """Tell whether a declaration includes this class, or declares this define."""
    if declaration.type != "Class":
        return code_name(declaration.type or "") == name
    titles = flattened(declaration.titles)
    return any(code_name(constant_text(title) or "") == name for title in titles)
