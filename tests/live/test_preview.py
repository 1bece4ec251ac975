"""`preview` against the fixed point of a real PuppetDB."""

import json
import random
import re
from types import SimpleNamespace

import pytest

from tests.live.choosing import with_some_in_ci
from tests.live.previewing import Preview, RealFleet, edited, write_files
from tests.support.machine import pdbaudit
from tests.support.site_case import SITES

pytestmark = pytest.mark.live

MAIN = "environments/production/manifests/site.pp"
WEB = "environments/production/modules/web/manifests/init.pp"
TEMPLATE = "environments/production/modules/web/templates/check.erb"
DATA = "environments/production/data/common.yaml"
MEMBER = "modules/pool/manifests/member.pp"
# A port goes from the webs' class to `registry`, to `relay` in staging, and on to `sink`.
SHOP = {
    "nodes.yaml": """
        - {certname: web1}
        - {certname: web2}
        - {certname: lb}
        - {certname: registry}
        - {certname: relay, environment: staging}
        - {certname: watcher, environment: staging}
        - {certname: idle, environment: staging}
        - {certname: sink}
    """,
    MAIN: """
        node /^web/ { include web }
        node 'lb' { include pool }
        node 'registry' {
          $webs = puppetdb_query('resources[certname, parameters] {
            type = "Class" and title = "Web" order by certname desc }')
          @@notify { 'ports': message => $webs.map |$web| { $web['parameters']['port'] } }
        }
        node 'sink' { Notify <<| tag == 'news' |>> }
    """,
    "environments/staging/manifests/site.pp": """
        node 'watcher' { Pool::Member <<| tag == 'shop' or tag == 'canary' |>> }
        node 'relay' {
          puppetdb_query('resources { type = "Notify" and title = "ports" and exported = true }')
            .each |$row| {
              @@notify { 'relayed': message => $row['parameters']['message'], tag => 'news' }
            }
        }
        node 'idle' { Pool::Member <<| tag == 'other' |>> }
    """,
    "environments/production/hiera.yaml": "{version: 5, hierarchy: [{name: a, path: common.yaml}]}",
    DATA: "web::port: 8080\n",
    TEMPLATE: "GET /health from <%= @hostname %>",
    WEB: """
        class web (Integer $port) {
          @@pool::member { $trusted['certname']:
            port    => $port,
            probe   => template('web/check.erb'),
            options => { 'weight' => 1, 'zz' => { 'ccc' => 1, 'd' => 2 }, 'backup' => 0, 'é' => 3 },
            tag     => 'shop',
          }
          @@file { "key of ${trusted['certname']}": path => "/keys/${trusted['certname']}" }
        }
    """,
    "modules/pool/manifests/init.pp": """
        class pool {
          Pool::Member <<| tag == 'shop' |>>
          File <<| |>>
        }
    """,
    # The text shows in which order the collected hash has its keys.
    MEMBER: """
        define pool::member (Integer $port, String $probe, Hash $options) {
          @@notify { "${title} on ${trusted['certname']}": message => "${options}", tag => 'news' }
        }
    """,
}
NEW_PORT = DATA, "8080", "9090"
NEW_TAG = WEB, "'shop'", "'canary'"
RENAMED = (WEB, "probe ", "check "), (MEMBER, "$probe", "$check")
# The edits, and something that the real fleet must then do.
CHANGES = {
    "hiera": ([NEW_PORT], ("changes", "sink", "Notify[relayed]", "relay", "message")),
    "template": (
        [(TEMPLATE, "health", "ready"), (WEB, "'weight' => 1", "'weight' => 1, 'a' => 4")],
        ("changes", "watcher", "Pool::Member[web1]", "web1", "options, probe"),
    ),
    "tag": (
        [(WEB, "'shop'", "'other'")],
        ("gains", "sink", "Notify[web2 on idle]", "idle", ""),
    ),
    "duplicate title": ([(WEB, "key of ${trusted['certname']}", "key")], "lb"),
    "uncollected export": (
        [(WEB, "@@file", 'notify { "n": require => File["key of ${trusted[certname]}"] } @@file')],
        "web1",
    ),
}


@pytest.fixture(scope="module")
def shop(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    site = write_files(folder / "site", SHOP)
    lab.reset()
    real = RealFleet(lab, site)
    assert not real.stops
    lab.export(folder / "fleet.tgz")
    return SimpleNamespace(site=site, real=real, archive=folder / "fleet.tgz")


def assert_as_in_a_real_fleet(lab, said, before, proposed):
    after = RealFleet(lab, proposed)
    assert said.unchecked == {}
    assert (said.moves, set(said.stops)) == (after.moves_since(before), after.stops)
    assert said.exit_code in ((1,) if after.stops else (0, 1)), said.stderr


@pytest.mark.parametrize("name", with_some_in_ci(CHANGES, ["hiera", "duplicate title"]))
def test_a_change(lab, shop, tmp_path, name):
    edits, outcome = CHANGES[name]
    proposed = edited(shop.site, tmp_path / "proposed", *edits)
    lab.load(shop.archive)
    said = Preview(lab, shop.site, proposed, *lab.connection_args)
    assert_as_in_a_real_fleet(lab, said, shop.real, proposed)
    assert outcome in {*said.moves, *said.stops}
    assert said.pauses == {}


def test_a_renamed_parameter_fails_receivers_only_for_a_while(lab, shop, tmp_path):
    proposed = edited(shop.site, tmp_path / "proposed", *RENAMED)
    lab.load(shop.archive)
    assert pdbaudit("snapshot", tmp_path / "snapshot", *lab.connection_args).exit_code == 0
    said = Preview(lab, shop.site, proposed, "--from", tmp_path / "snapshot")
    assert_as_in_a_real_fleet(lab, said, shop.real, proposed)
    assert (said.exit_code, sorted(said.pauses)) == (0, ["lb", "watcher"])
    assert "probe" in said.pauses["lb"]


def test_a_node_is_compiled_again_only_for_a_new_answer(lab, shop, tmp_path):
    proposed = edited(shop.site, tmp_path / "proposed", NEW_TAG)
    said = Preview(lab, shop.site, proposed, "--from", shop.archive)
    # Production's five and `watcher` as they are, and the two that export the tag. Then `watcher`
    # with the new tag, `lb` without its members, and `sink` without their news.
    assert f"6 nodes in {6 + 2 + 3} compiles" in said.json["change"]
    assert {move[1] for move in said.moves} == {"watcher", "lb", "sink"}


def test_a_stop_that_a_left_out_exporter_may_end_is_not_blamed(lab, shop, tmp_path):
    typo = MAIN, "node 'sink' {", "node 'sink' { Pool::Member <<| title == 'none' |>> include typo"
    proposed = edited(shop.site, tmp_path / "proposed", *RENAMED, typo)
    said = Preview(lab, shop.site, proposed, "--from", shop.archive, "--node=lb", "--node=sink")
    assert (list(said.stops), list(said.unchecked), said.json["findings"]) == (["sink"], ["lb"], [])
    assert "web1" in said.unchecked["lb"]


@pytest.mark.parametrize("narrowing", [["--node=web1"], ["--sample"]])
def test_a_partial_preview_says_so_and_finds_nothing_false(lab, shop, tmp_path, narrowing):
    retitled = WEB, "member { $trusted['certname']", 'member { "new-${trusted[certname]}"'
    proposed = edited(shop.site, tmp_path / "proposed", retitled)
    said = Preview(lab, shop.site, proposed, "--from", shop.archive, *narrowing)
    assert (said.exit_code, said.json["partial"], said.json["findings"]) == (0, True, [])
    assert said.json["notices"][0].startswith("This is partial")


def test_two_checkouts_stand_for_one_environment(lab, shop, tmp_path):
    proposed = edited(shop.site, tmp_path / "proposed", NEW_TAG)
    checkouts = []
    for name, code in (("main", shop.site), ("branch", proposed)):
        checkouts.append(edited(code / "environments/production", tmp_path / name))
        edited(code / "modules/pool", tmp_path / name / "modules/pool")
    said = Preview(lab, *checkouts, "--from", shop.archive, "--as=production")
    assert ("loses", "lb", "Pool::Member[web1]", "web1", "") in said.moves
    assert said.unchecked["watcher"] == "the code of its environment, staging, was not given"
    assert said.exit_code == 1  # lb is left with nothing


MUTATIONS = (
    (r"@@(?=\w)", ""),
    (r"(?<=content => \")", "# edited\\n"),
    (r"(?<=<<\| ).*(?= \|>>)", "title != 'none'"),
    (r"(?<=<<\| ).*(?= \|>>)", "tag == 'none'"),
    (r"(?<=@@concat::fragment \{ \")", "new "),
)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "seed"), [("daemon-template", 1), ("daemon-leak", 2), ("clusters", 3)]
)
def test_a_seeded_change(lab, tmp_path, name, seed):
    site, chance = SITES / name / "site", random.Random(seed)
    proposed = edited(site, tmp_path / "proposed")
    for pattern, new in chance.sample(MUTATIONS, 2):
        files = [f for f in sorted(proposed.rglob("*.pp")) if re.search(pattern, f.read_text())]
        if files:
            file = chance.choice(files)
            file.write_text(re.sub(pattern, new, file.read_text(), count=1))
    lab.reset()
    before = RealFleet(lab, site, passes=2)
    lab.export(tmp_path / "fleet.tgz")
    said = Preview(lab, site, proposed, "--from", tmp_path / "fleet.tgz")
    assert_as_in_a_real_fleet(lab, said, before, proposed)
    assert said.moves or said.stops


# A module's own function, which asks through PuppetDB's library as puppetdbquery's do.
WEB_PORTS = """
    require 'puppet/util/puppetdb'
    Puppet::Functions.create_function(:web_ports) do
      def web_ports
        query = ['and', ['=', 'type', 'Class'], ['=', 'title', 'Web']]
        path = "/pdb/query/v4/resources?query=#{URI.encode_www_form_component(query.to_json)}"
        url = URI(Puppet::Util::Puppetdb.config.server_urls.first)
        require 'puppet/network/http_pool'
        answer = Puppet::Network::HttpPool.http_instance(url.host, url.port, true).get(path, {})
        JSON.parse(answer.body).map { |row| row['parameters']['port'] }
      end
    end
"""
ASKING = """
    node 'NAME' { @@notify { 'NAME': message => web_ports(), tag => 'news' } }
    node 'sink' { Notify <<| tag == 'news' |>> }
    node 'web1' { class { 'web': port => 80 } }
    class web ($port) { }
"""


def test_a_modules_own_query_is_answered_in_every_environment(lab, tmp_path):
    nodes = [{"certname": name} for name in ("web1", "lb", "sink")]
    nodes.append({"certname": "trial", "environment": "staging"})
    files = {
        "nodes.yaml": json.dumps(nodes),
        "modules/asker/lib/puppet/functions/web_ports.rb": WEB_PORTS,
        MAIN: ASKING.replace("NAME", "lb"),
        "environments/staging/manifests/site.pp": ASKING.replace("NAME", "trial"),
    }
    site = write_files(tmp_path / "site", files)
    lab.reset()
    before = RealFleet(lab, site)
    proposed = edited(site, tmp_path / "proposed", (MAIN, "80", "81"))
    said = Preview(lab, site, proposed, *lab.connection_args)
    assert_as_in_a_real_fleet(lab, said, before, proposed)
    assert {move[2] for move in said.moves} == {"Notify[lb]", "Notify[trial]"}
