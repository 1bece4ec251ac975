"""What a node block would include and declare, judged from the manifests alone."""

import pytest

from pdbaudit.manifests.outline import Outline
from tests.manifests.helpers import read_site

OTHERS = "class a {} class b {} class c { include b } define d {}"


def outline_of_node(root, body, others=None):
    """Return all that a node block with this body includes and declares."""
    outlines = read_site(root, f"{OTHERS} node n {{ {body} }}", others).outlines(None)
    (outline,) = outlines.nodes.values()
    return outlines.expand(outline)


@pytest.mark.parametrize(
    ("body", "always", "perhaps"),
    [
        ("include a, '::B'", "a b", ""),
        ("contain(['a', [b]])", "a b", ""),
        ("require [a], b", "a b", ""),
        ("'a'.include", "a", ""),
        ("class { ['a', 'c']: }", "a b c", ""),
        ("class { 'a': ; 'b': } -> d { 'x': }", "a b d", ""),
        ("d { $facts['networking']['fqdn']: }", "d", ""),
        ('d { "x${y}": }', "d", ""),
        ("if $x { include c }", "", "b c"),
        ("$x ? { 1 => include(a) }", "", "a"),
        ("$x and include(a)", "", "a"),
        ("$xs.each |$x| { include a }", "", "a"),
        ("include a if $x { return() } include b", "a", "b"),
        ("@d { 'x': }", "", "d"),
        ("@@d { 'x': }", "", "d"),
        ("d { $perhaps_empty: }", "", "d"),
        ("if $x == d { } D { p => 1 } D['x'] { require => a }", "", ""),
    ],
)
def test_what_a_node_uses(tmp_path, body, always, perhaps):
    outline = outline_of_node(tmp_path, body)
    assert outline.always_uses == set(always.split())
    assert outline.uses - outline.always_uses == set(perhaps.split())


@pytest.mark.parametrize(
    ("body", "may"),
    [
        ("file { '/x': }", True),
        ("file { ['/y', '/x/']: }", True),
        ("file { default: mode => '0600'; '/y': ; '/x': }", True),
        ("Resource['file'] { '/x': }", True),
        ("file { $path: }", True),
        ("file { 'y': path => '/x' }", True),
        ("file { 'y': path => $path }", True),
        ("file { 'y': alias => ['z', '/x'] }", True),
        ("file { 'y': * => $attributes }", True),
        ("$type { 'y': }", True),
        ("include $role", True),
        ("lookup('classes').include include a", True),
        ("include absent", True),
        ("absent::thing { 'y': }", True),
        ("broken { 'y': }", True),
        ("create_resources('file', $files)", True),
        ("file { ['/y', '/z']: content => $text }", False),
        ("file { default: mode => '0600'; '/y': }", False),
        ("file { '/y': } exec { '/x': require => File['/x'] }", False),
        ("concat::fragment { $y: }", False),
    ],
)
def test_whether_a_node_may_declare_a_file(tmp_path, body, may):
    broken = {"modules/broken/manifests/init.pp": "define broken {"}
    assert outline_of_node(tmp_path, body, broken).may_declare("File", "/x") is may


def test_a_role_stands_for_the_computed_include(tmp_path):
    files = {
        "modules/role/manifests/init.pp": "class role { class inner { file { '/x': } } }",
        "modules/role/manifests/web.pp": "class role::web inherits role { include role::inner }",
    }
    manifests = read_site(tmp_path, "include $facts['role']", files)
    outlines = manifests.outlines("production")
    assert outlines is manifests.outlines("production")
    (role,) = outlines.roles()
    start = Outline({role}, {role}, {role})
    assigned = outlines.expand(start, is_assigned=True)
    assert assigned.always_uses == {"role", "role::web", "role::inner", "file"}
    assert assigned.may_declare("Class", "Role::Inner")
    assert not assigned.may_declare("File", "/y")
    assert outlines.expand(start).may_declare("File", "/y")


@pytest.mark.parametrize(
    ("rest", "makes"),
    [
        ("($p) { file { $title: content => $p } }", False),
        ("($p = lookup('x')) { }", True),
        ("($p = $other::p) { }", True),
        ("($p) { $q = Sensitive($p) }", True),
        ("($p) { $q = $p.strip }", True),
    ],
)
def test_whether_a_define_makes_values(tmp_path, rest, makes):
    assert (
        read_site(tmp_path, f"define d {rest}").outlines(None).definition("d").makes_values is makes
    )
