"""What several tests of the fixes share."""


def write_files(folder, files):
    """Write each text at its path below the folder, and return the folder."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def pool_with_canary(fleet, collected, tagged=False):
    """Add the members a and b, a canary in staging, and a balancer that collects some of them."""
    fleet.manifest("source", "class source { @@host { $trusted['certname']: } }")
    fleet.manifest("sink", "class sink { Host <<| |>> }")
    exports = {}
    for name, environment in ("a", "production"), ("b", "production"), ("canary", "staging"):
        tag = {"tag": f"env_{environment}"} if tagged else {}
        exports[name] = fleet.host(name, environment).export("Host", name, "source", line=1, **tag)
    fleet.host("lb").collect([exports[name] for name in collected], inside="sink")
    return fleet
