"""`pdbaudit fix`: its patch, applied by the real tools."""

import shutil

import pytest

from tests.support.machine import pdbaudit
from tests.support.patching import MAY_GO_UNCOLLECTED, apply_patch
from tests.support.site_case import SITE_NAMES, SITES

TAG = '"env_${::environment}"'
SOURCE = "class source {\n  @@host { $trusted['certname']:\n    tag => 'a',\n  }\n}\n"
SINK = "class sink {\n  Host <<| |>>\n}\n"
SINK_FILE = "environments/production/modules/sink/manifests/init.pp"


def pool(fleet):
    """Add a balancer in production, with a member there and a canary in staging."""
    fleet.manifest("source", SOURCE)
    fleet.manifest("sink", SINK)
    members = fleet.host("a", facts={"dc": "x"}), fleet.host("canary", "staging", facts={"dc": "x"})
    exports = [host.export("Host", host.name, "source", line=2, tag="a") for host in members]
    fleet.host("lb", facts={"dc": "x"}).collect(exports, inside="sink")
    return fleet


def run_fix(fleet, *args, code=None, policy=""):
    """Run `fix` with a boundary between environments. `code` lists the --manifests folders."""
    folders = code or [fleet.folder / "code"]
    flags = [word for folder in folders for word in ("--manifests", folder)]
    (fleet.folder / "policy.toml").write_text(MAY_GO_UNCOLLECTED + policy)
    flags += "--policy", fleet.folder / "policy.toml"
    return pdbaudit("fix", "--from", fleet.archive(), "--boundary", "environment", *flags, *args)


def both_steps(fleet, *args, code=None):
    """Return the patch of step 1, and that of step 3."""
    return [run_fix(fleet, *args, "--step", step, code=code).stdout_bytes for step in "13"]


def apply_all(patches, folder):
    for patch in patches:
        apply_patch(patch, folder)


def manifests_in(folder):
    """Return the bytes of each manifest below a folder."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.pp")}


@pytest.mark.parametrize("name", sorted(set(SITE_NAMES) - {"no-catalogs"}))
def test_the_steps_of_each_site_apply_one_after_the_other(name, tmp_path):
    site = shutil.copytree(SITES / name / "site", tmp_path / "site")
    command = "fix", "--from", SITES / name / "puppetdb.tgz", "--manifests", site
    before, result = manifests_in(site), pdbaudit(*command)
    assert manifests_in(site) == before
    if not result.stdout:
        assert "No patch" in result.stderr or result.exit_code == 3
        return
    patches = [result.stdout_bytes]
    if "two deploys" in result.stderr:
        patches.append(pdbaudit(*command, "--step", "3").stdout_bytes)
    apply_all(patches, site)
    assert manifests_in(site) != before


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r\n", 2),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"{\n  H", b"{ H"),
        lambda text: text.replace(b"  Host", b"/* \xe9\xe8 \xe2\x82 \xc3\xa9 */ Host"),
        lambda text: text.replace(b",\n", b", # \xfc\n"),
        lambda text: text.replace(b"  ", b"\t").replace(b"tag =>", b"tag     =>"),
        lambda text: text.replace(b"|>>\n}\n", b"|>> }").rstrip(),
        lambda text: text + b"# \x0c \xe2\x80\xa8 \x85\n",
    ],
    ids=["crlf", "mixed", "bom", "latin-1", "latin-1 after", "tabs", "no newline", "form feed"],
)
def test_a_file_stays_as_it_was_saved(fleet, saved):
    code = pool(fleet).code()
    plain = shutil.copytree(code, fleet.folder / "plain")
    apply_all(both_steps(fleet), plain)
    for path, text in manifests_in(code).items():
        (code / path).write_bytes(saved(text))

    for step in "13":
        run_fix(fleet, "--step", step, "-o", fleet.folder / "out.patch")
        apply_patch((fleet.folder / "out.patch").read_bytes(), code)

    assert manifests_in(code) == {path: saved(text) for path, text in manifests_in(plain).items()}
    assert f"Host <<| tag == {TAG} |>>".encode() in (code / SINK_FILE).read_bytes()


@pytest.mark.parametrize("name", ["my modules", 'a"b\\c', "módulos", "a\tb"])
def test_a_linked_module_is_edited_once_where_it_is(fleet, name):
    code = pool(fleet).code()
    shutil.move(code / "environments/production/modules", code / name)
    shutil.rmtree(code / "environments/staging/modules")
    for environment in "production", "staging":
        (code / "environments" / environment / "modules").symlink_to(f"../../{name}")

    apply_patch(run_fix(fleet).stdout_bytes, code)

    assert f"tag => ['a', {TAG}],\n" in (code / name / "source/manifests/init.pp").read_text()


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_collector_that_environments_link_to_is_proven_in_each(fleet, is_linked):
    member, _, _ = pool(fleet).hosts
    wanted = member.export("Host", "shared", "other")
    fleet.host("staging-lb", "staging").collect([wanted], inside="sink")
    policy = '[[allow]]\nreceiver = "staging-lb"\nreason = "meant"\n'
    code = fleet.code()
    if is_linked:
        shutil.rmtree(code / "environments/staging/modules/sink")
        (code / "environments/staging/modules/sink").symlink_to("../../production/modules/sink")

    patch = run_fix(fleet, "--step", "3", policy=policy).stdout

    assert (f"+  Host <<| tag == {TAG} |>>" in patch) is not is_linked


def test_edits_in_two_folders_apply_from_above_them(fleet):
    fleet.manifest("source", SOURCE.replace("'a'", TAG))
    fleet.manifest("sink", SINK)
    fleet.manifest("own", "class own { @@file { $x: } }")
    fleet.manifest("own_sink", "class own_sink { File <<| |>> }")
    hosts = fleet.host("a"), fleet.host("canary", "staging")
    exports = [
        e.export("Host", e.name, "source", line=2, tag=f"env_{e.environment}") for e in hosts
    ]
    fleet.host("lb").collect(exports, inside="sink")
    exports = [host.export("File", f"/{host.name}", "own") for host in hosts]
    for host in hosts:
        host.collect(exports, inside="own_sink")
    one, two = fleet.code() / "environments/production/modules", fleet.folder / "two"
    shutil.move(one / "sink", two / "sink")

    result = run_fix(fleet, "--local", "own", code=[one, two])

    assert result.stderr.endswith(f"patch -p1 -d {fleet.folder} < PATCH\n")
    apply_patch(result.stdout_bytes, fleet.folder)
    assert TAG in (two / "sink/manifests/init.pp").read_text()
    assert "@@" not in (one / "own/manifests/init.pp").read_text()


def test_fixes_meet_in_one_tag_and_one_query(fleet):
    balancer = pool(fleet).hosts[-1]
    far = fleet.host("far", facts={"dc": "y"}).export("Host", "far", "source", line=2, tag="a")
    balancer.collect([far], inside="sink")
    code = fleet.code()

    apply_all(both_steps(fleet, "--boundary", "dc"), code)

    side = "\"dc_${facts['dc']}\""
    assert f"Host <<| tag == {side} and tag == {TAG} |>>" in (code / SINK_FILE).read_text()
    source = code / SINK_FILE.replace("sink", "source")
    assert f"tag => ['a', {side}, {TAG}],\n" in source.read_text()


def test_a_fix_that_counts_on_another_collector_is_not_joined_with_its_fix(fleet):
    """Either collector takes `both`, so each may let it go, but not the two."""
    balancer = fleet.host("lb")
    member, canary = fleet.host("a"), fleet.host("canary", "staging")
    for name in "one", "two":
        fleet.manifest(name, f"class {name} {{ @@host {{ $x: tag => '{name}' }} }}")
        fleet.manifest(f"{name}_sink", f"class {name}_sink {{ Host <<| tag == '{name}' |>> }}")
        exports = [
            host.export("Host", f"{name}-{host.name}", name, line=1, tag=name)
            for host in (member, canary)
        ]
        balancer.collect(exports, inside=f"{name}_sink")
    balancer.collect(
        [member.export("Host", "both", "third", tag=["one", "two"])], inside="one_sink"
    )
    fleet.code()

    result = run_fix(fleet, "--step", "3")

    assert result.stdout.count("+class one_sink") + result.stdout.count("+class two_sink") == 1
    assert "no collector may be left to take what is meant" in result.stderr


@pytest.mark.parametrize(("name", "clashes"), [("dc", True), ("zone", False)])
def test_two_tags_that_begin_alike_are_not_joined(fleet, name, clashes):
    """As `dc_x` and `dc_y`, either side of one boundary would pass for a side of the other."""
    fleet.manifest("source", SOURCE)
    fleet.manifest("sink", SINK)
    exports = []
    for host, site, backup in ("a", "x", "y"), ("b", "y", "y"), ("c", "x", "x"):
        member = fleet.host(host, facts={"site": {"dc": site}, "backup": {name: backup}})
        exports.append(member.export("Host", host, "source", line=2, tag="a"))
    balancer = fleet.host("lb", facts={"site": {"dc": "x"}, "backup": {name: "y"}})
    balancer.collect(exports, inside="sink")
    fleet.code()

    result = run_fix(fleet, "--boundary", "site.dc", "--boundary", f"backup.{name}", "--step", "3")

    assert result.stdout.count("tag == ") == (1 if clashes else 2)
    assert ("its tag could not be told from" in result.stderr) is clashes


@pytest.mark.parametrize(("title", "clashes"), [("x", True), ("y", False)])
def test_two_exports_that_would_be_duplicates_do_not_both_become_local(fleet, title, clashes):
    """Each is a define that wraps a fragment, and so far they are applied on different nodes."""
    exporter = fleet.host("a")
    exporter.concat("/f")
    for name, wrapped in ("one", "x"), ("two", title):
        type_ = f"{name.capitalize()}::Entry"
        fleet.manifest(name, f"class {name} {{ @@{name}::entry {{ 'a': }} }}")
        fleet.manifest(f"{name}_sink", f"class {name}_sink {{ {type_} <<| |>> }}")
        fleet.manifest(f"{name}::entry", f"define {name}::entry {{}}")
        fleet.manifest("local", "class local {}")
        receiver = fleet.host(f"takes-{name}")
        receiver.concat("/f")
        receiver.collect([exporter.export(type_, "a", name)], inside=f"{name}_sink")
        parameters, at = {"target": "/f", "content": name}, (f"{name}/manifests/entry.pp", 2)
        receiver.add_fragment(receiver.find(type_, "a"), wrapped, parameters, at)
    fleet.code()

    result = run_fix(fleet, "--local", "one", "--local", "two")

    assert result.stdout.count("\n+class") == (1 if clashes else 2)
    assert ("with the other fixes, removing its @@ would stop a" in result.stderr) is clashes


def test_the_last_step_is_the_same_before_and_after_the_first(fleet):
    code = pool(fleet).code()
    last = run_fix(fleet, "--step", "3").stdout
    apply_patch(run_fix(fleet, "--step", "1").stdout_bytes, code)
    assert run_fix(fleet, "--step", "3").stdout == last != ""


def test_of_two_deploys_only_the_first_is_printed_unasked(fleet):
    code = pool(fleet).code()
    first = run_fix(fleet)
    assert "tag => [" in first.stdout and "<<|" not in first.stdout
    assert "--step 3" in first.stderr

    apply_patch(first.stdout_bytes, code)
    too_early = run_fix(fleet)
    assert (too_early.exit_code, too_early.stdout) == (1, "")
    assert "--step 3 once the exporters have run" in too_early.stderr


@pytest.mark.parametrize("module", ["sink", "source", "other"])
def test_an_installed_module_is_patched_only_for_a_named_finding(fleet, module):
    code = pool(fleet).code()
    (code / "environments/production/Puppetfile").write_text(f"mod 'acme-{module}', '1.0.0'\n")
    (finding,) = fleet.json("leaks", "--boundary", "environment")["findings"]

    unasked, named = run_fix(fleet), run_fix(fleet, finding["id"])

    is_edited = module != "other"
    assert (unasked.exit_code, bool(unasked.stdout)) == ((1, False) if is_edited else (0, True))
    assert ("Name its id" in unasked.stderr) is is_edited
    assert (named.exit_code, bool(named.stdout)) == (0, True)
    assert (f"The Puppetfile installs {module}," in named.stderr) is is_edited


@pytest.mark.parametrize(("distance", "context"), [(1, 0), (2, 1), (3, 2), (4, 3)])
def test_the_context_stops_short_of_a_secret(fleet, distance, context):
    padding = "# nothing\n"
    secret = "$db_password = 'Tr0mbone-invented'\n"
    text = f"class sink {{\n{padding * 5}Host <<| |>>\n{padding * (distance - 1)}{secret}}}\n"
    pool(fleet).manifest("sink", text)
    code = fleet.code()

    result = run_fix(fleet, "--step", "3")

    assert "Tr0mbone" not in result.output
    assert f"@@ -{7 - context},{2 * context + 1} " in result.stdout
    assert ("--unidiff-zero" in result.stderr) is (context == 0)
    assert ("Tr0mbone" in run_fix(fleet, "--step", "3", "--show-values").stdout) is (distance < 4)
    apply_patch(result.stdout_bytes, code, *["--unidiff-zero"] * (context == 0))
    assert (code / SINK_FILE).read_text() == text.replace("<<| ", f"<<| tag == {TAG} ")


@pytest.mark.parametrize(("value", "is_secret"), [("'Tr0mbone-invented'", True), ("$pw", False)])
def test_a_fix_whose_own_line_holds_a_secret_needs_show_values(fleet, value, is_secret):
    pool(fleet).manifest("sink", f"class sink {{ Host <<| |>> {{ password => {value} }} }}\n")
    fleet.code()

    result = run_fix(fleet, "--step", "3")

    assert (result.exit_code, bool(result.stdout)) == ((1, False) if is_secret else (0, True))
    assert ("--show-values" in result.stderr) is is_secret
    assert "Tr0mbone" not in result.output
    assert value in run_fix(fleet, "--step", "3", "--show-values").stdout


def test_with_nothing_proven_there_is_no_patch(fleet):
    pool(fleet).manifest("sink", "class sink { Host <<| |>> realize(Host['canary']) }")
    fleet.code()
    result = run_fix(fleet, "-o", fleet.folder / "out.patch")
    assert (result.exit_code, (fleet.folder / "out.patch").exists()) == (1, False)
    assert "in realize()" in result.stderr


def test_unreadable_code_gives_no_patch(fleet):
    pool(fleet).manifest("source", "class source { @@host { ")
    fleet.code()
    result = run_fix(fleet)
    assert (result.exit_code, result.stdout) == (3, "")


@pytest.mark.parametrize(
    ("args", "exit_code", "said"),
    [
        (["--demo", "0123"], 3, "No leak has the id '0123'"),
        (["--demo", "--step", "2"], 2, "wait"),
        (["--demo", "--as", "production"], 2, "are for --verify"),
        (["--from", SITES / "demo/puppetdb.tgz"], 2, "needs --manifests"),
    ],
)
def test_a_mistake_is_named(args, exit_code, said):
    result = pdbaudit("fix", *args)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert said in result.stderr
