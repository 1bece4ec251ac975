"""A finding that a replaced catalog could have caused needs a second read."""

import json
from dataclasses import replace

from pdbaudit.api import SavedFile, run_audit
from tests.support.files import read_tar, write_tar

RECEIVER = 1  # its place among the nodes of a snapshot


class ChangingSource:
    """A source in which the receiver's catalog is replaced during every read.

    Each of `ghosts` is for one read: the title of a copy whose export is gone, or None.
    """

    def __init__(self, fleet, *ghosts):
        self.fleet, self.ghosts = fleet, list(ghosts)

    def read(self, needs):
        self.fleet.hosts.clear()
        ghost = self.ghosts.pop(0)
        exporter = self.fleet.host("a")
        self.fleet.host("r").collect([exporter.export("Notify", title) for title in "xy"])
        if ghost:
            exporter.remove("Notify", ghost)
        return SavedFile(self._unsettled_snapshot()).read(needs)

    def _unsettled_snapshot(self):
        path = self.fleet.folder / "fleet.snapshot"
        assert self.fleet.run("snapshot", path).exit_code == 0
        members = read_tar(path)
        header = next(iter(members))
        members[header] = json.loads(members[header]) | {"unsettled": [RECEIVER]}
        return write_tar(path, members)


def checks_reported(source):
    """Return the check of each finding, and what was not checked."""
    audit = run_audit(source)
    assert not source.ghosts
    return [finding.check for finding in audit.findings], audit.unchecked


def test_nothing_is_read_twice_without_cause(fleet):
    assert checks_reported(ChangingSource(fleet, None))[0] == []


def test_a_ghost_that_is_gone_on_the_second_read_is_not_reported(fleet):
    assert checks_reported(ChangingSource(fleet, "x", None))[0] == []


def test_a_ghost_in_both_reads_is_reported(fleet):
    assert checks_reported(ChangingSource(fleet, "x", "x"))[0] == ["ghost-copy"]


def test_another_ghost_on_a_node_still_changing_is_listed_as_not_checked(fleet):
    checks, unchecked = checks_reported(ChangingSource(fleet, "x", "y"))
    assert checks == []
    assert [item.check for item in unchecked if item.nodes == ("r",)] == ["ghost-copy"]


class TwoBusyReceivers:
    """A source with a lasting ghost on r1 and on r2. Each read finds another of them changing."""

    def __init__(self, fleet):
        exporter = fleet.host("a")
        exports = [exporter.export("Notify", title) for title in "xy"]
        for name in ("r1", "r2"):
            fleet.host(name).collect(exports)
        exporter.remove("Notify", "x")
        self.fleet, self.changing = fleet, [1, 2]

    def read(self, needs):
        return replace(SavedFile(self.fleet.archive()).read(needs), unsettled={self.changing.pop()})


def test_a_ghost_in_both_reads_is_reported_though_its_node_changes_only_in_the_second(fleet):
    source = TwoBusyReceivers(fleet)
    (finding,) = run_audit(source).findings
    assert not source.changing
    assert [node.name for node in finding.rows.receivers] == ["r1", "r2"]
