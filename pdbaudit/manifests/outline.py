"""What a node would include and declare, judged from the manifests alone.

It serves nodes that have never compiled, of which PuppetDB can say nothing.
"""

from dataclasses import dataclass, field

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
from pdbaudit.puppet.names import code_name
from pdbaudit.puppet.resources import Ref, normalise_ref

_NAMING_ATTRIBUTES = ("*", "alias", "name", "path")
_ALWAYS_STRINGS = ("title", "name", "certname", "clientcert", "fqdn", "hostname")


@dataclass
class Outline:
    always_uses: set[str] = field(default_factory=set)  # classes and types, outside any condition
    uses: set[str] = field(default_factory=set)
    classes: set[str] = field(default_factory=set)
    # A type, and a name that a reference may find a resource of it by; None if it is computed.
    names: set[tuple[str, str | None]] = field(default_factory=set)
    opaque: bool = False  # it includes or declares what only a compile can tell
    makes_values: bool = False  # it calls a function, or reads another class's variable

    def may_declare(self, type_: str, title: str) -> bool:
        if self.opaque:
            return True
        if type_.lower() == "class":
            return title.lower() in self.classes
        return _name(type_, title) in self.names or _name(type_, None) in self.names

    def add(self, other: "Outline") -> None:
        self.uses |= other.uses
        self.classes |= other.classes
        self.names |= other.names
        self.opaque |= other.opaque

    def add_body(self, body: Body) -> None:
        self.makes_values |= body.makes_values
        if body.inherits is not None:
            self._add_class(body.inherits, always=True)
        for declaration in body.declarations:
            titles = [title for title in flattened(declaration.titles) if title is not DEFAULT]
            if declaration.type is None:
                self.opaque = True
            elif declaration.type == "Class":
                for title in titles:
                    self._add_class(constant_text(title), declaration.always)
            else:
                self._add_resources(declaration.type, titles, declaration)

    def _add_class(self, name: str | None, always: bool) -> None:
        if not name:
            self.opaque = True
            return
        self.classes.add(code_name(name))
        self._use(code_name(name), always)

    def _add_resources(
        self, type_: str, titles: list[Expression], declaration: Declaration
    ) -> None:
        self._use(type_.lower(), declaration.always and any(map(_is_one_title, titles)))
        for title in titles:
            self.names.add(_name(type_, constant_text(title)))
        for attribute in declaration.attributes:
            is_search_path = (type_, attribute.name) == ("Exec", "path")
            is_naming = attribute.name in _NAMING_ATTRIBUTES and not is_search_path
            for value in flattened([attribute.expression]):
                # Any other attribute may be the namevar of a type that a module brings.
                if (text := constant_text(value)) or is_naming:
                    self.names.add(_name(type_, text))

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
        for parsed in autoloader.site.files:
            self._top.add_body(parsed.top)
            for node in parsed.nodes:
                self.nodes.setdefault(node.container, Outline()).add_body(node)

    def roles(self) -> list[str]:
        """The classes of the role module, which a classifier or a fact assigns."""
        roles = []
        for name in ("role", "roles"):
            module = self._autoloader.modules.get(name)
            if module is None:
                continue
            for path in module.files:
                if path != "init.pp":
                    roles.append(f"{name}::{path.removesuffix('.pp').replace('/', '::')}")
        return roles

    def reach(self, start: Outline, *, is_assigned: bool = False) -> Outline:
        """`start` with everything that it leads to. `always_uses` is what it surely leads to.

        If it `is_assigned`, it is what the main manifest's computed include stands for.
        """
        whole = Outline(always_uses=self._top.always_uses | start.always_uses)
        whole.add(self._top)
        if is_assigned:
            whole.opaque = False
        whole.add(start)
        pending = list(whole.uses)
        while pending:
            if found := self.definition(pending.pop()):
                pending += found.uses - whole.uses
                whole.add(found)
        pending = list(whole.always_uses)
        while pending:
            if found := self.definition(pending.pop()):
                pending += found.always_uses - whole.always_uses
                whole.always_uses |= found.always_uses
        for name in whole.uses.difference(self._definitions):
            is_native = not (name in whole.classes or "::" in name or self._autoloader.has(name))
            if not is_native and name.partition("::")[0] != "concat":
                whole.opaque = True
        return whole

    def definition(self, name: str) -> Outline | None:
        if name not in self._definitions and (found := self._autoloader.definition(name)):
            self._definitions[name] = Outline()
            self._definitions[name].add_body(found)
        return self._definitions.get(name)


def _is_one_title(title: Expression) -> bool:
    """Anything else may be an empty array, which declares nothing."""
    if isinstance(title, Call) and title.name == "[]":
        return constant_text(title.arguments[-1]) in _ALWAYS_STRINGS
    if isinstance(title, Variable | Fact):
        return title.name.removeprefix("::") in _ALWAYS_STRINGS
    return isinstance(title, Quoted) or constant_text(title) is not None


def _name(type_: str, name: str | None) -> tuple[str, str | None]:
    return type_.lower(), name and normalise_ref(Ref(type_.capitalize(), name)).title
