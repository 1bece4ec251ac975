"""Takes the secrets out of `Catalogs`, for `snapshot --mask-secrets`.

Each secret gives way to a stand-in, such as masked3f09..., which is a hash of it under a key that
stays on this machine. So equal secrets stay equal and different ones different, in one snapshot and
from one to the next, and nobody without the key can test a guess.
"""

import hmac
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from pdbaudit.common.masking import is_mistakable, masker
from pdbaudit.common.secrets import (
    Secret,
    holds_a_name,
    named_items,
    secrets_in,
    secrets_in_text,
    stand_in_prefix,
)
from pdbaudit.fleet.catalogs import Catalogs, StoredExport
from pdbaudit.puppet.resources import REFERENCE, RELATIONSHIPS, SCAFFOLDING, Ref, Resource, strings

R = TypeVar("R", bound=Resource)


def mask_catalogs(catalogs: Catalogs, key: bytes) -> Catalogs:
    """Return the catalogs without their secrets, which the command's Masker must have learned."""
    fact_secrets: list[Secret] = []
    for node in catalogs.nodes:
        fact_secrets += secrets_in(node.facts or {}, "")
    masker().spare(_words_that_are_also_names(catalogs, fact_secrets))
    masker().learn(fact_secrets)

    stand_ins = _StandIns(key)
    expansions = {}
    for ref, children in catalogs.expansions.items():
        expansions[stand_ins.in_ref(ref)] = {stand_ins.in_ref(child) for child in children}
    resources = [stand_ins.in_resource(resource) for resource in catalogs.resources]
    return replace(
        catalogs,
        nodes=[replace(node, facts=stand_ins.in_value(node.facts)) for node in catalogs.nodes],
        exports=[stand_ins.in_export(export) for export in catalogs.exports],
        resources=resources,
        containers=[stand_ins.in_ref(ref) for ref in catalogs.containers],
        expansions=expansions,
        masked_with=stand_ins.digest(f"masked after {catalogs.masked_with}"),
    )


def _words_that_are_also_names(catalogs: Catalogs, fact_secrets: list[Secret]) -> Iterator[str]:
    """Yield the plain words that are masked only where they stand as a secret.

    The manifests spell such a word out, as in `user => guest` or `tag == 'admin'`. To mask it there
    would show what its stand-in stands for, and would part exports from their collectors.
    """
    found = list(fact_secrets)
    names, titles = set(), set()
    for resource in (*catalogs.exports, *catalogs.resources):
        found += secrets_in(resource.parameters, "")
        titles.add(resource.title)
        for parameter, value in resource.parameters.items():
            if parameter == "tag" or holds_a_name(parameter):
                names.update(strings(value))
    certain = {secret.value for secret in found if secret.is_certain}
    all_titles = "\n".join(titles).lower()
    for word in {secret.value for secret in found if is_mistakable(secret.value)}:
        if word in names or (word not in certain and word.lower() in all_titles):
            yield word


class _StandIns:
    """Each method of _StandIns that is named `in_` returns its argument with stand-ins in it."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._in_lower_case: dict[str, str] = {}
        # Many nodes have the same facts and parameters.
        self._in_string = lru_cache(1 << 16)(self._in_string_once)

    def digest(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(errors="surrogatepass"), "sha256").hex()[:20]

    def _stand_in(self, secret: str) -> str:
        digest = self.digest(secret)
        # A number stays one, so that a receiver's Integer takes it.
        is_number = secret.isascii() and secret.isdigit()
        stand_in = str(int(digest[:15], 16)) if is_number else stand_in_prefix(secret) + digest
        self._in_lower_case[secret.lower()] = stand_in
        return stand_in

    def _in_string_once(self, text: str, name: str, outer_name: str) -> str:
        # A reference must go on naming its resource, so the bracket is no part of a secret.
        if name in RELATIONSHIPS and (reference := REFERENCE.fullmatch(text)):
            return str(self.in_ref(Ref(reference[1], reference[2])))
        return masker().replace(text, secrets_in(text, name, outer_name), self._stand_in)

    def in_value(self, value: Any, name: str = "", outer_name: str = "") -> Any:
        if isinstance(value, str):
            return self._in_string(value, name, outer_name)
        if type(value) is int:
            text = self._in_string(str(value), name, outer_name)
            return value if text == str(value) else int(self._stand_in(str(abs(value))))
        if not isinstance(value, dict | list):
            return value
        items = [self.in_value(*item) for item in named_items(value, name, outer_name)]
        if isinstance(value, list):
            return items
        # The names of parameters and of facts are the code's, but a hash's keys may be anything.
        keys = [self._in_string(key, "", "") for key in value] if name else value
        return dict(zip(keys, items, strict=True))

    def in_ref(self, ref: Ref) -> Ref:
        if ref.type in SCAFFOLDING:
            return ref
        title = masker().replace(ref.title, secrets_in_text(ref.title), self._stand_in)
        return Ref(ref.type, title)

    def in_resource(self, resource: R) -> R:
        title, parameters = self.in_ref(resource.ref).title, self.in_value(resource.parameters)
        return replace(resource, title=title, parameters=parameters)

    def in_export(self, export: StoredExport) -> StoredExport:
        masked = self.in_resource(export)
        # Puppet makes tags in lower case, of titles among others, and they must go on matching.
        tags = set()
        for tag in export.tags:
            tags.add(masker().replace(tag, (), self._stand_in_for_tag))
        return replace(masked, tags=frozenset(tags))

    def _stand_in_for_tag(self, secret: str) -> str:
        return self._in_lower_case.get(secret) or self._stand_in(secret)
