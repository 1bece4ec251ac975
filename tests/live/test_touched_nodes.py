"""With real Puppet: which nodes an edit touches, and that skipping the others hides nothing."""

import json
import random
import shutil
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.fleet import build_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.compiler.answers import Answers
from pdbaudit.sources.compiler.pool import Compilers
from pdbaudit.sources.compiler.sandbox import find_ruby, open_sandbox
from pdbaudit.sources.compiler.settings import PuppetSettings
from pdbaudit.sources.compiler.source import prepare_environments
from pdbaudit.sources.compiler.store import Store
from pdbaudit.sources.compiler.worker import Job, PuppetSetup
from pdbaudit.sources.snapshot import write_snapshot
from pdbaudit.sources.whole_catalogs import CatalogsBuilder
from tests.lab.versions import wanted_version
from tests.live.choosing import with_some_in_ci
from tests.live.previewing import write_files
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live

# One worker compiles them in this order. So web2 finds loaded all that web1 needed, and `plain`
# comes after everything.
NODES = ("web1", "web2", "lb", "db", "plain", "ruby1", "ruby2", "script")
WEBS, RUBIES = {"web1", "web2"}, {"ruby1", "ruby2"}
ALL = set(NODES)
NOW = datetime(2026, 1, 1, tzinfo=UTC)

# Each file's v1 reaches some catalog.
SITE = {
    "README.md": "v1\n",
    "environment.conf": "# v1\nmodulepath = site:modules\n",
    "hiera.yaml": """\
version: 5
hierarchy:
  - {name: node, path: 'nodes/%{trusted.certname}.yaml'}
  - {name: extra, glob: 'extra/%{facts.role}/*.yaml'}
  - {name: os, path: 'os/%{facts.os.family}.json', data_hash: json_data}
  - {name: secret, path: secret.eyaml, lookup_key: eyaml_lookup_key}
  - {name: common, path: common.yaml}
""",
    "data/common.yaml": """\
base::motd: v1
web::port: '%{alias("port")}'
port: v1
anchored: &shared v1
web::shared: *shared
web::list: [v1]
db: {size: v1, host: '%{facts.networking.ip}'}
unused: v1
""",
    "data/secret.eyaml": "web::token: 'ENC[PKCS7,v1]'\nunused_secret: v1\n",
    "data/nodes/web1.yaml": "web::list: [own-v1]\n",
    "data/extra/db/one.yaml": "extra: v1\n",
    "data/os/Debian.json": '{"lb::mode": "v1", "unused_json": "v1"}',
    "manifests/site.pp": "include base, $facts['role']\nnotify { 'main v1': }\n",
    "site/README.md": "v1\n",
    "modules/base/README.md": "v1\n",
    "modules/base/manifests/init.pp": """\
class base ($motd) { notify { "v1 ${motd} ${facts['os']['family']} ${base::double('a')}": } }
""",
    "modules/base/functions/double.pp": 'function base::double($x) { "v1${x}${x}" }\n',
    "modules/web/manifests/init.pp": """\
class web ($port, $shared, $list, $token, Kinds::Word $word = 'v1') inherits parent {
  file { '/erb': content => template('web/conf.erb') }
  file { '/epp': content => epp('web/conf.epp') }
  file { '/read': content => file('web/local', 'web/read') }
  file { '/served': source => 'puppet:///modules/web/served' }
  file { '/folder': source => 'puppet:///modules/web/folder', recurse => true }
  notify { 'web': message => [$word, $shared, $list, $token, defined('maybe::there')] }
  notify { 'type': message => String(Named::Only) }
  @@pool::member { $trusted['certname']: port => $port }
  include several::second
}
""",
    "modules/web/templates/conf.erb": "v1 <%= @facts['memory']['total'] %> <%= @rack_id %>\n",
    "modules/web/templates/conf.epp": "v1 <%= $facts.dig('networking', 'mtu') %> <%= $::zone %>\n",
    "modules/web/templates/unused.erb": "v1\n",
    "modules/web/files/read": "v1\n",
    "modules/web/files/served": "v1\n",
    "modules/web/files/folder/inner/one": "v1\n",
    "modules/parent/manifests/init.pp": "class parent { notify { 'parent v1': } }\n",
    "modules/kinds/types/word.pp": "type Kinds::Word = Pattern[/v1/]\n",
    "modules/maybe/manifests/other.pp": "class maybe::other { notify { 'v1': } }\n",
    "modules/named/manifests/only.pp": "define named::only { notify { 'v1': } }\n",
    "modules/several/manifests/init.pp": """\
class several { }
class several::second { notify { 'second v1': } }
""",
    "modules/pool/manifests/member.pp": """\
define pool::member ($port) { notify { "member v1 ${title} ${port}": } }
""",
    "modules/lb/manifests/init.pp": """\
class lb ($mode, $default) {
  Pool::Member <<| |>>
  notify { "lb v1 ${mode} ${default} ${getvar('facts.memory.total')} ${fact('networking.mtu')}": }
}
""",
    "modules/lb/hiera.yaml": "version: 5\n",
    "modules/lb/data/common.yaml": "lb::default: v1\n",
    "modules/db/manifests/init.pp": """\
class db {
  $webs = puppetdb_query('resources[title] { type = "Notify" and title ~ "^parent" }')
  $key = 'ip'
  notify { 'db': message => ['v1', lookup('db.size'), lookup('extra'), $webs, Timestamp()] }
  notify { 'ip': message => [$facts['networking'][$key], generate('/bin/echo', '0/5')] }
}
""",
    "modules/plain/manifests/init.pp": """\
class plain {
  notify { 'v1': message => [fqdn_rand(9), inline_template('<%= instance_variables.size %>')] }
}
""",
    "modules/ruby/manifests/init.pp": """\
class ruby { notify { 'ruby': message => ['v1', remembered()] } }
""",
    "modules/ruby/lib/puppet/functions/remembered.rb": """\
Puppet::Functions.create_function(:remembered) do
  def remembered
    folder = closure_scope.environment.module('ruby').path
    $remembered ||= Dir["#{folder}/lists/*"].sort.map { |file| File.read(file) }
    ['v1', $remembered, closure_scope['facts']['memory']['total']]
  end
end
""",
    "modules/ruby/lib/puppet/functions/fact.rb": """\
Puppet::Functions.create_function(:fact) do
  def fact(path)
    path.split('.').reduce(closure_scope['facts']) { |hash, key| hash[key] }
  end
end
""",
    "modules/ruby/lists/one": "v1\n",
    "modules/script/manifests/init.pp": """\
class script {
  notify { 'script': message => ['v1', generate(find_file('script/run')), $facts.keys.size] }
}
""",
    "modules/script/files/run": "#!/bin/sh\necho v1; cat ../note\n",
    "modules/script/note": "v1\n",
}
NEW_FILES = {
    "CHANGELOG.md": "new\n",
    "data/nodes/web2.yaml": "port: new\n",
    "data/nodes/other.yaml": "port: new\n",
    "data/extra/db/a.yaml": "extra: new\n",
    "manifests/more.pp": "notify { 'more': }\n",
    "site/plain/manifests/init.pp": "class plain { notify { 'shadow': } }\n",
    "modules/web/files/local": "new\n",
    "modules/web/files/folder/inner/two": "new\n",
    "modules/maybe/manifests/there.pp": "class maybe::there { }\n",
    "modules/maybe/manifests/init.pp": "class maybe { }\nclass maybe::there { }\n",
    "modules/base/functions/triple.pp": "function base::triple() { }\n",
    "modules/ruby/lists/two": "new\n",
}


def facts_of(name):
    return {
        "role": name.rstrip("12"),
        "fqdn": name,
        "zone": "a",
        "rack-id": "r1",
        "uptime": 1,
        "os": {"family": "Debian", "release": "12"},
        "memory": {"total": 8, "free": 1},
        "networking": {"fqdn": name, "ip": "192.0.2.1", "mtu": 1500, "dhcp": "a"},
    }


class Site:
    """The deployed code, and a fleet that has compiled it."""

    def __init__(self, folder):
        self.folder, self.ruby = folder, wanted_version().ruby
        self.deployed = write_files(folder / "deployed", SITE)
        self.nodes = [Node(name, "production", True, NOW, facts_of(name)) for name in NODES]
        self.stored = Catalogs("generated", NOW, sorted(self.nodes))
        ruby = find_ruby(self.ruby)
        sandbox = open_sandbox(ruby, [], has_network=False)
        self.setup = PuppetSetup(ruby, None, PuppetSettings(), sandbox=sandbox)

    def jobs(self, proposed=None, nodes=None):
        folders = self.deployed, proposed or self.deployed
        versions = prepare_environments(self.stored, *folders, ["production"], self.setup)
        environment, answers = versions[bool(proposed)]["production"], self.answers
        return [Job(environment, node, answers) for node in nodes or self.nodes]

    def compilers(self):
        return Compilers(self.setup, 1, lambda *_: None)

    def run_every_node(self, times):
        with self.compilers() as compilers:
            self.answers = Answers(build_fleet(self.stored))
            jobs = self.jobs()
            for _ in range(times):
                builder = CatalogsBuilder(Needs(everything=True))
                jobs = [job._replace(answerer=self.answers) for job in jobs]
                for job, compiled in zip(jobs, compilers.run(jobs), strict=True):
                    assert compiled.packed, compiled.error or compiled.unknown
                    builder.add_catalog(compiled.catalog(job.node))
                self.stored = builder.over(replace(self.stored, nodes=sorted(self.nodes)))
                self.answers = Answers(build_fleet(self.stored))
        with (self.folder / "snapshot").open("wb") as stream:
            write_snapshot(self.stored, stream)

    def touched(self, proposed=None, nodes=None):
        with self.compilers() as compilers:
            found = compilers.find(self.jobs(proposed, nodes))
        return ALL - {job.node.name for job in found}

    def preview(self, proposed, *options):
        folders = "--manifests", self.deployed, "--proposed", proposed, "--as=production"
        shown = "--format=json", "--resources", "--show-values"
        source = "--from", self.folder / "snapshot"
        result = pdbaudit("preview", *source, *folders, "--ruby", self.ruby, *shown, *options)
        assert result.stdout, result.stderr
        said = json.loads(result.stdout)
        del said["change"]
        return said.pop("compiled"), (result.exit_code, said)


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """A site whose compiles are in the cache. The tests share it, and must not edit it."""
    folder = tmp_path_factory.mktemp("touched")
    site = Site(folder)
    site.run_every_node(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        site.setup = replace(site.setup, store=Store())
    with site.compilers() as compilers:
        compilers.run(site.jobs())
    return site


def edit(folder, name, how):
    """Delete a file, or write a new one, or replace some text in one."""
    if how is None:
        (folder / name).unlink(missing_ok=True)
    elif isinstance(how, str):
        write_files(folder, {name: how})
    elif (folder / name).exists():
        write_files(folder, {name: (folder / name).read_text().replace(*how)})


V2 = ("v1", "v2")
EDITS = [
    ("README.md", V2, set()),
    ("site/README.md", V2, set()),
    ("modules/base/README.md", None, set()),
    ("CHANGELOG.md", "new", set()),
    ("environment.conf", V2, ALL),
    ("hiera.yaml", ("os/", "system/"), ALL),
    ("manifests/site.pp", V2, ALL),
    ("manifests/more.pp", "", ALL),
    ("site/plain/manifests/init.pp", "class plain { }", ALL),
    ("modules/plain/metadata.json", "{}", ALL),
    ("modules/base/functions/double.pp", V2, ALL),
    ("modules/kinds/types/word.pp", V2, ALL),
    ("modules/ruby/lib/puppet/functions/remembered.rb", V2, ALL),
    # Manifests
    ("modules/base/manifests/init.pp", V2, ALL),
    ("modules/web/manifests/init.pp", V2, WEBS),
    ("modules/plain/manifests/init.pp", None, {"plain"}),
    ("modules/parent/manifests/init.pp", V2, WEBS),
    ("modules/pool/manifests/member.pp", V2, WEBS | {"lb"}),
    ("modules/named/manifests/only.pp", None, WEBS),
    ("modules/several/manifests/init.pp", V2, WEBS),
    ("modules/maybe/manifests/other.pp", V2, set()),
    ("modules/maybe/manifests/there.pp", "class maybe::there { }", WEBS),
    ("modules/maybe/manifests/init.pp", "class maybe::there { }", WEBS),
    # Puppet looks for a define of a type alias's name first, and keeps what it finds.
    ("modules/kinds/manifests/init.pp", "class kinds {", ALL),
    # Templates and files
    ("modules/web/templates/conf.erb", V2, WEBS),
    ("modules/web/templates/conf.epp", None, WEBS),
    ("modules/web/templates/unused.erb", V2, set()),
    ("modules/web/files/read", V2, WEBS),
    ("modules/web/files/local", "", WEBS),
    ("modules/web/files/served", V2, WEBS),
    ("modules/web/files/folder/inner/one", V2, WEBS),
    ("modules/web/files/folder/inner/two", "", WEBS),
    ("modules/ruby/lists/one", V2, RUBIES),
    ("modules/ruby/lists/two", "", RUBIES),
    # Hiera
    ("data/common.yaml", ("unused: v1", "unused: v2 # and a comment"), set()),
    ("data/common.yaml", ("motd: v1", "motd: v2"), ALL),
    ("data/common.yaml", ("\nport: v1", "\nport: v2"), WEBS),
    ("data/common.yaml", ("&shared v1", "&shared v2"), WEBS),
    ("data/common.yaml", ("size: v1", "size: v2"), {"db"}),
    ("data/common.yaml", ("unused", "web::word"), WEBS),
    ("data/common.yaml", ("unused: v1", "lookup_options: {web::list: {merge: unique}}"), ALL),
    ("data/common.yaml", ("unused: v1", "unused: [v1"), ALL),
    ("data/common.yaml", ("unused: v1", "unused: 2026-01-01"), ALL),  # Puppet refuses a date
    ("data/common.yaml", ("unused: v1", "unused: &loop [*loop]"), ALL),
    ("data/secret.eyaml", ("PKCS7,v1", "PKCS7,v2"), WEBS),
    ("data/secret.eyaml", ("secret: v1", "secret: v2"), set()),
    ("data/nodes/web1.yaml", V2, {"web1"}),
    ("data/nodes/web1.yaml", None, {"web1"}),
    ("data/nodes/web2.yaml", "port: new", {"web2"}),
    ("data/nodes/other.yaml", "port: new", set()),
    ("data/extra/db/a.yaml", "extra: new", {"db"}),
    ("data/os/Debian.json", ('mode": "v1', 'mode": "v2'), {"lb"}),
    ("data/os/Debian.json", ('json": "v1', 'json": "v2'), set()),
    ("modules/lb/data/common.yaml", V2, {"lb"}),
]


@pytest.mark.parametrize(("name", "how", "touched"), EDITS)
def test_an_edit_touches_the_nodes_that_used_it(warm, tmp_path, name, how, touched):
    proposed = shutil.copytree(warm.deployed, tmp_path / "proposed")
    edit(proposed, name, how)
    # A program among the code may read any of it.
    assert warm.touched(proposed) == touched | {"script"}


@pytest.mark.parametrize(
    ("fact", "touched"),
    [
        ("uptime", set()),
        ("memory.free", set()),
        ("networking.dhcp", set()),
        ("os.release", set()),
        ("os.family", ALL),
        ("memory.total", WEBS | RUBIES | {"lb"}),
        ("networking.mtu", WEBS | {"lb"}),
        ("networking.ip", {"db"}),
        ("zone", WEBS),
        ("rack-id", WEBS),
        ("rack_id", WEBS | {"plain"}),
        ("brand_new", {"plain"}),
    ],
)
def test_a_fact_touches_the_nodes_that_read_it(warm, fact, touched):
    nodes = []
    for name in NODES:
        *outer, last = fact.split(".")
        facts = facts_of(name)
        (facts[outer[0]] if outer else facts)[last] = "other"
        nodes.append(Node(name, "production", True, NOW, facts))
    # `script` takes the whole hash.
    assert warm.touched(nodes=nodes) == touched | {"script"}


def test_a_later_run_touches_the_nodes_that_read_the_clock_or_ran_a_command(warm):
    assert warm.touched() == set()
    later = [replace(node, compiled=NOW + timedelta(hours=1)) for node in warm.nodes]
    assert warm.touched(nodes=later) == {"db", "script"}


def random_edit(chance):
    name = chance.choice(sorted(SITE))
    broken = ("v1", "v1'\"[{ <% (")
    new_file = chance.choice(sorted(NEW_FILES.items()))
    return chance.choice([(name, V2)] * 4 + [(name, None), (name, broken), new_file, new_file])


def deploy_and_run(site, chance):
    """Deploy an edit that breaks nothing, and let the nodes run later and with other facts."""
    name = chance.choice(sorted(SITE.keys() - {"modules/kinds/types/word.pp", "data/secret.eyaml"}))
    edit(site.deployed, name, ("v1", "v1d"))
    for position, node in enumerate(site.nodes):
        facts = facts_of(node.name) | {"uptime": chance.random(), "zone": chance.choice("aab")}
        facts["memory"] = {"total": chance.choice([8, 8, 16]), "free": chance.random()}
        later = node.compiled + timedelta(hours=1)
        site.nodes[position] = replace(node, facts=facts, compiled=later)
    site.run_every_node(2)


@pytest.mark.parametrize("seed", with_some_in_ci(range(10), [0]))
def test_the_answer_is_that_of_compiling_every_node(tmp_path, seed):
    chance, site = random.Random(seed), Site(tmp_path)
    site.run_every_node(2)
    # An edit of no consequence fills the cache.
    site.preview(write_files(shutil.copytree(site.deployed, tmp_path / "first"), {"NEWS": ""}))
    for number in range(4 if seed else 1):
        if number % 2:
            deploy_and_run(site, chance)
        proposed = shutil.copytree(site.deployed, tmp_path / f"proposed{number}")
        edits = [random_edit(chance) for _ in range(chance.randint(1, 2))]
        for name, how in [("NEWS", "new"), *edits]:
            edit(proposed, name, how)
        work, answer = site.preview(proposed, "--jobs=1")
        whole_work, whole_answer = site.preview(proposed, "--jobs=1", "--all")
        assert answer == whole_answer, edits
        assert whole_work["nodes"] == len(NODES)
        assert work["compiles"] <= whole_work["compiles"]


def test_with_a_warm_cache_a_readme_starts_no_ruby(tmp_path, monkeypatch):
    site = Site(tmp_path)
    site.nodes = site.nodes[:3]
    site.stored = replace(site.stored, nodes=sorted(site.nodes))
    site.run_every_node(2)
    proposed = shutil.copytree(site.deployed, tmp_path / "proposed")
    edit(proposed, "README.md", V2)
    # As in CI, the cache lies inside the checkout.
    monkeypatch.setenv("XDG_CACHE_HOME", str(proposed / "modules/web/files"))
    assert site.preview(proposed)[0]["compiles"] == 3

    started, start = [], subprocess.Popen.__init__
    with monkeypatch.context() as patch:
        patch.setattr(
            subprocess.Popen,
            "__init__",
            lambda self, command, **more: started.append(command) or start(self, command, **more),
        )
        work, (exit_code, _) = site.preview(proposed)
    assert (exit_code, work["compiles"], work["not_compiled"]["untouched"]) == (0, 0, 3)
    # Puppet 8's Ruby is a wrapper, which is asked each time.
    if wanted_version().major == 7:
        assert [command[-1] for command in started] == ["true"]

    listing = "<%= Dir.children(File.join(File.dirname(file), '../files/pdbaudit')).size %> records"
    edit(proposed, "modules/web/templates/conf.erb", listing)
    assert '"0 records"' in json.dumps(site.preview(proposed)[1])
