"""What a define makes of the parameters that it is given, on whichever node evaluates it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.syntax import Body, Declaration
from pdbaudit.puppet.resources import FRAGMENT, RELATIONSHIPS, Resource, may_wrap, strings
from pdbaudit.puppet.values import UNKNOWN, Value

# Every define takes these without declaring them.
METAPARAMETERS = frozenset(
    {"alias", "audit", "loglevel", "name", "noop", "schedule", "stage", "tag", *RELATIONSHIPS}
)
_DEEPEST = 4


class Define(NamedTuple):
    """A define in one environment."""

    body: Body
    autoloader: Autoloader

    @classmethod
    def find(cls, autoloader: Autoloader, type_: str) -> "Define | None":
        body = autoloader.definition(type_.lower())
        return cls(body, autoloader) if body and body.container.kind == "define" else None

    def unknown(self, given: Mapping[str, Value]) -> list[str]:
        """Those of the given parameters that it does not have."""
        return sorted(given.keys() - self.body.parameters.keys() - METAPARAMETERS)

    def missing(self, given: Mapping[str, Value]) -> list[str]:
        """The parameters that it requires and is not given. An Optional type is no default."""
        missing = []
        for name, parameter in self.body.parameters.items():
            if parameter.default is None and name not in given:
                missing.append(name)
        return missing

    def evaluation(self, scope: Scope) -> Evaluation:
        return Evaluation(scope, self.autoloader, self.body, "")

    def completed(self, title: str, given: Mapping[str, Value]) -> dict[str, Value]:
        """The parameters with their defaults. What depends on the node is Unknown."""
        values = dict.fromkeys(self.body.parameters, UNKNOWN) | dict(given)
        evaluation = self.evaluation(Scope(title=title, parameters=values))
        for name, parameter in self.body.parameters.items():
            if parameter.default and given.get(name) is None:
                values[name] = evaluation.value(parameter.default)
        return values

    def defaulting_to_title(self, title: str, given: Mapping[str, Value]) -> list[str]:
        completed = self.completed(title, given)
        return [name for name in completed if name not in given and completed[name] == title]

    def refusable_resources(
        self, title: str, given: Mapping[str, Value], depth: int = _DEEPEST
    ) -> Iterator[Resource]:
        """The Files, fragments and tagged resources that it surely declares, at any depth."""
        evaluation = None
        for declaration in self.body.declarations:
            type_ = declaration.type
            if not (type_ and declaration.always):
                continue
            inner = Define.find(self.autoloader, type_) if depth and may_wrap(type_) else None
            is_tagged = any(each.name == "tag" for each in declaration.attributes)
            if not (inner or is_tagged or type_ in ("File", FRAGMENT)):
                continue
            if evaluation is None:
                scope = Scope(title=title, parameters=self.completed(title, given))
                evaluation = self.evaluation(scope)
            for resource in _declared(type_, declaration, evaluation, whole=inner is not None):
                yield resource
                if inner:
                    yield from inner.refusable_resources(
                        resource.title, resource.parameters, depth - 1
                    )


def _declared(
    type_: str, declaration: Declaration, evaluation: Evaluation, whole: bool
) -> Iterator[Resource]:
    # With several bodies, or a splat, it is not known which attributes a title has.
    if len(declaration.titles) != 1 or any(each.name == "*" for each in declaration.attributes):
        return
    parameters = {}
    for attribute in declaration.attributes:
        if whole or attribute.name in ("name", "path", "target", "tag", "tagging"):
            parameters[attribute.name] = evaluation.value(attribute.expression)
    titles = evaluation.value(declaration.titles[0])
    # A fragment's title has no bearing on its target.
    for title in strings(titles) or ([str(titles)] if type_ == FRAGMENT and titles else []):
        yield Resource(type_, title, parameters)
