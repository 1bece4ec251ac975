"""What a collector asks for on one node, once its variables and conditions are evaluated."""

from dataclasses import replace

import pytest

from pdbaudit.common.verdict import MAYBE, NO, YES
from pdbaudit.manifests import Scope, resolve
from pdbaudit.puppet.matching import matches
from pdbaudit.puppet.values import UNKNOWN
from tests.manifests.helpers import read_site

FACTS = {
    "zone": "Red/1",
    "os": {"family": "Debian"},
    "disks": ["a", "b"],
    "trusted": {"certname": "web1.example", "extensions": {"pp_role": "web"}},
}
CLASSES = {"m": {"p": "given"}, "other": {"q": 7}}
NODE = Scope("web1.example", "test", FACTS, CLASSES, fleet_facts={*FACTS, "none", "no"})
OTHERS = {
    "modules/m/manifests/params.pp": "class m::params { $base = \"b-${facts['zone']}\" }",
    "modules/other/manifests/init.pp": 'class other ($q) { $derived = "d${q}" $m = $module_name }',
    "modules/absent/manifests/init.pp": "class absent { $x = 1 }",
}
HEAD = "class m ($p, $unset = undef, $password = undef, $d = 'x', Sensitive $s) inherits m::params"


def resolve_in_class(root, body):
    """Resolve, for NODE, the one collector in `body`, which stands in class m."""
    files = {**OTHERS, "modules/m/manifests/init.pp": f"{HEAD} {{ {body} }}"}
    manifests = read_site(root, "$top = $::zone $both = 1 node default { $both = 2 }", files)
    (collector,) = manifests.collectors
    result = resolve(collector, NODE)
    # What the reader says it needs is always enough.
    facts = {name: FACTS[name] for name in manifests.facts_used() & FACTS.keys()}
    classes = {name: CLASSES[name] for name in manifests.classes_used(collector) & CLASSES.keys()}
    assert resolve(collector, replace(NODE, facts=facts, classes=classes)) == result
    return result


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("$p", "'given'"),
        ("$unset", "undef"),
        ("$password", "<unknown>"),
        ("$d", "<unknown>"),
        ("$s", "<unknown>"),
        ('"$title ${module_name} ${::environment}"', "'m m test'"),
        ("$facts['os']['family']", "'Debian'"),
        ("$facts['none']", "undef"),
        ("$facts['blocked']", "<unknown>"),
        ("$::from_classifier", "<unknown>"),
        ('"${zone}|${::os[family]}"', "'Red/1|Debian'"),
        ("$trusted['extensions']['pp_role']", "'web'"),
        (
            "[fact('os.family'), $facts.dig('no', 'x'), $facts.get('no.x', 1)]",
            "['Debian', undef, 1]",
        ),
        ("[$base, $m::params::base]", "['b-Red/1', 'b-Red/1']"),
        ("[$other::q, $::other::derived, $absent::x]", "[7, 'd7', <unknown>]"),
        ("$other::m", "'other'"),
        ("[$top, $both, $::both]", "['Red/1', <unknown>, 1]"),
        ("$zone ? { default => 0, /^R/ => 1 }", "1"),
        ("lookup('x') ? { 1 => a, default => b }", "<unknown>"),
        ("regsubst($zone.downcase, '(\\w)/', '\\1_', 'G')", "'red_1'"),
        ("pick($unset, '', $disks.join('+')).upcase", "'A+B'"),
        ("split($zone, '/')[-1]", "'1'"),
        ("sprintf('%s-%d%%', $p, 3)", "'given-3%'"),
        ("sprintf('web-%02d', 3)", "'web-<unknown>'"),
        ("\"a-${lookup('x')}-\\u00e9\\$\"", "'a-<unknown>-é$'"),
        ("if $p == 'GIVEN' { 010 + 1 } else { 0 }", "9"),
    ],
)
def test_values(tmp_path, expression, value):
    result = resolve_in_class(tmp_path, f"$v = {expression} File <<| x == $v |>>")
    assert result.text == f"File <<| x == {value} |>>"


@pytest.mark.parametrize(
    ("code", "runs"),
    [
        ("if $p { % }", YES),
        ("unless $p { % }", NO),
        ("if $unset { } elsif 'A' in $disks and !empty($p) { % }", YES),
        ("if $p { } elsif lookup('x') { % }", NO),
        ("if lookup('x') { } else { % }", MAYBE),
        ("if lookup('x') and $unset { % }", NO),
        ("if $other::q == '7' { % }", NO),
        ("if $p =~ String and $other::q > 6 { % }", YES),
        ("case $os['family'] { default: { % } 'x', 'debian': { } }", NO),
        ("case $os['family'] { /^Red/: { } default: { % } }", YES),
        ("if $p { return() } %", NO),
        ("if $unset { return() } %", YES),
        ("if lookup('x') { return() } %", MAYBE),
        ("[].each |$x| { % }", NO),
        ("lookup('x').each |$x| { % }", MAYBE),
        ("if $p =~ /^(\\w+)+$/ { % }", MAYBE),
    ],
)
def test_conditions(tmp_path, code, runs):
    result = resolve_in_class(tmp_path, code.replace("%", "File <<| |>>"))
    assert result.runs is runs
    assert bool(result.queries) == (runs is not NO)


@pytest.mark.parametrize(
    ("code", "tags"),
    [
        ("if $unset { $t = a } else { $t = b } %", ["'b'"]),
        ("if lookup('x') { $t = a } else { $t = b } %", ["<unknown>"]),
        ("if lookup('x') { $t = a % } else { $t = b }", ["'a'"]),
        ("% $t = late", ["<unknown>"]),
        ('$disks.each |$i, $d| { $t = "${i}${d}" % }', ["'0a'", "'1b'"]),
        ("each({ k => v }) |$k, $t| { % }", ["'v'"]),
        ("$t = outer [1].each |$n| { $t = inner } %", ["'outer'"]),
        ("$disks.each |$t| { if $t == a { next() } % }", ["'b'"]),
    ],
)
def test_assignments_and_loops(tmp_path, code, tags):
    result = resolve_in_class(tmp_path, code.replace("%", "File <<| tag == $t |>>"))
    assert [str(query) for query in result.queries] == [f"tag == {tag}" for tag in tags]


def test_a_turn_that_may_not_run_is_never_a_sure_match(tmp_path):
    code = "$disks.each |$t| { if $t == a or lookup('x') { File <<| tag == $t |>> } }"
    queries = resolve_in_class(tmp_path, code).queries
    answers = [matches(q, title="", tags=["a", "b"], parameters={}, own=False) for q in queries]
    assert answers == [YES, MAYBE]


def test_overrides(tmp_path):
    result = resolve_in_class(
        tmp_path, "$disks.each |$t| { File <<| |>> { owner => $p, group => $t } }"
    )
    assert result.overrides == {"owner": "given", "group": UNKNOWN}


def test_a_define_reads_its_instance(tmp_path):
    source = 'define d ($p) { File <<| tag == "$title $name $p ${trusted[hostname]}" |>> }'
    (collector,) = read_site(tmp_path, source).collectors
    scope = Scope("web1.example", title="t", parameters={"name": "n", "p": 1})
    assert str(resolve(collector, scope).queries[0]) == "tag == 't n 1 web1'"
    assert str(collector.query) == "tag == '<unknown> <unknown> <unknown> <unknown>'"


def test_unknown_facts_are_not_absent_facts(tmp_path):
    (collector,) = read_site(tmp_path, "if $facts['x'] { File <<| |>> }").collectors
    assert resolve(collector, Scope(facts={}, fleet_facts={"x"})).runs is NO
    assert resolve(collector, Scope(facts={})).runs is MAYBE
    assert resolve(collector, Scope(facts=None)).runs is MAYBE


STAMP = "2024-01-02T03:04:05.000000000 UTC"


@pytest.mark.parametrize(
    ("parameter", "stored", "condition", "runs"),
    [
        ("Regexp $p", "/^lb/", "'lb1' =~ $p", YES),
        ("Regexp $p", "/^lb/", "'web' =~ $p", NO),
        ("Optional[Regexp] $p", r"/a\/b/", "'a/b' =~ $m::p", YES),
        ("Array[Regexp] $p", ["/^lb/"], "'lb1' =~ $p[0]", YES),
        ("String $p", "/lb/", "'lb1' =~ $p", NO),
        ("Stdlib::Absolutepath $p", "/etc/", "$p == '/etc/'", YES),
        ("Variant[String, Regexp] $p", "/^lb/", "'lb1' =~ $p", MAYBE),
        ("$p", "/^lb/", "'lb1' ? { $p => true, default => false }", MAYBE),
        ("$p = /^lb/", "/^lb/", "'lb1' =~ $p", YES),
        ("$p = /^web/", "/^lb/", "'lb1' =~ $p", MAYBE),
        ("$p", "/etc/", "\"${p}x\" == '/etc/x'", YES),
        ("$p", "/etc/app/", "$p == '/etc/app/'", YES),
        ("Hash[Integer, String] $p", {"1": "a"}, "$p[1] == 'a'", YES),
        ("Hash[Integer, String] $p", {"1": "a"}, "$p['1']", NO),
        ("Hash[String, String] $p", {"1": "a"}, "$p[1]", NO),
        ("Hash[String, Hash[Integer, String]] $p", {"x": {"1": "a"}}, "$p['x'][1]", MAYBE),
        ("Hash $p", {"1": "a"}, "$p[1]", MAYBE),
        ("Hash $p", {"1": "a", "x": "b"}, "$p['x'] and !$p[2]", YES),
        ("Hash $p", {"1": "a"}, "1 in $p", MAYBE),
        ("Hash $p", {"1": "a"}, "2 in $p", NO),
        ("Hash $p", {"1": "a"}, "$p == { 1 => 'a' }", MAYBE),
        ("Site::Tiers $p", {"true": "a"}, "$p[true]", MAYBE),
        ("$p = { 1 => 'a' }", {"1": "a"}, "$p[1] == 'a'", YES),
        ("Timestamp $p", STAMP, "$p =~ String", MAYBE),
        ("String $p", STAMP, "$p =~ String", YES),
        ("Binary $p", "aGk=", "$p == 'aGk='", MAYBE),
        ("Enum['Binary'] $p", "Binary", "$p == 'Binary'", YES),
        ("$p = default", "default", "$p == 'default'", MAYBE),
        ("Variant[Default, Integer] $p", "default", "$p =~ String", MAYBE),
        ("$p", "default", "$p == 'default'", YES),
        ("Float $p", 1.0, "$p == 1 and $p !~ Integer", YES),
        ("$p", {"k": "#<Sensitive [value redacted]:59>"}, "$p['k'] =~ String", MAYBE),
        ("$p", "Deferred({'name' => 'f'})", "$p =~ String", MAYBE),
    ],
)
def test_a_parameter_is_read_as_it_was_before_it_was_stored(
    tmp_path, parameter, stored, condition, runs
):
    source = f"class m ({parameter}) {{ if ({condition}) {{ File <<| |>> }} }}"
    (collector,) = read_site(tmp_path, source).collectors
    assert resolve(collector, Scope(classes={"m": {"p": stored}})).runs is runs


def test_a_key_of_unknown_type_may_match_only_what_prints_alike(tmp_path):
    source = "class m ($p) { $p.each |$port, $_| { File <<| port == $port |>> } }"
    (collector,) = read_site(tmp_path, source).collectors
    (query,) = resolve(collector, Scope(classes={"m": {"p": {"80": "a"}}})).queries
    for port, verdict in ((80, MAYBE), ("80", MAYBE), (81, NO)):
        assert matches(query, title="t", tags=(), parameters={"port": port}, own=False) is verdict
