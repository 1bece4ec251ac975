"""What a lambda reads from the rows that a `puppetdb_query` returns."""

import re
from collections.abc import Sequence

from pdbaudit.manifests.syntax import Call, CollectorSyntax, Expression, Loop, Variable

_PARAMETERS = r"""\[['"]parameters['"]\]"""
_KEY = r"""\[['"](\w+)['"]\]"""
# What is read here is allowed to be missing.
_GUARD = re.compile(r"\b(?:if|elsif|unless|case)\b[^{]*|\bpick\w*\(.*")
_THEN_UNIQUE = re.compile(r"(?:\s*\.(?:sort|flatten))*\s*\.unique")


def note_row_use(readers: Sequence[CollectorSyntax], loop: Loop, source: str, body: slice) -> None:
    """It goes by the lambda's text, since code inside strings is not parsed until it is used."""
    rows = _assigned(loop.over)
    if not (isinstance(rows, Call) and rows.arguments and loop.body.parameters):
        return
    reader = next((each for each in readers if each.query_expression is rows.arguments[0]), None)
    if reader is None:
        return
    row, use = re.escape(list(loop.body.parameters)[-1]), reader.row_use
    code = re.sub(r"(?m)^\s*#.*", "", source[body])
    use.columns.update(re.findall(rf"\$\{{?{row}{_KEY}", code))
    use.drops_repeats |= bool(_THEN_UNIQUE.match(source, body.stop))

    aliases = re.findall(rf"\$(\w+)\s*=\s*\${row}{_PARAMETERS}(?!\[)", code)
    parameter = re.compile(rf"\$\{{?(?:{'|'.join([row + _PARAMETERS, *aliases])}){_KEY}")
    optional = parameter.findall(" ".join(_GUARD.findall(code)))
    use.parameters.update(set(parameter.findall(code)).difference(optional))


def _assigned(expression: Expression) -> Expression:
    """The value of a variable that is set once, or else the expression itself."""
    if not isinstance(expression, Variable):
        return expression
    assignments = expression.body.assignments.get(expression.name, ())
    return assignments[0].value if len(assignments) == 1 else expression
