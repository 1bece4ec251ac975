"""Collectors that take what they do not mean to."""

import pytest


def collect_by_web(fleet, path, inside, other_query=None, **parameters):
    """Return the alarms when a proxy collects by the tag 'web'.

    profile::web gives that tag to one File, and includes the class `inside`, which exports `path`.
    """
    web = fleet.host("a")
    web.include(inside, by=web.include("profile::web"))
    meant = web.export("File", "/etc/pool/a", "profile::web", tag="web")
    other = web.export("File", path, inside, line=2, **parameters)
    fleet.manifest("taker", "class taker { File <<| tag == 'web' |>> }")
    fleet.host("proxy").collect([meant, other])
    if other_query:
        fleet.manifest("vault", f"class vault {{ File <<| {other_query} |>> }}")
        fleet.host("vault").collect([other], "vault")
    return fleet.alarms()


@pytest.mark.parametrize(
    ("path", "inside", "other_query", "parameters", "fires"),
    [
        ("/etc/jobs/a", "backup", None, {"tag": "job"}, True),
        ("/etc/jobs/a", "backup", "tag == 'backup'", {}, True),
        ("/etc/pool/b", "profile::web", "tag == 'canary'", {"tag": "canary"}, True),
        ("/etc/jobs/a", "backup", None, {"tag": ["job", "web"]}, False),
        ("/etc/jobs/a", "backup", None, {"tag": "web::job"}, False),
        ("/etc/pool/b", "backup", None, {}, False),
        ("/etc/certs/a", "profile::web", None, {}, False),
    ],
)
def test_a_tag_that_is_only_inherited(fleet, path, inside, other_query, parameters, fires):
    alarms = collect_by_web(fleet, path, inside, other_query, **parameters)
    assert alarms == ([("accidental-match", path, "a", "proxy")] if fires else [])


def test_an_inherited_tag_is_info_beside_the_tagged_files(fleet):
    assert collect_by_web(fleet, "/etc/pool/b", "backup") == []
    assert fleet.guesses("accidental-match") == ["they go to /etc/pool, as the tagged ones do"]


@pytest.mark.parametrize(
    ("tag", "code", "fires"),
    [
        (["peer", "from_a"], "Host <<| tag != 'from_a' |>>", True),
        ("peer", "Host <<| tag != 'a' |>>", True),
        ("from_a", "Host <<| tag != 'from_a' |>>", False),
        (["peer", "from_a"], "Host <<| tag != 'retired' |>>", False),
        (["peer", "from_a"], "Host <<| tag != 'from_a' and title != 'a' |>>", False),
        (["peer", "from_a"], "Host <<| tag != 'from_a' |>> Host <<| title == 'a' |>>", False),
    ],
)
def test_a_negated_tag_and_the_nodes_own_export(fleet, tag, code, fires):
    fleet.manifest("taker", f"class taker {{ {code} }}")
    host = fleet.host("a")
    host.collect([host.export("Host", "a", tag=tag)])
    alarms = fleet.alarms("--check", "accidental-match")
    assert alarms == ([("accidental-match", "a", "a", "a")] if fires else [])


@pytest.mark.parametrize(
    ("declared", "other_query", "fires"),
    [
        ("address { 'ring': }", "tag == 'admin'", True),
        ("address { ['Ring', 'spare']: }", "tag == 'admin'", True),
        ("address { 'ring': tag => 'ring' }", "tag == 'admin'", False),
        ("tag 'ring' address { 'spare': }", "tag == 'admin'", False),
        ("address { 'ring': }", "tag == 'other'", False),
    ],
)
def test_a_tag_from_the_title_of_an_instance(fleet, declared, other_query, fires):
    fleet.manifest("base", f"class base {{ {declared} }}")
    fleet.manifest("taker", "class taker { Host <<| tag == 'ring' |>> }")
    fleet.manifest("vault", f"class vault {{ Host <<| {other_query} |>> }}")
    host = fleet.host("a")
    instance = host.add(host.include("base"), "Address", "ring", at=("base/manifests/init.pp", 1))
    at = "address/manifests/init.pp", 1
    other = host.add(instance, "Host", "a-admin", {"tag": "admin"}, at, exported=True)
    meant = host.export("Host", "a-ring", tag="ring")
    fleet.host("peer").collect([meant, other])
    fleet.host("vault").collect([other] if "admin" in other_query else [], "vault")
    alarms = fleet.alarms("--check", "accidental-match")
    assert alarms == ([("accidental-match", "a-admin", "a", "peer")] if fires else [])


def add_endpoint(fleet, name, inherited, line=1, **parameters):
    """Add a host whose instance of a define, which has the `inherited` tags, exports a Host."""
    host = fleet.host(name)
    at = "base/manifests/init.pp", 1
    instance = host.add(host.include("base"), "Endpoint", name, {"tag": inherited}, at)
    at = "endpoint/manifests/init.pp", line
    return host.add(instance, "Host", name, parameters, at, exported=True)


@pytest.mark.parametrize(
    ("public_tags", "in_define", "has_plain_instance", "fires"),
    [
        (["public"], True, False, True),
        (["public"], False, True, True),
        (["public"], False, False, False),
        (["public", "internal"], True, False, False),
    ],
)
def test_an_instances_tag_contradicts_the_exports_own(
    fleet, public_tags, in_define, has_plain_instance, fires
):
    fleet.manifest("taker", "class taker { Host <<| tag == 'public' |>> }")
    fleet.manifest("vault", "class vault { Host <<| tag == 'internal' |>> }")
    internal = [add_endpoint(fleet, "admin", ["public"], tag="internal")]
    if has_plain_instance:
        internal.append(add_endpoint(fleet, "db", [], tag="internal"))
    if in_define:
        public = add_endpoint(fleet, "shop", [], tag=public_tags)
    else:
        public = fleet.host("shop").export("Host", "shop", tag=public_tags)
    fleet.host("edge").collect([public, internal[0]])
    fleet.host("inner").collect(internal, "vault")
    alarms = fleet.alarms("--check", "accidental-match")
    assert alarms == [("accidental-match", "admin", "admin", "edge")] * fires
    if not (in_define or has_plain_instance):
        assert fleet.guesses("accidental-match") == ["every instance of the define has that tag"]
