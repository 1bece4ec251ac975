"""Which stored parameters of an exported define were there when its own node matched it.

A define gets its defaults when it is evaluated, which is after a collector has taken it. PuppetDB
stores the export as it ends up.
"""

from collections.abc import Mapping

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.manifests.model import ExportDeclaration
from pdbaudit.manifests.syntax import Constant, Parameter
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value

_NEVER_DEFAULTED = ("tag", "alias", "require", "before", "notify", "subscribe")
# For the define that is most often exported without its code at hand.
_KNOWN_DEFAULTS: dict[str, dict[str, Value]] = {"Concat::Fragment": {"order": "10"}}


def default_of(type_: str, name: str, declared: Mapping[str, Parameter] | None) -> Value:
    """The define's default for a parameter: None if it has none, UNKNOWN if it is computed."""
    if name in _NEVER_DEFAULTED or name == "title":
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
    declaration: ExportDeclaration | None,
    declared: Mapping[str, Parameter] | None,
) -> Verdict:
    default = default_of(type_, name, declared)
    is_known = not isinstance(default, Unknown)
    if is_known and default != stored:
        return YES
    if declaration is None or declaration.attributes is None:
        return MAYBE
    written = {each.name: each.expression for each in declaration.attributes}
    if name in written:
        value = written[name]
        # A variable may have been undef.
        return YES if isinstance(value, Constant) and value.value == stored else MAYBE
    return NO if is_known and "*" not in written else MAYBE
