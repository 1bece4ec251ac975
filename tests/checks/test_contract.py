"""A check is its file, and one line in a list."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pdbaudit
from pdbaudit.api import CHECKS

PACKAGE = Path(pdbaudit.__file__).parent
NEW_CHECK = '''"""An export is called "bad"."""

from pdbaudit.checks.contract import Check
from pdbaudit.checks.findings import Occurrence
from pdbaudit.fleet.flows import Flows


def find(inputs):
    bad = [export for export in inputs.fleet.exports.active if export.title == "bad"]
    for family, rows in Flows.of_exports(bad).by_family():
        yield Occurrence(
            severity="error", message="Bad", fix="Rename it.", rows=rows, family=family
        )


CHECK = Check(find)
'''


def test_no_code_names_a_check():
    named = []
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and node.value in CHECKS:
                named.append((path.name, node.value))
    # The one list is of files, and this file's name is also its check's.
    assert named == [("__init__.py", "misaddressed")]


def test_a_file_and_a_line_make_a_check_for_every_command(fleet, tmp_path):
    checks = shutil.copytree(PACKAGE, tmp_path / "copy/pdbaudit") / "checks"
    (checks / "bad_title.py").write_text(NEW_CHECK)
    listing = checks / "__init__.py"
    listing.write_text(listing.read_text().replace("_FILES = (", '_FILES = ("bad_title",'))
    fleet.host("a").export("Notify", "bad")
    source = "--from", fleet.archive(), "--check", "bad-title"

    def output(*args):
        command = [sys.executable, "-m", "pdbaudit", *args]
        return subprocess.run(command, cwd=tmp_path / "copy", capture_output=True, text=True).stdout

    assert "error  bad-title  Bad" in output("audit", *source)
    assert "1 new" in output("report", "--dir", tmp_path / "reports", *source)
    assert 'is called "bad"' in output("explain", "bad-title")
