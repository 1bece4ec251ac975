"""Which valid YAML Puppet refuses as a hiera.yaml or as data. The answers are Puppet 8's."""

import pytest

from pdbaudit.manifests.hiera_validity import why_config_is_refused, why_data_is_refused


def with_level(level):
    return f"version: 5\nhierarchy: [{{name: a, {level}}}]"


REFUSED_CONFIGS = [
    "version: 5\nhierarchy: oops",
    "version: 5\nhierarchy: [common]",
    "version: 5\nhierarchy: {name: a, path: common.yaml}",
    "version: 5\nhierachy: []",
    "version: 5\ndefaults: oops",
    "version: 5\ndefaults: {datadir: data}",
    "version: 5\nhierarchy: [{path: common.yaml}]",
    "version: 5\nhierarchy: [{name: a, path: a.yaml}, {name: a, path: b.yaml}]",
    "version: 6",
    "version: '5'",
    "version: [5]",
    "version: 4\nhierarchy: [{name: common}]",
    "hierarchy: [{name: a, path: common.yaml}]",
    ":yaml: oops",
    with_level("path: [common.yaml]"),
    with_level("paths: common.yaml"),
    with_level("paths: []"),
    with_level("pth: common.yaml"),
    with_level("path: a.yaml, glob: '*.yaml'"),
    with_level("mapped_paths: [a, b]"),
    with_level("path: a.yaml, data_hash: yaml_data, lookup_key: eyaml_lookup_key"),
    with_level("path: a.yaml, options: {path: b}"),
]
ACCEPTED_CONFIGS = [
    "version: 5",
    ":version: 5",
    "version: 5\ndefaults:\nhierarchy:",
    "version: 5\nhierarchy: [&a {name: a, path: a.yaml}, {<<: *a, name: b}]",
    "version: 5\nplan_hierarchy: [{name: a, path: a.yaml}]",
    "version: 4\nhierarchy: [{name: common, backend: yaml}]",
    ":backends: [yaml, json]\n:json: {':datadir': d}\n:hierarchy: common",
    with_level("mapped_paths: [roles, role, '%{role}.yaml']"),
    with_level("paths: [a.eyaml], lookup_key: eyaml_lookup_key, options: {pkcs7_public_key: k}"),
]
REFUSED_DATA = ["- a", "oops", "a: *b", "a: 2024-01-31", "a: [2024-01-31 10:00:00]"]
REFUSED_DATA += ["a: !ruby/object:Object {}", "lookup_options: oops"]
ACCEPTED_DATA = ["", "---\n", "# none", "{}", "a: &b [1]\nc: *b", "a: '2024-01-31'", "a: :b"]
ACCEPTED_DATA += [
    "a: 2024-01-31-2",
    "a: b\n---\n- c",
    "lookup_options: {}",
    "a: [lookup_options, b]",
]


@pytest.mark.parametrize("text", REFUSED_CONFIGS + ACCEPTED_CONFIGS)
def test_a_config(text):
    assert bool(why_config_is_refused(text)) is (text in REFUSED_CONFIGS)


@pytest.mark.parametrize("text", REFUSED_DATA + ACCEPTED_DATA)
def test_a_data_file(text):
    assert bool(why_data_is_refused(text)) is (text in REFUSED_DATA)


def test_nested_merges_do_not_explode():
    lines = ["a0: &a0 {k: v}"]
    lines += [f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(60)]
    assert why_config_is_refused("\n".join(lines))
