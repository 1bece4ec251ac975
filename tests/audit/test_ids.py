"""A finding keeps its id for as long as its cause lasts."""


def test_an_id_survives_moved_lines_and_added_hosts(fleet):
    fleet.sharing(["[B]\nloc = 1\n", "[B]\nloc = 2\n"])
    before = {row["id"] for row in fleet.rows("leaks")}
    fleet.hosts.clear()
    fleet.sharing([f"[B]\nloc = {number}\n" for number in range(3)], line=40)
    assert {row["id"] for row in fleet.rows("leaks")} == before


def test_an_id_never_passes_to_another_declaration_in_the_class(fleet):
    sender = fleet.host("a", "staging")
    exports = [sender.export("Notify", name, line=n) for n, name in enumerate("xyz", 1)]
    taker = fleet.host("b")
    taker.collect(exports)
    before = {row["title"]: row["id"] for row in fleet.rows("leaks")}
    for host in (sender, taker):
        host.remove("Notify", "x")
    assert len(set(before.values())) == 3
    assert {row["title"]: row["id"] for row in fleet.rows("leaks")}.items() < before.items()
