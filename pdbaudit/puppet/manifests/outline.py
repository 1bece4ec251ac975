"""What a node would include and declare, judged from the manifests alone.

It serves nodes that have never compiled, of which PuppetDB can say nothing.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pdbaudit.puppet.manifests.autoloader import Autoloader
from pdbaudit.puppet.manifests.layout import Module, read_text
from pdbaudit.puppet.manifests.lexer import ManifestError, Tokens, tokenize
from pdbaudit.puppet.manifests.syntax import Container, ParsedManifest

_INCLUDING = ("include", "contain", "require")
_DECLARING_AT_RUN_TIME = (
    *("create_resources", "ensure_packages", "ensure_resource", "ensure_resources"),
    *("hiera_include", "stdlib::ensure_packages"),
)


@dataclass
class Outline:
    always_uses: set[str] = field(default_factory=set)  # classes and types, outside any condition
    uses: set[str] = field(default_factory=set)
    classes: set[str] = field(default_factory=set)
    literals: set[str] = field(default_factory=set)
    computed_titles: set[str] = field(default_factory=set)  # by type
    opaque: bool = False  # it includes or declares what only a compile can tell
    makes_values: bool = False  # it calls a function, or reads another class's variable

    def add(self, other: "Outline") -> None:
        self.uses |= other.uses
        self.classes |= other.classes
        self.literals |= other.literals
        self.computed_titles |= other.computed_titles
        self.opaque |= other.opaque

    def may_declare(self, type_: str, title: str) -> bool:
        name = type_.lower()
        if name == "class":
            return self.opaque or title.lower() in self.classes
        titled = title in self.literals or name in self.computed_titles
        return self.opaque or (name in self.uses and titled)


class Outlines:
    def __init__(self, autoloader: Autoloader) -> None:
        self._autoloader = autoloader
        self._read: set[tuple[Module, str]] = set()
        self._definitions: dict[str, Outline] = {}
        self.top = Outline()
        self.nodes: dict[Container, Outline] = {}
        for module in autoloader.main:
            for path in module.files.values():
                self._read_file(module, path)

    def roles(self) -> list[str]:
        """The classes of the role module, which a classifier or a fact assigns."""
        return [
            f"{name}::{path.removesuffix('.pp').replace('/', '::')}"
            for name in ("role", "roles")
            if (module := self._autoloader.modules.get(name))
            for path in module.files
            if path != "init.pp"
        ]

    def reach(self, start: Outline, *, is_assigned: bool = False) -> Outline:
        """`start` with everything that it leads to. `always_uses` is what it surely leads to.

        If it `is_assigned`, it is what the main manifest's computed include stands for.
        """
        whole = Outline()
        whole.add(self.top)
        whole.opaque &= not is_assigned
        whole.add(start)
        whole.always_uses = self.top.always_uses | start.always_uses
        for names, sure in ((whole.always_uses, True), (whole.uses, False)):
            pending = list(names)
            for name in pending:
                if found := self.definition(name):
                    pending += (found.always_uses if sure else found.uses).difference(pending)
                    whole.add(found)
                elif name in whole.classes or "::" in name:
                    whole.opaque |= not name.startswith("concat")
            names.update(pending)
        return whole

    def definition(self, name: str) -> Outline | None:
        for module, path in self._autoloader.autoload_paths(name):
            self._read_file(module, path)
        return self._definitions.get(name)

    def _read_file(self, module: Module, path: str) -> None:
        if (module, path) in self._read:
            return
        self._read.add((module, path))
        parsed = self._autoloader.deployment.read(module, path)
        if isinstance(parsed, ParsedManifest):
            with suppress(OSError, ManifestError):
                self._scan(tokenize(read_text(module.root / path)), parsed, is_main=not module.name)

    def _scan(self, tokens: Tokens, parsed: ParsedManifest, is_main: bool) -> None:
        kinds, node_blocks = tokens.kinds, iter(parsed.nodes)
        # Each open container, with the depth of braces at which its body stands.
        stack = [(self.top if is_main else Outline(), 0)]
        depth = parentheses = 0
        opening: Outline | None = None
        for index, kind in enumerate(kinds[:-2]):
            outline, body = stack[-1]
            if kind in ("class", "define") and kinds[index + 1] == "word":
                opening = self._definitions.setdefault(_name(tokens, index + 1), Outline())
            elif kind == "node" and kinds[index + 1] not in ("=>", ":", ",", "]", ")"):
                node = next(node_blocks, None)
                opening = self.nodes.setdefault(node.container, Outline()) if node else None
            elif kind in ("(", ")"):
                parentheses += 1 if kind == "(" else -1
            elif kind == "{":
                depth += 1
                if opening is not None and not parentheses:
                    stack.append((opening, depth))
                    opening = None
            elif kind == "}":
                if depth == body and len(stack) > 1:
                    stack.pop()
                depth -= 1
            elif opening is None:
                _note(tokens, index, outline, sure=depth == body)
            elif kind == "inherits":
                _use_class(opening, _name(tokens, index + 1), sure=True)
            elif kinds[index + 1] == "(" and parentheses:
                opening.makes_values = True


def _note(tokens: Tokens, index: int, outline: Outline, sure: bool) -> None:
    kind, following = tokens.kinds[index], tokens.kinds[index + 1]
    if (literal := _literal(tokens, index)) is not None:
        outline.literals.add(literal)
    is_call = kind in ("word", "type") and (following == "(" or tokens.kinds[index - 1] == ".")
    outline.makes_values |= is_call or (kind == "variable" and "::" in tokens.text(index))
    if kind == "class" and following == "{":
        _use_class(outline, _literal(tokens, index + 2), sure)
    elif kind == "word" and following != "=>":
        word = _name(tokens, index)
        if word in _INCLUDING:
            for name in _arguments(tokens, index + 1):
                _use_class(outline, name, sure)
        elif following == "{":
            outline.uses.add(word)
            outline.always_uses.update([word] if sure else [])
            if _has_computed_title(tokens, index + 2):
                outline.computed_titles.add(word)
        outline.opaque |= word in _DECLARING_AT_RUN_TIME


def _use_class(outline: Outline, name: str | None, sure: bool) -> None:
    if name is None:
        outline.opaque = True
        return
    name = name.removeprefix("::").lower()
    outline.classes.add(name)
    outline.uses.add(name)
    outline.always_uses.update([name] if sure else [])


def _arguments(tokens: Tokens, index: int) -> Iterator[str | None]:
    """The names in `include a, 'b'`, with None for one that is computed."""
    while True:
        while tokens.kinds[index] in ("(", "["):
            index += 1
        if tokens.kinds[index] in ("]", "end"):
            return
        yield None if tokens.kinds[index + 1] == "(" else _literal(tokens, index)
        if tokens.kinds[index + 1] != ",":
            return
        index += 2


def _has_computed_title(tokens: Tokens, index: int) -> bool:
    """Whether a declaration's titles are anything but one literal."""
    if _literal(tokens, index) is None or tokens.kinds[index + 1] != ":":
        return True
    depth = 1
    for kind in tokens.kinds[index:]:
        depth += (kind == "{") - (kind == "}")
        if not depth or kind == ";":
            return kind == ";"
    return False


def _name(tokens: Tokens, index: int) -> str:
    return tokens.text(index).removeprefix("::").lower()


def _literal(tokens: Tokens, index: int) -> str | None:
    kind, text = tokens.kinds[index], tokens.text(index)
    if kind == "single" or (kind == "double" and "$" not in text):
        return text[1:-1]
    return text if kind == "word" else None
