"""Looking up collectors and exports, before and after a simulated change."""

import pytest

from pdbaudit.manifests import parse_collector
from pdbaudit.manifests.hiera import HieraFiles, read_data_files
from pdbaudit.puppet.resources import code_name_of_manifest
from tests.manifests.helpers import read_site, write_files


def lines(items):
    return [item.line for item in items]


def test_collectors_of_a_type_follow_a_change(tmp_path):
    manifests = read_site(tmp_path, "File <<| |>>\nFile <| |>\nHost <<| |>>\nFile <<| |>>")
    first, last = manifests.collectors_of("File")
    assert lines(manifests.collectors_of("File", exported=False)) == [2]
    new = parse_collector("Host <<| |>>", replacing=first)
    changed = manifests.changed([first], [new])
    assert list(changed.collectors_of("File")) == [last]
    assert lines(changed.collectors_of("Host")) == [1, 3]
    assert lines(manifests.collectors_of("Host")) == [3]
    assert not manifests.collectors_of("User")


def test_a_declaration_is_found_by_any_of_its_lines_until_it_is_removed(tmp_path):
    manifests = read_site(tmp_path, "@@file {\n'a':\n}\n\n@@host { 'b': }")
    server_path = "/etc/puppet/code/environments/production/manifests/site.pp"
    file, host = manifests.exports
    found = [manifests.declaration(server_path, line, "production") for line in range(7)]
    assert found == [None, file, file, file, None, host, None]
    changed = manifests.changed([file], [])
    assert changed.declaration(server_path, 1, "production") is None
    assert [(e.path, e.first_line) for e in changed.exports] == [("manifests/site.pp", 5)]


@pytest.mark.parametrize(
    ("path", "is_seen"),
    [
        ("ssh/manifests/init.pp", True),
        ("ssh/manifests/server_old.pp", False),
        ("ssh.bak/manifests/server.pp", False),
        ("old-ssh/manifests/server.pp", False),
    ],
)
def test_a_copy_of_a_class_where_puppet_does_not_look_is_not_loaded(tmp_path, path, is_seen):
    code = "class ssh::server { Sshkey <<| |>> }"
    real = "modules/ssh/manifests/server.pp"
    manifests = read_site(tmp_path, "", {real: code, f"modules/{path}": code})
    seen = {each.path: manifests.sees(each, None) for each in manifests.collectors}
    assert seen == {real: True, f"modules/{path}": is_seen}


def test_the_only_definition_of_a_class_counts_wherever_it_stands(tmp_path):
    files = {"modules/ssh/manifests/other.pp": "class ssh::server { Sshkey <<| |>> }"}
    manifests = read_site(tmp_path, "", files)
    assert manifests.sees(manifests.collectors[0], None)


def test_a_reference_is_found_after_a_string_that_holds_a_hash_sign(tmp_path):
    manifests = read_site(tmp_path, "file { '/a': content => '# ours', require => Host['db'] }")
    assert [reference.use for reference in manifests.references.to("Host")] == ["require"]


@pytest.mark.parametrize(("file", "name"), [("init", "m"), ("service/init", "m::service::init")])
def test_only_the_top_init_is_named_after_its_folder(tmp_path, file, name):
    path = f"modules/m/manifests/{file}.pp"
    manifests = read_site(tmp_path, "", {path: "class { File <<| "})
    assert [warning.path for warning in manifests.unreadable_in([], [name])] == [path]
    assert code_name_of_manifest(f"/etc/puppet/code/{path}") == name


def test_hiera_files_may_have_tabs_between_words_and_a_second_document(tmp_path):
    files = {
        "hiera.yaml": "version: 5\t\nhierarchy:\n- name: a\t# all\n  paths: [a.yaml, b.yaml]",
        "data/a.yaml": "other: 1\t\nkey:\ttop\nneeds: Host[db]",
        "data/b.yaml": "key: bottom\n---\n",
    }
    write_files(tmp_path, files)
    settings = HieraFiles(tmp_path).settings("key", lambda name: None)
    assert [(each.line, each.written) for each in settings] == [(2, "top"), (1, "bottom")]
    (file,) = read_data_files(tmp_path, tmp_path, tmp_path)
    assert (file.problem, file.references) == ("", (("host", "db"),))


def test_a_hiera_yaml_that_is_indented_with_tabs_does_not_parse(tmp_path):
    write_files(tmp_path, {"hiera.yaml": "version: 5\ndefaults:\n\tdata_hash: yaml_data"})
    (file,) = read_data_files(tmp_path, tmp_path, tmp_path)
    assert file.problem == "it does not parse"
