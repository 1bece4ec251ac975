"""What `fix --verify` accepts of a recompiled fleet, and what it does not."""

import pytest

from pdbaudit.audit.running import audit_source
from pdbaudit.change.patch.choice import choose
from pdbaudit.change.patch.promises import broken_promises
from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.compare.fleets import compare_fleets
from pdbaudit.model.policy import Policy
from pdbaudit.model.selection import Selection
from pdbaudit.puppet.manifests import read_manifests
from pdbaudit.sources.files import SavedFile
from tests.support.fleet_builder import FleetBuilder


def audited(folder, taken, tagged=False, **parameters):
    """A balancer that takes some of two members, and of a canary in staging."""
    folder.mkdir()
    fleet, exports = FleetBuilder(folder), {}
    fleet.manifest("source", "class source { @@host { $trusted['certname']: } }")
    fleet.manifest("sink", "class sink { Host <<| |>> }")
    for name, environment in ("a", "production"), ("b", "production"), ("canary", "staging"):
        tag = {"tag": f"env_{environment}"} if tagged else {}
        host = fleet.host(name, environment)
        exports[name] = host.export("Host", name, "source", line=1, **tag, **parameters)
    fleet.host("lb").collect([exports[name] for name in taken], inside="sink")
    source, manifests = SavedFile(fleet.archive()), read_manifests([fleet.code()])
    return audit_source(source, LEAK_CHECKS, Selection(), Policy(("environment",)), manifests)


@pytest.mark.parametrize(
    ("step", "taken", "parameters", "fault"),
    [
        (1, ["a", "canary"], {}, None),
        (3, ["a"], {}, None),
        (1, ["a"], {}, "loses what should stay as it is: Host[canary] on lb"),
        (3, ["a", "canary"], {}, "still leaked: Host[canary] on lb"),
        (3, [], {}, "loses what should stay as it is: Host[a] on lb"),
        (3, ["a", "b"], {}, "gains what should stay as it is: Host[b] on lb"),
        (3, ["a"], {"ip": "10.0.0.9"}, "changes what should stay as it is: Host[a] on lb"),
    ],
)
def test_only_the_leak_may_end_and_only_the_tag_change(tmp_path, step, taken, parameters, fault):
    before = audited(tmp_path / "before", ["a", "canary"])
    after = audited(tmp_path / "after", taken, tagged=True, **parameters)

    difference = compare_fleets("", before, after, with_diffs=False)
    faults = broken_promises(difference, choose(before, ()).fixes, step)

    assert [each.removeprefix("a node ") for each in faults] == ([fault] if fault else [])
