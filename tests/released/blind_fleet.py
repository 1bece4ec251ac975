"""The fleet that blind-spots.state.json is of. It has many blind spots and notices."""


def blind_fleet(fleet):
    """Returns the options that give it to `report`."""
    a, b = fleet.host("a", facts={"dc": "east"}), fleet.host("b", "staging", facts={"dc": "west"})
    factless, edgeless, silent = fleet.host("c"), fleet.host("d"), fleet.host("e")
    factless.facts = silent.compiled = None
    key = a.export("Sshkey", "a", line=7)
    sourced = a.export("Concat::Fragment", "a", inside="texts", target="/a / b", source="/srv/a")
    for host in (b, factless, edgeless):
        host.collect([key])
    b.concat("/a / b")
    b.collect([sourced], inside="unseen")
    edgeless.edges = []
    fleet.host("late").export("Sshkey", "late", line=7)
    fleet.manifest("sender", "class sender {}")
    fleet.manifest("taker", "class taker { Sshkey <<| tag == 'other' |>> }")
    fleet.manifest("broken", "class broken { File <<| ")
    policy = fleet.folder / "policy.toml"
    policy.write_text('[[restrict]]\ntype = "Sshkey"\nto_facts = { dc = "east" }\n')
    intent = "--boundary", "dc", "--local", "sender", "--stale-after", "1m", "--policy", policy
    return [*fleet.write(), *intent]
