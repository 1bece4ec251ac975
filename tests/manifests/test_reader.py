"""Looking up collectors and exports, before and after a simulated change."""

from pdbaudit.manifests import parse_collector
from tests.manifests.helpers import read_site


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
