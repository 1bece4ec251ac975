"""misaddressed: exports that name one node and reach others."""

import pytest


@pytest.mark.parametrize(("receivers", "alarms"), [(["db1", "db2"], 2), (["monitor"], 0)])
def test_a_name_is_an_address_only_if_the_named_node_receives_it(fleet, receivers, alarms):
    vault = fleet.host("vault")
    exports = [vault.export("Notify", f"about {name}") for name in ("db1", "db2")]
    for name in ("db1", "db2", "monitor"):
        fleet.host(name).collect(exports if name in receivers else [])
    assert [check for check, *_ in fleet.alarms()] == ["misaddressed"] * alarms


def test_a_few_addressed_exports_among_many_are_info(fleet):
    vault = fleet.host("vault")
    titles = ["for db1", "for db2", "motd", "issue"]
    exports = [vault.export("Notify", title) for title in titles]
    for name in ("db1", "db2"):
        fleet.host(name).collect(exports)
    assert fleet.alarms() == []
    assert fleet.guesses("misaddressed") == ["no more than half of the family name a node"]


def test_a_word_in_every_title_is_no_address_though_a_node_has_that_name(fleet):
    fleet.host("backup")
    vault = fleet.host("vault")
    exports = [vault.export("Notify", f"allow backup of {name}") for name in ("db1", "db2")]
    for name in ("db1", "db2"):
        fleet.host(name).collect(exports)
    assert [check for check, *_ in fleet.alarms()] == ["misaddressed"] * 2
