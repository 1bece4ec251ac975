"""The declarations behind some exports, and how each takes one more tag."""

from collections.abc import Iterable
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.fixes import patches
from pdbaudit.fixes.patches import Patch
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests import ExportDeclaration
from pdbaudit.manifests.syntax import ResourceDefault, constant_text, flattened
from pdbaudit.puppet.resources import strings
from pdbaudit.puppet.values import shown


class Declared(NamedTuple):
    file: str  # below --manifests, if it is found there
    line: int
    code: ExportDeclaration | None
    exports: list[Export]


class Tagging(NamedTuple):
    value: str  # of the `tag` attribute afterwards
    patch: Patch


def declarations_of(fleet: Fleet, exports: Iterable[Export]) -> list[Declared]:
    found: dict[tuple[str, int], Declared] = {}
    for (file, at), alike in grouped(exports, lambda each: (each.file, each.location)).items():
        code = fleet.manifests.declaration(file, at.line, at.environment)
        place = (code.path, code.first_line) if code else (at.file, at.line or 0)
        found.setdefault(place, Declared(*place, code, [])).exports.extend(alike)
    return [found[place] for place in sorted(found)]


def has_tag(declared: Declared, tag: str) -> bool:
    """Whether the code gives this tag already, as it does during a rollout."""
    code = declared.code
    if not (code and code.colon and code.tag_text):
        return False
    if tag in code.tag_text:
        return True
    # Without its `::` the variable may be another, so an export must show that it is not.
    prefix = tag.strip('"').partition("$")[0]
    return tag.replace("${::", "${") in code.tag_text and any(
        f"{prefix}{each.node.environment}".lower() in each.tags for each in declared.exports
    )


def tagging(fleet: Fleet, declared: Declared, *tags: str) -> Tagging | str:
    """The edit that adds tags and keeps the others, or why none is sure to."""
    code, sample = declared.code, declared.exports[0]
    assert code
    if code.attributes is None or code.colon is None:
        return "it has several bodies, or a function declares it"
    if fleet.manifests.reads_its_tag(sample.type):
        return f"the code of {sample.type} reads $tag"
    defaults = fleet.manifests.autoloader(sample.node.environment).defaults(sample.type)
    setting_tags = [default for default in defaults if default.names & {"tag", "*"}]
    if any(each.is_override for each in setting_tags) or _is_overridden(fleet, declared):
        return "an override may set its tag"
    if code.tag:
        patch = patches.with_item(code.tag, ", ".join(tags))
        return Tagging(" ".join(map(str.strip, patch.new.splitlines())), patch)
    if any(attribute.name == "*" for attribute in code.attributes):
        return "its `* =>` hash may hold a tag, and Puppet refuses a second"
    stored = {tuple(strings(each.parameters.get("tag"))) for each in declared.exports}
    if stored != {()} and (len(stored) > 1 or stored.isdisjoint(map(_fixed_tags, setting_tags))):
        return "a `tag` there would replace one from a resource default, which is computed"
    items = [*map(shown, stored.pop()), *tags]
    value = f"[{', '.join(items)}]" if len(items) > 1 else items[0]
    return Tagging(value, patches.with_attribute(code.colon, "tag", value))


def _fixed_tags(default: ResourceDefault) -> tuple[str | None, ...]:
    given = [each.expression for each in default.attributes if each.name == "tag"]
    return tuple(map(constant_text, flattened(given)))


def _is_overridden(fleet: Fleet, declared: Declared) -> bool:
    """An export is stored as the collectors of its own node leave it."""
    for export in declared.exports:
        for exported in (True, False):
            for run in fleet.collectors.self_collectors(export, exported=exported):
                for override in run.collector.overrides:
                    if override.name in ("tag", "*") and not override.appends:
                        return True
    return False
