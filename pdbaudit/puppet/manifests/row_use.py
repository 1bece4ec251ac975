"""Which parameters a lambda reads from the rows that a `puppetdb_query` returns."""

import re
from collections.abc import Sequence

from pdbaudit.puppet.manifests.syntax import Call, CollectorSyntax, Expression, Loop, Variable

_PARAMETERS = r"""\[['"]parameters['"]\]"""
_KEY = r"""\[['"](\w+)['"]\]"""


def note_row_use(readers: Sequence[CollectorSyntax], loop: Loop, source: str) -> None:
    """It goes by the lambda's `source`, since the code inside strings is not parsed until used."""
    rows = _assigned(loop.over)
    if not (isinstance(rows, Call) and rows.arguments and loop.body.parameters):
        return
    row = re.escape(list(loop.body.parameters)[-1])
    code = re.sub(r"(?m)^\s*#.*", "", source)
    names = re.findall(rf"\$(\w+)\s*=\s*\${row}{_PARAMETERS}(?!\[)", code)
    holders = "|".join([row + _PARAMETERS, *names])
    for reader in readers:
        if reader.query_expression is rows.arguments[0]:
            reader.parameters_read.update(re.findall(rf"\$\{{?(?:{holders}){_KEY}", code))


def _assigned(expression: Expression) -> Expression:
    """The value of a variable that is set once, or else the expression itself."""
    if not isinstance(expression, Variable):
        return expression
    assignments = expression.body.assignments.get(expression.name, ())
    return assignments[0].value if len(assignments) == 1 else expression
