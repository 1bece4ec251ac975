"""The text search for queries that the manifest reader cannot follow."""

import pytest

from tests.manifests.helpers import read_site

ASK = "function fleet::ask($pql) {\n  puppetdb_query($pql)\n}"
ASK_FILE = "modules/fleet/functions/ask.pp"


def unseen(root, files, site=""):
    return read_site(root, site, files).unseen_queries


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("functions/ask.pp", ASK),
        ("functions/ask.pp", "function m::ask($pql) {\n  $pql.puppetdb_query\n}"),
        ("templates/a.erb", "# a\n<% scope.call_function('puppetdb_query', [@q]) %>"),
        ("templates/a", "it's\n<%= scope.function_query_nodes(['Class[A]']) %>"),
        ("templates/deep/a.epp", "<%# a %>\n<%= puppetdb_query($q) %>"),
        ("lib/puppet/functions/m/a.rb", "# a\ncall_function(:puppetdb_query, query)"),
        ("lib/puppet_x/a.rb", '=begin\n=end "#{x}"; Puppet::Util::Puppetdb.query_puppetdb(q)'),
        ("lib/puppet_x/a.rb", "\nhttp.get('/pdb/query/v4/resources')"),
        ("lib/puppet_x/a.rb", "\nPuppetDB::Connection.new(host)"),
        ("manifests/init.pp", "class m {\n  $a = query_nodes('Class[A]')\n}"),
        ("manifests/init.pp", "class m {\n  $a = puppetdbquery::query_facts('', [])\n}"),
        ("manifests/init.pp", "class m {\n  $a = ::query_resources(false, $q)\n}"),
        ("manifests/init.pp", "class m {\n  $a = inline_epp('<%= puppetdb_query($q) %>')\n}"),
        ("data/common.yaml", "---\nm::peers::_nodequery: 'Class[M]'"),
    ],
)
def test_a_line_that_sends_a_query_is_found(tmp_path, path, text):
    assert [query.at for query in unseen(tmp_path, {f"modules/m/{path}": text})] == [f"m/{path}:2"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("manifests/init.pp", "class m { $a = puppetdb_query('nodes {}') }"),  # the reader sees it
        ("manifests/init.pp", "class m { $query_nodes = own::query_facts(1) }"),
        ("functions/a.pp", "# puppetdb_query($q)\n/* query_nodes('')\n*/ function m::a() {}"),
        ("templates/a.erb", "puppetdb_query($q) /pdb/query <%# function_query_nodes([]) %>"),
        ("templates/a.epp", "<%% puppetdb_query($q) %> <% # puppetdb_query($q) %>"),
        ("lib/puppet_x/a.rb", "def query_nodes(a)\nend\nquery_nodes(1)"),
        ("lib/puppet/functions/puppetdb_query.rb", "Puppet::Util::Puppetdb.query_puppetdb(query)"),
        ("lib/puppet/parser/functions/query_nodes.rb", "PuppetDB::Connection.new(host)"),
        ("lib/puppetdb/connection.rb", 'uri = "/pdb/query/v4"'),
        ("spec/functions/a_spec.rb", "call_function('puppetdb_query', q)"),
        ("plans/a.pp", "plan m::a() { puppetdb_query($q) }"),
        ("data/common.yaml", "# m::peers::_nodequery: 'Class[M]'"),
    ],
)
def test_a_look_alike_is_not(tmp_path, path, text):
    assert unseen(tmp_path, {f"modules/m/{path}": text}, "include m") == []


def test_a_query_has_its_environment_and_only_callers_from_there(tmp_path):
    files = {
        f"environments/live/{ASK_FILE}": ASK,
        "environments/live/manifests/site.pp": "class a { fleet::ask($q) }",
        "environments/test/manifests/site.pp": "class b { fleet::ask($q) }",
    }
    [query] = unseen(tmp_path, files)
    assert query.environment == "live"
    assert [use.code_name for use in query.uses] == ["a"]


def test_calls_are_followed_through_functions_and_templates(tmp_path):
    files = {
        ASK_FILE: ASK,
        "modules/fleet/functions/again.pp": "function fleet::again($q) { fleet::again($q) }",
        "modules/fleet/lib/puppet/functions/fleet/all.rb": "call_function('fleet::ask', q)",
        "modules/jump/templates/list.epp": "<%= fleet::all() %>",
        "modules/jump/manifests/init.pp": "class jump {\n  $a = epp('jump/list.epp')\n}",
        "modules/jump/manifests/other.pp": "class jump::other {} # fleet::ask($q)",
    }
    [query] = unseen(tmp_path, files, "class a {}\n$b = fleet::ask($q)")
    uses = {(use.at, use.code_name) for use in query.uses}
    assert uses == {("manifests/site.pp:2", ""), ("jump/manifests/init.pp:2", "jump")}


def test_a_function_that_nothing_names_has_no_use(tmp_path):
    [query] = unseen(tmp_path, {ASK_FILE: ASK}, "fleet::ask_twice(1)")
    assert query.uses == ()


def test_a_template_that_nothing_names_may_be_used_by_its_whole_module(tmp_path):
    files = {
        "modules/m/templates/a.epp": "<%= puppetdb_query($q) %>",
        "modules/m/manifests/init.pp": 'class m { $a = epp("m/${kind}.epp") }',
    }
    assert [use.code_name for use in unseen(tmp_path, files)[0].uses] == ["m"]


def test_any_node_may_use_a_hiera_backend(tmp_path):
    text = "param 'Puppet::LookupContext', :context\ncall_function('puppetdb_query', key)"
    [query] = unseen(tmp_path, {"modules/m/lib/puppet/functions/m/key.rb": text}, "include m")
    assert [use.code_name for use in query.uses] == [""]


@pytest.mark.parametrize(
    ("code", "types"),
    [
        ("""fleet::ask('resources[title] { type = "Sshkey" and (a or b) }')""", {"sshkey"}),
        ("fleet::ask(['from', 'resources', ['=', 'type', 'A::B']])", {"a::b"}),
        ("""fleet::ask("facts { name = '${name}' or name = 'b' }")""", set()),
        ("""fleet::ask("nodes { resources { type = 'Class' and title = '${a}' } }")""", {"class"}),
        ('$q = @(Q)\n  resources {\n    type = "Host" }\n  | Q\nfleet::ask($q)', {"host"}),
        ("query_nodes($anything)", set()),
        ("query_nodes('@@Host[a]')", {"host"}),
        ("query_resources(false, '@@Sshkey[~a]')", {"sshkey"}),
        ("query_resources('Class[A]', $query)", None),
        ("$other = 'nodes {}'\n$q = lookup('q')\nfleet::ask($q)", None),
        ("""fleet::ask("resources { type = '${type}' }")""", None),
        ("""fleet::ask('resources { tag = "a" }')""", None),
        ("""fleet::ask('resources { type = "Host" or tag = "a" }')""", None),
        ("""fleet::ask('resources { parameters.type = "rsa" }')""", None),
        ("""fleet::ask('resources { type ~ "^Nagios" }')""", None),
        ("""fleet::ask('resources { !(type = "Host") }')""", None),
        ("fleet::ask(['from', 'resources', ['not', ['=', 'type', 'Host']]])", None),
    ],
)
def test_the_text_of_a_query_may_tell_which_types_it_reads(tmp_path, code, types):
    queries = unseen(tmp_path, {ASK_FILE: ASK}, code)
    assert [use.types for query in queries for use in query.uses] == [types]


def test_top_scope_code_after_a_function_of_the_main_manifest_runs_on_any_node(tmp_path):
    [query] = unseen(tmp_path, {}, "function ask($q) {\n  puppetdb_query($q)\n}\n$a = ask($q)")
    assert (query.line, [use.code_name for use in query.uses]) == (2, [""])


def test_a_ruby_class_is_not_taken_for_the_puppet_class_that_asks(tmp_path):
    files = {"modules/m/lib/hiera/backend/a.rb": "class Backend\n  db.query_puppetdb(q)\nend"}
    [query] = unseen(tmp_path, files, "include m")
    assert [use.code_name for use in query.uses] == [""]


@pytest.mark.parametrize(
    "above",
    [
        "$text = @(END)\n  define host {\n  }\n  END",
        "class { 'other': }",
        "thing { 'a':\n  function => 1,\n  node => 2,\n}",
    ],
)
def test_what_only_looks_like_a_definition_does_not_hide_the_class(tmp_path, above):
    text = f"class m {{\n{above}\npuppetdb_query('nodes {{}}')\nquery_nodes($q)\n}}"
    [query] = unseen(tmp_path, {"modules/m/manifests/init.pp": text})
    assert [use.code_name for use in query.uses] == ["m"]


def test_an_epp_template_may_be_named_without_its_suffix(tmp_path):
    files = {"modules/m/templates/a.epp": "<%= puppetdb_query($q) %>"}
    [query] = unseen(tmp_path, files, "class user { epp('m/a') }")
    assert [use.code_name for use in query.uses] == ["user"]
