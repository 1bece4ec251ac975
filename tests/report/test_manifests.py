"""What `report` makes of a change in --manifests."""

import shutil

import pytest

from tests.support.reports import SILENT, headline

SENDER = "class sender { @@host { 'a': tag => 'shop' } }"


@pytest.fixture
def report(fleet, reports):
    """Runs `report` on a collector that asks for `tag`, with its module in a folder of its own."""
    fleet.host("a").export("Host", "a", tag="shop")
    receiver = fleet.host("b")
    receiver.include("receiver")

    def run(folder, tag, module="receiver"):
        shutil.rmtree(reports.scratch / "code", ignore_errors=True)
        manifests = reports.scratch / "code" / folder / module / "manifests"
        manifests.mkdir(parents=True)
        (manifests / "init.pp").write_text(f"class {module} {{ Host <<| tag == '{tag}' |>> }}")
        (manifests.parent.parent / "sender/manifests").mkdir(parents=True)
        (manifests.parent.parent / "sender/manifests/init.pp").write_text(SENDER)
        arguments = "--check", "empty-collector", "--manifests", manifests.parent.parent
        return headline(reports.run(fleet.archive(), *arguments))

    assert run("old", "shpo") == (1, "1 new")
    return run


def test_a_fix_is_seen_although_the_folder_has_moved(report):
    assert report("new", "shop") == (0, "1 resolved")


def test_a_fault_is_not_new_because_the_folder_has_moved(report):
    assert report("new", "shpo") == SILENT


def test_manifests_that_lack_the_module_resolve_nothing(report):
    assert report("old", "shop", module="other") == SILENT
    assert report("old", "shpo") == SILENT


def test_deleting_a_module_that_no_node_uses_is_a_fix(fleet, report):
    fleet.hosts[1].remove("Class", "Receiver")
    assert report("old", "shop", module="other") == (0, "1 resolved")
