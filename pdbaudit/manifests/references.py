"""Finds where the manifests refer to resources of a type, as in `require => Host['db']`.

A node may have such a resource only because it collects it. Its compile then fails if the collector
stops matching, so a change to a collector is checked against these references.
"""

import re
from dataclasses import dataclass
from functools import cache

from pdbaudit.manifests.autoloader import Deployment
from pdbaudit.manifests.collectors import Collector
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.layout import ManifestWarning, Module
from pdbaudit.manifests.syntax import Expression, Quoted, Variable, flattened
from pdbaudit.puppet.resources import may_wrap
from pdbaudit.puppet.values import Unknown


@dataclass(frozen=True, eq=False)
class WrittenReference:
    """A resource reference in a manifest."""

    code: Collector  # shaped like a query call, so that `queries_sent` yields its titles
    use: str  # such as "require"; empty if what becomes of it is not followed
    is_declared_beside: bool  # its class or define declares a resource with the same expression


class References:
    """Searches all environments for references: `references.to(type_)`."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._in_file = cache(self._find_in_file)
        self.to = cache(self._find)
        self.unreadable = cache(self._unreadable)

    def _unreadable(self, type_: str) -> list[str]:
        """Return the manifests that seem to refer to this type, and cannot be parsed."""
        paths = []
        for module, path in self._manifests_naming(type_):
            if isinstance(self._deployment.read(module, path), ManifestWarning):
                paths.append(path)
        return sorted(paths)

    def _find(self, type_: str) -> list[WrittenReference]:
        """Return the references to a type and, if it is a define, to what it may declare.

        Nearly every manifest names some File. So outside the define's own module, a manifest is
        searched for an inner resource only if it holds the text with which that title begins.
        """
        files = dict.fromkeys((*place, type_) for place in self._manifests_naming(type_))
        for inner, home, beginning in self._declared_inside(type_):
            for module, path in self._manifests_naming(inner):
                if module.name == home:
                    files[module, path, inner] = None
            if beginning:
                for module, path in self._manifests_naming(inner, beginning):
                    files[module, path, inner] = None
        references = []
        for module, path, referenced_type in files:
            references += self._in_file(module, path, referenced_type)
        return references

    def _manifests_naming(self, type_: str, text: str = "") -> list[tuple[Module, str]]:
        """Return the manifests that seem to refer to the type, and that hold `text` too."""
        naming = rf"(?i:\b{re.escape(type_)})\[|\bResource\["
        pattern = rf"(?s)\A(?=.*{re.escape(text)}).*?(?:{naming})" if text else naming
        return self._deployment.search(type_.lower(), pattern)

    def _declared_inside(self, define: str) -> list[tuple[str, str, str]]:
        """Return what a define declares at any depth: (type, module, start of the title)."""
        declared = set()
        for environment in (None, *self._deployment.environments):
            autoloader, pending = self._deployment.autoloader(environment), [define]
            for outer in pending:
                body = autoloader.definition(outer.lower()) if may_wrap(outer) else None
                if body is None:
                    continue
                home = outer.lower().partition("::")[0]
                evaluation = Evaluation(Scope(), autoloader, body, home)
                for declaration in body.declarations:
                    if declaration.type is None or declaration.type == "Class":
                        continue
                    for expression in flattened(declaration.titles):
                        title = evaluation.value(expression)
                        pieces = title.pieces if isinstance(title, Unknown) else [str(title)]
                        declared.add((declaration.type, home, next(iter(pieces), "")))
                    if declaration.type not in pending:
                        pending.append(declaration.type)
        return sorted(declared)

    def _find_in_file(self, module: Module, path: str, type_: str) -> list[WrittenReference]:
        parsed = self._deployment.read(module, path)
        if isinstance(parsed, ManifestWarning):
            return []
        references = []
        for expression, syntax in parsed.references.items():
            if syntax.type == type_:
                code = Collector(path, module, self._deployment, **vars(syntax))
                use = parsed.uses.get(expression, "")
                references.append(WrittenReference(code, use, _is_declared_beside(code)))
        return references


def _is_declared_beside(reference: Collector) -> bool:
    """Tell whether the reference's own class or define declares each title, spelt the same."""
    assert reference.query_expression
    declared: set[object] = set()
    for declaration in reference.body.outermost.declarations:
        if declaration.type == reference.type:
            declared.update(_spelling(title) for title in flattened(declaration.titles))
    return all(_spelling(title) in declared for title in flattened([reference.query_expression]))


def _spelling(title: Expression) -> object:
    """Return a key that is equal for the same variable or the same double-quoted text."""
    if isinstance(title, Variable):
        return f"${title.name}"
    return title.raw if isinstance(title, Quoted) else title
