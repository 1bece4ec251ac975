"""--compile with real Puppet: each question is recorded at its place, wherever it is sent from."""

import json

import pytest

from tests.live.previewing import puppet_options, write_files
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live

MAIN = "environments/production/manifests/site.pp"
WEBS = "nodes[certname] { resources { type = 'Class' and title = 'Web' } }"
SITE = {
    "nodes.yaml": json.dumps([{"certname": name} for name in ("web1", "asker1", "needy", "odd")]),
    MAIN: f"""\
        function inline_ask() {{
          puppetdb_query("{WEBS}")
        }}
        class web {{ @@notify {{ 'news': tag => 'from_hiera' }} }}
        class absent {{ }}
        define each_asks {{ fleet::running($title) }}
        class asker ($default = fleet::running('Web')) {{
          $direct = puppetdb_query("{WEBS}")
          $inline = inline_ask()
          [1].each |$n| {{
            $in_lambda = fleet::running('Web')
          }}
          $erb = template('fleet/webs.erb')
          $epp = epp('fleet/webs.epp')
          $ruby = in_ruby()
          each_asks {{ ['Web', 'Absent']: }}
          Notify <<| tag == "${{lookup('wanted')}}" |>>
        }}
        node 'web1' {{ include web }}
        node 'asker1' {{ include asker }}
        node 'needy' {{ }} # needy
        node 'odd' {{ }} # odd
    """,
    "environments/production/hiera.yaml": "version: 5",
    "environments/production/data/common.yaml": "wanted: from_hiera",
    "modules/fleet/functions/running.pp": """function fleet::running($class) {
        puppetdb_query("nodes { resources { type = 'Class' and title = '${class}' } }")
    }""",
    "modules/fleet/templates/webs.erb": f"""
        <%= scope.call_function('puppetdb_query', ["{WEBS}"]) %>
    """,
    "modules/fleet/templates/webs.epp": "<%= fleet::running('Web').length %>",
    "modules/fleet/lib/puppet/functions/in_ruby.rb": f"""
        Puppet::Functions.create_function(:in_ruby) do
          def in_ruby; call_function('puppetdb_query', "{WEBS}"); end
        end
    """,
}


@pytest.fixture(scope="module")
def stored(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compile")
    lab.reset()
    record = lab.compile(write_files(folder / "site", SITE), passes=2)
    assert not [each["error"] for each in record.values() if "error" in each]
    lab.export(folder / "fleet.tgz")
    return folder / "fleet.tgz"


def compiled(lab, stored, site, *args):
    options = "--from", stored, "--manifests", site, "--compile", "--jobs=1", *puppet_options(lab)
    return pdbaudit(*args, *options)


def test_each_question_is_a_flow_at_its_line(lab, stored, tmp_path):
    result = compiled(
        lab, stored, write_files(tmp_path, SITE), "flows", "--via=all", "--format=csv"
    )
    places = set()
    for row in csv_rows(result.stdout):
        assert (row["exporter"], row["receiver"]) == ("web1", "asker1")
        places.add((row["via"], row["collected_in"], row["collector_at"].removeprefix(f"{MAIN}:")))
    in_class = {("query", "Class[Asker]", str(line)) for line in (7, 8, 9, 11, 13, 14, 15)}
    assert places == in_class | {
        ("query", "Each_asks[Web]", "6"),
        ("collector", "Class[Asker]", "17"),
    }


def test_only_a_failure_that_an_answer_causes_is_an_error(lab, stored, tmp_path):
    main = SITE[MAIN].replace("} # needy", "notice(fleet::running('Absent')[0]['certname']) }")
    main = main.replace("} # odd", "fleet::running('Absent') lookup('a_missing_secret') }")
    site = write_files(tmp_path, SITE | {MAIN: main})
    result = compiled(lab, stored, site, "audit", "--format=csv")
    rows = [row for row in csv_rows(result.stdout) if row["severity"] != "info"]
    assert [(row["check"], row["receiver"]) for row in rows] == [("failing-compile", "needy")]
    assert "a_missing_secret" in result.stderr


@pytest.mark.thorough
def test_a_failure_is_told_without_its_values_unless_they_are_asked_for(lab, stored, tmp_path):
    main = SITE[MAIN].replace("} # odd", "fail(\"cannot use ${lookup('wanted')}\") }")
    site = write_files(tmp_path, SITE | {MAIN: main})
    for options, value in (((), "********"), (("--show-values",), "from_hiera")):
        said = " ".join(compiled(lab, stored, site, "audit", *options).output.split())
        assert f"cannot use {value} (file: " in said


def test_a_main_manifest_that_half_loads_fails_on_every_node(lab, stored, tmp_path):
    site = write_files(tmp_path, SITE | {MAIN: SITE[MAIN] + "class web { }"})
    result = compiled(lab, stored, site, "flows")
    assert (result.exit_code, "could not check 4 nodes" in result.stderr) == (3, True)
