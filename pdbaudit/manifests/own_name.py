"""The parameters of a define that fall back on the name or address of the node evaluating it."""

import sys
from collections.abc import Mapping

from pdbaudit.manifests.defines import Define
from pdbaudit.manifests.evaluation import Scope
from pdbaudit.manifests.inputs import Inputs
from pdbaudit.manifests.syntax import UNDEF, Expression, Variable
from pdbaudit.puppet.values import UNKNOWN, Value

# The code is evaluated on a made-up node, every name and address of which is this.
_MARK = "ownnameoraddress"
_FLAT_FACTS = ("clientcert", "fqdn", "hostname", "ipaddress", "ipaddress6")
_ADDRESSES = dict.fromkeys(("ip", "ip6"), _MARK)


def own_name_defaults(define: Define) -> dict[str, bool]:
    """For each such parameter, whether the name or address is the whole of its value."""
    found = {}
    for name, parameter in define.body.parameters.items():
        if parameter.default is None:
            continue
        if parameter.default is UNDEF:
            value = _fallback(define, name)
        else:
            value = _value(define, parameter.default, {})
        if _MARK in str(value).lower():
            found[name] = value in (_MARK, [_MARK])
    return found


def _fallback(define: Define, name: str) -> Value:
    """What the body puts in the place of undef, as `pick($host, $fqdn)` does."""
    for assigned in define.body.assignments:
        variable = Variable(assigned, define.body, sys.maxsize)
        without = _value(define, variable, {name: None})
        if _MARK in str(without) and _MARK not in str(_value(define, variable, {name: "given"})):
            return without
    return None


def _value(define: Define, expression: Expression, given: Mapping[str, Value]) -> Value:
    inputs = Inputs([expression], [define.autoloader])
    # Any word that the code spells out may be the name of an interface.
    interfaces = dict.fromkeys([*inputs.literal_text.splitlines(), *inputs.words], _ADDRESSES)
    networking = {"fqdn": _MARK, "hostname": _MARK, **_ADDRESSES, "interfaces": interfaces}
    facts: dict[str, Value] = {"networking": networking}
    for fact in inputs.facts - {"networking", "trusted"}:
        is_own = fact in _FLAT_FACTS or fact.startswith(("ipaddress_", "ipaddress6_"))
        facts[fact] = _MARK if is_own else UNKNOWN
    parameters = dict.fromkeys(define.body.parameters, UNKNOWN) | dict(given)
    classes: dict[str, dict[str, Value]] = {name: {} for name in inputs.classes}
    scope = Scope(_MARK, facts=facts, classes=classes, parameters=parameters)
    return define.evaluation(scope).value(expression)
