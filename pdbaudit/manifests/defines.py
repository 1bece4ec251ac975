"""What a defined type does with the parameters that an export gives it.

`Define` tells which parameters it rejects or lacks, what their defaults come to, and what it
declares. The functions below answer three narrower questions: whether a stored parameter was
written in the export or is only a default, which parameters default to the name of the node that
evaluates the define, and whether the define copes with undef inside an array.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.inputs import ExpressionInputs
from pdbaudit.manifests.layout import read_text
from pdbaudit.manifests.syntax import (
    UNDEF,
    Body,
    Constant,
    Declaration,
    ExportSyntax,
    Expression,
    Parameter,
    Span,
    Variable,
)
from pdbaudit.puppet.core_types import checked_parameters
from pdbaudit.puppet.resources import FRAGMENT, RELATIONSHIPS, Resource, may_wrap, strings
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value

# Every define takes these without declaring them.
METAPARAMETERS = frozenset(
    {"alias", "audit", "loglevel", "name", "noop", "schedule", "stage", "tag", *RELATIONSHIPS}
)
_MAX_DEFINE_DEPTH = 4  # a define may declare itself

_NEVER_DEFAULTED = ("title", "tag", "alias", *RELATIONSHIPS)
# Concat::Fragment is often exported without its module among the manifests.
_KNOWN_DEFAULTS: dict[str, dict[str, Value]] = {"Concat::Fragment": {"order": "10"}}

# `own_name_defaults` evaluates a define on a made-up node, whose names and addresses are all this.
_OWN_NAME = "ownnameoraddress"
_FLAT_FACTS = ("clientcert", "fqdn", "hostname", "ipaddress", "ipaddress6")
_ADDRESSES = dict.fromkeys(("ip", "ip6"), _OWN_NAME)

_DROPPING = r"(?:filter|delete_undef_values|delete|compact|grep|reduce|reject|select)\b"
_TEMPLATE = re.compile(r"""\b(?:template|epp)\s*\(\s*['"]([\w${}]+)/((?:[\w-]+/)*[\w.-]+)['"]""")


class Define(NamedTuple):
    """The code of a defined type in one environment."""

    body: Body
    autoloader: Autoloader

    @classmethod
    def find(cls, autoloader: Autoloader, type_: str) -> "Define | None":
        """Return the define of this name, or None if the environment has none."""
        body = autoloader.definition(type_.lower())
        return cls(body, autoloader) if body and body.container.kind == "define" else None

    def unknown_parameters(self, given: Mapping[str, Value]) -> list[str]:
        """Return the names among `given` that are not parameters of the define."""
        return sorted(given.keys() - self.body.parameters.keys() - METAPARAMETERS)

    def missing_parameters(self, given: Mapping[str, Value]) -> list[str]:
        """Return the required parameters that `given` lacks. An Optional type is no default."""
        missing = []
        for name, parameter in self.body.parameters.items():
            if parameter.default is None and name not in given:
                missing.append(name)
        return missing

    def evaluation(self, scope: Scope) -> Evaluation:
        return Evaluation(scope, self.autoloader, self.body, "")

    def with_defaults(self, title: str, given: Mapping[str, Value]) -> dict[str, Value]:
        """Return the parameters with defaults filled in. What depends on the node is Unknown."""
        values = dict.fromkeys(self.body.parameters, UNKNOWN) | dict(given)
        evaluation = self.evaluation(Scope(title=title, parameters=values))
        for name, parameter in self.body.parameters.items():
            if parameter.default and given.get(name) is None:
                values[name] = evaluation.value(parameter.default)
        return values

    def defaulting_to_title(self, title: str, given: Mapping[str, Value]) -> list[str]:
        """Return the parameters that are not given, and so take the title as their value."""
        completed = self.with_defaults(title, given)
        return [name for name in completed if name not in given and completed[name] == title]

    def refusable_resources(
        self, title: str, given: Mapping[str, Value], depth: int = _MAX_DEFINE_DEPTH
    ) -> Iterator[Resource]:
        """Yield the core types, fragments and tagged resources that the define surely declares.

        Puppet may refuse these for a bad value, path, target or tag. Inner defines are yielded and
        followed too.
        """
        evaluation = None
        for declaration in self.body.declarations:
            type_ = declaration.type
            if not (type_ and declaration.always):
                continue
            inner = Define.find(self.autoloader, type_) if depth and may_wrap(type_) else None
            is_tagged = any(item.name == "tag" for item in declaration.attributes)
            if not (inner or is_tagged or type_ == FRAGMENT or checked_parameters(type_)):
                continue
            if evaluation is None:
                scope = Scope(title=title, parameters=self.with_defaults(title, given))
                evaluation = self.evaluation(scope)
            for resource in _declared_resources(type_, declaration, evaluation):
                yield resource
                if inner:
                    yield from inner.refusable_resources(
                        resource.title, resource.parameters, depth - 1
                    )


def _declared_resources(
    type_: str, declaration: Declaration, evaluation: Evaluation
) -> Iterator[Resource]:
    """Yield the resources of a declaration, as far as their titles are known."""
    # With several bodies, or a splat, it is not known which attributes a title has.
    if len(declaration.titles) != 1 or any(item.name == "*" for item in declaration.attributes):
        return
    parameters = {item.name: evaluation.value(item.expression) for item in declaration.attributes}
    titles = evaluation.value(declaration.titles[0])
    known_titles = list(strings(titles))
    if not known_titles and titles and type_ == FRAGMENT:
        # A fragment's target can be checked even if its title is not known.
        known_titles = [str(titles)]
    for title in known_titles:
        yield Resource(type_, title, parameters)


def default_of(type_: str, name: str, declared: Mapping[str, Parameter] | None) -> Value:
    """Return a define's default for a parameter: None if it has none, UNKNOWN if computed.

    `declared` holds the define's parameters, and is None if its manifest is not here.
    """
    if name in _NEVER_DEFAULTED:
        return None
    if declared is None:
        return _KNOWN_DEFAULTS[type_].get(name) if type_ in _KNOWN_DEFAULTS else UNKNOWN
    default = declared[name].default if name in declared else None
    if default is None:
        return None
    return default.value if isinstance(default, Constant) else UNKNOWN


def was_given(
    type_: str,
    name: str,
    stored: Value,
    declaration: ExportSyntax | None,
    declared: Mapping[str, Parameter] | None,
) -> Verdict:
    """Return YES if the export's declaration sets a stored parameter, and NO if it is a default.

    PuppetDB stores an exported define with its defaults filled in. A collector on the exporting
    node matches it earlier, before it has them.
    """
    default = default_of(type_, name, declared)
    is_known = not isinstance(default, Unknown)
    if is_known and default != stored:
        return YES
    if declaration is None or declaration.attributes is None:
        return MAYBE
    written = {attribute.name: attribute.expression for attribute in declaration.attributes}
    if name in written:
        value = written[name]
        # A variable may have been undef.
        return YES if isinstance(value, Constant) and value.value == stored else MAYBE
    return NO if is_known and "*" not in written else MAYBE


def own_name_defaults(define: Define) -> dict[str, bool]:
    """Return the parameters that default to the evaluating node's name or address.

    Each maps to True if that is the whole value, and to False if it is only a part.
    """
    is_whole_value = {}
    for name, parameter in define.body.parameters.items():
        if parameter.default is None:
            continue
        if parameter.default is UNDEF:
            value = _fallback_for_undef(define, name)
        else:
            value = _value_on_made_up_node(define, parameter.default, {})
        if _OWN_NAME in str(value).lower():
            is_whole_value[name] = value in (_OWN_NAME, [_OWN_NAME])
    return is_whole_value


def _fallback_for_undef(define: Define, name: str) -> Value:
    """Return what the body uses for an undef parameter, as in `pick($host, $fqdn)`, or None.

    Only a value that holds the node's own name or address counts.
    """
    for assigned in define.body.assignments:
        variable = Variable(assigned, define.body, sys.maxsize)
        without = _value_on_made_up_node(define, variable, {name: None})
        given = _value_on_made_up_node(define, variable, {name: "given"})
        if _OWN_NAME in str(without) and _OWN_NAME not in str(given):
            return without
    return None


def _value_on_made_up_node(
    define: Define, expression: Expression, given: Mapping[str, Value]
) -> Value:
    """Evaluate an expression of the define on the made-up node, with these parameters."""
    inputs = ExpressionInputs([expression], [define.autoloader])
    # Any word that the code spells out may be the name of an interface.
    interfaces = dict.fromkeys([*inputs.literal_text.splitlines(), *inputs.words], _ADDRESSES)
    networking = {"fqdn": _OWN_NAME, "hostname": _OWN_NAME, **_ADDRESSES, "interfaces": interfaces}
    facts: dict[str, Value] = {"networking": networking}
    for fact in inputs.facts - {"networking", "trusted"}:
        is_own = fact in _FLAT_FACTS or fact.startswith(("ipaddress_", "ipaddress6_"))
        facts[fact] = _OWN_NAME if is_own else UNKNOWN
    parameters = dict.fromkeys(define.body.parameters, UNKNOWN) | dict(given)
    classes: dict[str, dict[str, Value]] = {name: {} for name in inputs.classes}
    scope = Scope(_OWN_NAME, facts=facts, classes=classes, parameters=parameters)
    return define.evaluation(scope).value(expression)


def type_allows_undef(define: Define, name: str) -> bool:
    """Return whether the parameter's data type admits undef inside an array."""
    parameter = define.body.parameters.get(name)
    pattern = r"(Array|Tuple)\s*\[.*\b(Optional|Undef)\b"
    return bool(parameter and re.search(pattern, str(parameter.type)))


def seems_to_drop_undef(define: Define, name: str) -> bool:
    """Guess whether the define, or a template of it, filters undef out of the parameter.

    This goes by the text, since the parser keeps no call that has a lambda and reads no template.
    """
    parameter = define.body.parameters.get(name)
    if parameter is None:
        return False
    variable = rf"[$@]\{{?{re.escape(name)}\b"
    patterns = (
        rf"{variable}[^\n]*?\s*\.\s*{_DROPPING}",
        rf"\b{_DROPPING}\s*\([^\n]*{variable}",
        rf"{variable}\s*-\s*\[?\s*undef",
        rf"{variable}[^\n]*\|[^|\n]*?(\$?\w+)\s*\|[\s{{<%>-]*(?:next\s+)?(?:if|unless)\b[^{{\n]*\1",
    )
    code = _rest_of_define(parameter.type)
    text = "\n".join([code, *_templates(define, code)])
    return any(re.search(pattern, text) for pattern in patterns)


def _rest_of_define(parameter: Span) -> str:
    """Return a define's source text from this parameter to its closing brace."""
    tokens, depth = parameter.tokens, 1  # The parenthesis of the parameter list is open.
    start = tokens.starts[parameter.first]
    for index in range(parameter.first, len(tokens.kinds)):
        kind = tokens.kinds[index]
        if kind in ("(", "{"):
            depth += 1
        elif kind in (")", "}"):
            depth -= 1
        if kind == "}" and not depth:
            return tokens.source[start : tokens.ends[index]]
    return tokens.source[start:]


def _templates(define: Define, code: str) -> list[str]:
    """Return the text of each readable template that the define's code names."""
    own_module = define.body.container.name.partition("::")[0]
    texts = []
    for module_name, path in _TEMPLATE.findall(code):
        module = define.autoloader.modules.get(own_module if "$" in module_name else module_name)
        if module:
            with suppress(OSError):
                texts.append(read_text(module.home / "templates" / path))
    return texts
