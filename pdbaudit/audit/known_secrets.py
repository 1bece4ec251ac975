"""This module finds the secret values in catalogs, so that they are masked wherever they appear."""

import inspect
from collections.abc import Iterable

from pdbaudit.checks import BY_NAME
from pdbaudit.common.masking import masker
from pdbaudit.common.secrets import Secret, secrets_in, secrets_in_text
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.puppet.resources import Resource


def learn_secrets(catalogs: Catalogs, exports: Iterable[Resource] = ()) -> None:
    """Teach the Masker the secrets in each title and parameter. A Fleet keeps `exports` apart."""
    resources = [*exports, *catalogs.exports, *catalogs.resources]
    secrets: list[Secret] = []
    for resource in resources:
        secrets += secrets_in_text(resource.title)
        secrets += secrets_in(resource.parameters, "")
    names = {*catalogs.code_names, *(f"{each.type} {each.file}" for each in resources)}
    for node in catalogs.nodes:
        names.add(f"{node.name} {node.environment}")
    # The manuals hold the words of pdbaudit's own messages.
    for name, check in BY_NAME.items():
        names.add(f"{name} {inspect.getdoc(inspect.getmodule(check.find))}")
    masker().spare(names)
    masker().learn(secrets)
