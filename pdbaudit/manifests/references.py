"""The places where manifests name a resource that a node may have only as a copy."""

import re
from dataclasses import dataclass
from functools import cache

from pdbaudit.manifests.autoloader import Deployment
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.layout import ManifestWarning, Module
from pdbaudit.manifests.model import Collector
from pdbaudit.manifests.syntax import (
    Body,
    Expression,
    Quoted,
    ReferenceSyntax,
    Variable,
    flattened,
)
from pdbaudit.puppet.resources import may_wrap
from pdbaudit.puppet.values import Unknown


@dataclass(frozen=True, eq=False)
class WrittenReference:
    code: Collector  # it is resolved as a reader is, with the titles for a query
    use: str  # such as "require"; empty if what becomes of it is not followed
    is_declared_beside: bool  # its class or define declares a resource with the same expression


class References:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._in_file = cache(self._find_in_file)
        self.to = cache(self._find)
        self.unreadable = cache(self._unreadable)

    def _unreadable(self, type_: str) -> list[str]:
        """The manifests that seem to name a resource of this type, and cannot be parsed."""
        paths = []
        for module, path in self._naming(type_):
            if isinstance(self._deployment.read(module, path), ManifestWarning):
                paths.append(path)
        return sorted(paths)

    def _find(self, type_: str) -> list[WrittenReference]:
        """Those to the type and, if it is a define, those that may be to what it declares.

        Nearly every manifest names some File. So outside the define's own module, a manifest is
        searched for an inner resource only if it holds the text with which that title begins.
        """
        files = dict.fromkeys((*place, type_) for place in self._naming(type_))
        for inner, home, beginning in self._inside(type_):
            for module, path in self._naming(inner):
                if module.name == home:
                    files[module, path, inner] = None
            if beginning:
                for module, path in self._naming(inner, beginning):
                    files[module, path, inner] = None
        return [reference for file in files for reference in self._in_file(*file)]

    def _naming(self, type_: str, text: str = "") -> list[tuple[Module, str]]:
        naming = rf"(?i:\b{re.escape(type_)})\[|\bResource\["
        pattern = rf"(?s)\A(?=.*{re.escape(text)}).*?(?:{naming})" if text else naming
        return self._deployment.holding(type_.lower(), pattern)

    def _inside(self, define: str) -> list[tuple[str, str, str]]:
        """What it declares at any depth: the type, the declaring module, how the title begins."""
        found = set()
        for environment in (None, *self._deployment.environments):
            autoloader, pending = self._deployment.autoloader(environment), [define]
            for outer in pending:
                if not (may_wrap(outer) and (body := autoloader.definition(outer.lower()))):
                    continue
                home = outer.lower().partition("::")[0]
                evaluation = Evaluation(Scope(), autoloader, body, home)
                for declaration in body.declarations:
                    if declaration.type is None or declaration.type == "Class":
                        continue
                    for title in map(evaluation.value, flattened(declaration.titles)):
                        pieces = title.pieces if isinstance(title, Unknown) else [str(title)]
                        found.add((declaration.type, home, next(iter(pieces), "")))
                    if declaration.type not in pending:
                        pending.append(declaration.type)
        return sorted(found)

    def _find_in_file(self, module: Module, path: str, type_: str) -> list[WrittenReference]:
        parsed, found = self._deployment.read(module, path), []
        if isinstance(parsed, ManifestWarning):
            return []
        for reference in parsed.references.values():
            if reference.type != type_:
                continue
            span = reference.span
            code = Collector(
                path,
                module,
                self._deployment,
                type=type_,
                exported=False,
                line=span.tokens.line(span.first),
                text=str(span),
                query_text="",
                query_expression=reference.titles,
                overrides=(),
                body=reference.body,
                conditions=reference.conditions,
                offset=span.start,
                span=span,
            )
            found.append(WrittenReference(code, reference.use, _is_declared_beside(reference)))
        return found


def _is_declared_beside(reference: ReferenceSyntax) -> bool:
    body: Body = reference.body
    while body.outer:
        body = body.outer
    declared: set[object] = set()
    for declaration in body.declarations:
        if declaration.type == reference.type:
            declared.update(map(_spelling, flattened(declaration.titles)))
    return declared.issuperset(map(_spelling, flattened([reference.titles])))


def _spelling(title: Expression) -> object:
    if isinstance(title, Variable):
        return f"${title.name}"
    return title.raw if isinstance(title, Quoted) else title
