"""Puppet's own errors quote values, and `preview` must not pass a secret on."""

import json

import pytest

from tests.live.previewing import Preview, edited, puppet_options, write_files
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live

MAIN = "environments/production/manifests/site.pp"
FAULTS = {
    "typed": "class { 'app::strict': }",
    "typo": "$word = lookup('plain')  inline_template('<%= @word.stirp %>')",
    "quoting": "fail(\"cannot log in with ${lookup('accounts')['app']['password']}\")",
    "unwrapping": "fail(\"cannot log in with ${lookup('wrapped').unwrap}\")",
    "innocent": "fail(\"no such mode as ${lookup('mode')}\")",
    "variable": "$word = 'invented'  fail(\"cannot log in with ${word}\")",
    "literal": "fail('cannot log in with invented5')",
    "read": "fail('cannot log in with', file('app/phrase'))",
    "parameter": "class { 'app::picky': greeting => 'an invented phrase' }",
    "selector": "$port = lookup('mode') ? { 'fast' => 80 }",
    "function": "app::check(lookup('mode').upcase)",
    "system": "fail(\"no support for ${facts['os']['family']}\")",
    "key": "$db = 'db2'  lookup(\"${db}_host\")",
    "template": "$base = 'gone'  template(\"app/${base}.erb\")",
    "twice": "$name = 'a'",
    "bare": "$word = lookup('plain')  inline_template('<%= listen_ip4 %>')",
    "harmless": "notify { 'a b': require => Service['web server'] }",
}
FACTS = {"os": {"family": "RedHat"}}
SITE = {
    "nodes.yaml": json.dumps([{"certname": name, "facts": FACTS} for name in FAULTS]),
    MAIN: """
        class app::strict (Pattern[/\\A\\w+\\z/] $db_password) {}
        class app::picky ($greeting) { fail("${greeting} is too short") }
        # faults
    """,
    "modules/app/files/phrase": "seventh invented\nsecret",
    "modules/app/lib/puppet/functions/app/check.rb": """
        Puppet::Functions.create_function(:'app::check') do
          def check(word)
            raise ArgumentError, "the vault dislikes #{word}"
          end
        end
    """,
    "environments/production/hiera.yaml": "version: 5",
    "environments/production/data/common.yaml": """
        lookup_options: {wrapped: {convert_to: Sensitive}}
        app::strict::db_password: first-invented-1
        plain: second-invented-2
        accounts: {app: {password: third-invented-3}}
        wrapped: fourth-invented-4
        mode: sixth-invented-6
    """,
}


def test_no_error_quotes_a_secret_unless_values_are_asked_for(lab, tmp_path):
    deployed = write_files(tmp_path / "deployed", SITE)
    lab.reset()
    lab.compile(deployed, passes=1)
    lab.export(tmp_path / "fleet.tgz")
    faults = "\n".join(f"node '{name}' {{ {code} }}" for name, code in FAULTS.items())
    proposed = edited(deployed, tmp_path / "proposed", (MAIN, "# faults", faults))
    folders = "--manifests", deployed, "--proposed", proposed
    preview = "preview", "--from", tmp_path / "fleet.tgz", *folders, *puppet_options(lab)

    result = pdbaudit(*preview, "--format=json")
    reasons = {row["node"]: row["reason"] for row in json.loads(result.stdout)["rows"]}
    assert reasons.keys() == FAULTS.keys()
    assert "invented" not in result.output.lower()
    assert "'db_password' expects a match for Pattern[/\\A\\w+\\z/], got '***" in reasons["typed"]
    assert "undefined method `stirp' for " in reasons["typo"]
    assert "cannot log in with ******** (file: /etc/puppetlabs/code/" in reasons["read"]
    assert "******** is too short" in reasons["parameter"]
    assert "the vault dislikes ********" in reasons["function"]
    assert "Could not find resource 'Service[web server]' in parameter" in reasons["harmless"]
    assert reasons["variable"].endswith("(--show-values shows what is masked)")
    assert "no support for RedHat" in reasons["system"]
    assert "for the name 'db2_host'" in reasons["key"]
    assert "Could not find template 'app/gone.erb'" in reasons["template"]
    assert "listen_ip4' for " in reasons["bare"]
    assert "***" not in reasons["bare"] + reasons["twice"]
    shown = pdbaudit(*preview, "--format=json", "--show-values").stdout
    assert all(f"{word}-invented" in shown for word in ("first", "third", "fourth", "sixth"))


PRODUCTION = "environments/production"
EYAML = f"{PRODUCTION}/data/secrets.yaml"
FILES = f"{PRODUCTION}/modules/app/files"
VAULT = {
    "nodes.yaml": "[{certname: web}, {certname: keeper}]",
    MAIN: """
        class inner { notify { 'inner': } }
        class old_name { notify { 'kept': } }
        node 'web' {
          $phrase = lookup('phrase')
          @@file { '/backup/app': content => "port 80\\nsay ${phrase}\\n" }
          file { '/etc/hidden': content => Sensitive(lookup('hidden')) }
          notify { 'nested': message => { 'a' => Sensitive(lookup('hidden')) } }
          file { '/etc/one': source => ['puppet:///modules/app/no', 'puppet:///modules/app/one'] }
          file { '/etc/tree': source => 'puppet:///modules/app/tree', recurse => true }
          notify { 'where': message => "${settings::codedir} ${module_directory('app')}" }
          file { '/etc/id': content => Sensitive(inline_template('<%= SecureRandom.hex %>')) }
          include inner, old_name
        }
        node 'keeper' { File <<| |>> }
    """,
    f"{PRODUCTION}/hiera.yaml": "{version: 5, hierarchy: [{name: a, path: secrets.yaml}]}",
    EYAML: "phrase: first-invented-1\nhidden: second-invented-2\n",
    f"{FILES}/one": "old text\n",
    f"{FILES}/tree/deep/two": "same text\n",
}


def test_eyaml_needs_no_key_and_whole_catalogs_are_compared(lab, tmp_path):
    server = write_files(tmp_path / "server", VAULT)
    lab.reset()
    lab.compile(server, passes=2)
    lab.export(tmp_path / "fleet.tgz")
    encrypted = (
        (f"{PRODUCTION}/hiera.yaml", "name: a", "name: a, lookup_key: eyaml_lookup_key"),
        (EYAML, "first-invented-1", "ENC[PKCS7,Zmlyc3Q=]"),
        (EYAML, "second-invented-2", "ENC[PKCS7,c2Vjb25k]"),
    )
    deployed = edited(server, tmp_path / "deployed", *encrypted)
    edits = (
        (MAIN, "port 80", "port 81"),
        (MAIN, "old_name", "new_name"),
        (MAIN, "include inner,", "contain inner include"),
        (EYAML, "c2Vjb25k", "b3RoZXI="),
        (f"{FILES}/one", "old", "new"),
    )
    proposed = edited(deployed, tmp_path / "proposed", *edits)
    write_files(proposed, {f"{FILES}/tree/deep/three": "more text\n"})
    options = "--from", tmp_path / "fleet.tgz", "--resources", "--diff"
    said = Preview(lab, deployed, proposed, *options)

    assert (said.exit_code, said.unchecked) == (0, {})
    assert "invented" not in str(said.json)
    changes, diffs = set(), {}
    for change in said.json["resources"]:
        names = [each["name"] for each in change["parameters"] if change["change"] == "changed"]
        changes.add((*change["nodes"], change["change"], change["title"], *names))
        diffs[change["title"]] = "".join(each.get("diff", "") for each in change["parameters"])
    assert changes == {
        ("keeper", "web", "changed", "/backup/app", "content"),
        ("web", "changed", "/etc/hidden", "content"),
        ("web", "changed", "nested", "message"),
        ("web", "changed", "/etc/one", "file at source"),
        ("web", "changed", "/etc/tree", "file at source/deep/three"),
        ("web", "changed", "Inner", "contained in"),
        ("web", "removed", "Old_name"),
        ("web", "added", "New_name"),
    }
    assert diffs["/etc/one"].endswith("-old text\n+new text\n")
    assert diffs["/etc/hidden"] == ""
    assert diffs["/backup/app"].endswith("+port 81\n say ********\n")

    (proposed / FILES / "one").unlink()
    said = Preview(lab, deployed, proposed, *options)
    assert said.exit_code == 1
    assert "The source of File[/etc/one] is not in the proposed code" in said.json["notices"][0]
