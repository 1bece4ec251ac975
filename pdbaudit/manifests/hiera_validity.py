"""Tells why Puppet would refuse a hiera.yaml or a data file that is valid YAML.

The rules are those of Puppet's `hiera_config.rb` and `yaml_data` function. The Structs below are
the schemas of hiera.yaml in versions 3, 4 and 5. No reason quotes a value, since it may be a
secret.
"""

import re
from typing import Annotated, Any, Literal

import msgspec
import yaml

_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Texts = Annotated[list[_Text], msgspec.Meta(min_length=1)]
_FUNCTION_KEYS = {"data_hash", "lookup_key", "data_dig", "hiera3_backend", "v4_data_hash"}
_LOCATION_KEYS = {"path", "paths", "glob", "globs", "uri", "uris", "mapped_paths"}
# libyaml is many times faster, and is the parser that Puppet uses.
_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NOTHING = ("", "~", "null", "false")
_DATE_OR_TIME = re.compile(r"\d{4}-[01]?\d-[0-3]?\d((T|\s+)\d\d?:\d\d:\d\d[-+.:\dZ ]*)?")
_RUBY_OBJECT = re.compile(r"!ruby/(?!sym)")


class _Defaults5(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    datadir: _Text = ""
    data_hash: _Text = ""
    lookup_key: _Text = ""
    data_dig: _Text = ""
    options: dict[str, Any] = {}


class _Level5(_Defaults5, kw_only=True):
    name: _Text
    hiera3_backend: _Text = ""
    v4_data_hash: _Text = ""
    path: _Text = ""
    paths: _Texts = []
    glob: _Text = ""
    globs: _Texts = []
    uri: _Text = ""
    uris: _Texts = []
    mapped_paths: tuple[_Text, _Text, _Text] | None = None


class _Version5(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[5]
    defaults: _Defaults5 | None = None
    hierarchy: list[_Level5] | None = None
    plan_hierarchy: list[_Level5] = []
    default_hierarchy: list[_Level5] = []


class _Level4(msgspec.Struct, forbid_unknown_fields=True):
    name: _Text
    backend: Literal["yaml", "json", "hocon"]
    datadir: _Text = ""
    path: _Text = ""
    paths: list[_Text] = []


class _Version4(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[4]
    datadir: _Text | None = None
    hierarchy: list[_Level4] | None = None


class _Version3(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[3] | None = None
    backends: _Text | list[_Text] | None = None
    hierarchy: _Text | list[_Text] | None = None
    logger: _Text | None = None
    merge_behavior: Literal["deep", "deeper", "native"] | None = None
    deep_merge_options: dict[str, str | bool] | None = None


class ConfigLoader(yaml.SafeLoader):
    """Reads a Ruby symbol such as `:hierarchy` as a string, as Puppet does for a key."""

    def construct_scalar(self, node: Any) -> str:
        return str(super().construct_scalar(node)).removeprefix(":")

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Without this, nested `<<` merges grow exponentially.
        node.value = list(dict(node.value).items())


def without_tabs(text: str) -> str:
    """Make each tab a space. Puppet allows tabs between words, and `yaml.SafeLoader` does not."""
    return text.replace("\t", " ")


def why_config_is_refused(text: str) -> str:
    """Return why Puppet refuses this hiera.yaml, or "". Raises YAMLError if it does not parse."""
    list(yaml.parse(text, _FAST_LOADER))  # This raises on a tab that indents, as Puppet does.
    config = yaml.load(without_tabs(text), ConfigLoader)
    if config is None:
        return ""
    if not isinstance(config, dict):
        return "it holds no hash"
    try:
        if config.get("version") == 4:
            msgspec.convert(config, _Version4)
        elif config.get("version") in (3, None):
            _check_version_3(config)
        else:
            _check_version_5(config)
    except ValueError as error:
        return f"Puppet refuses it: {error}"
    return ""


def _check_version_3(config: dict[str, Any]) -> None:
    """Raise ValueError if the config is not valid. Each backend may have a hash of options."""
    backends = msgspec.convert({"backends": config.get("backends")}, _Version3).backends or "yaml"
    settings = dict(config)
    for backend in [backends] if isinstance(backends, str) else backends:
        if not isinstance(settings.pop(backend, {}), dict):
            raise ValueError("the options of a backend are no hash")
    msgspec.convert(settings, _Version3)


def _check_version_5(config: dict[str, Any]) -> None:
    """Raise ValueError if the config is not valid."""
    msgspec.convert(config, _Version5)
    defaults = config.get("defaults")
    if defaults is None:
        defaults = {"data_hash": "yaml_data"}
    for key in ("hierarchy", "default_hierarchy"):
        levels = config.get(key)
        if levels is None:
            levels = [{"name": "Common"}] if key == "hierarchy" else []
        if len({level["name"] for level in levels}) < len(levels):
            raise ValueError("two levels have one name")
        for level in levels:
            if len(level.keys() & _FUNCTION_KEYS or defaults.keys() & _FUNCTION_KEYS) != 1:
                raise ValueError("a level needs exactly one of data_hash, lookup_key and data_dig")
            if len(level.keys() & _LOCATION_KEYS) > 1:
                raise ValueError("a level has more than one kind of path")
            if {"path", "uri"} & {*level.get("options", ()), *defaults.get("options", ())}:
                raise ValueError("`path` and `uri` are no options")


def why_data_is_refused(text: str) -> str:
    """Return why Puppet refuses this YAML data, or "". Raises YAMLError if it does not parse.

    Only the parser's events are read, so that neither aliases nor deep nesting can cost much.
    """
    anchors, is_top, is_lookup_options = set(), True, False
    for event in yaml.parse(text, _FAST_LOADER):
        if not isinstance(event, yaml.NodeEvent):
            continue
        is_plain = isinstance(event, yaml.ScalarEvent) and not (event.style or event.tag)
        value = getattr(event, "value", "")
        is_hash = isinstance(event, yaml.MappingStartEvent)
        is_alias, is_nothing = isinstance(event, yaml.AliasEvent), is_plain and value in _NOTHING
        if is_top and not (is_hash or is_nothing):
            return "it holds no hash"
        if is_lookup_options and not (is_hash or is_nothing or is_alias):
            return "Puppet refuses lookup_options that are no hash"
        if is_alias and event.anchor not in anchors:
            return "Puppet refuses an alias that has no anchor"
        if is_plain and _DATE_OR_TIME.fullmatch(value):
            return "Puppet refuses a date without quotes"
        if _RUBY_OBJECT.match(getattr(event, "tag", None) or ""):
            return "Puppet refuses a Ruby object"
        anchors.add(event.anchor)
        is_top = False
        is_lookup_options = value == "lookup_options" and not getattr(event.start_mark, "column", 0)
    return ""
