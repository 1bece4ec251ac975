"""Each check's manual, as `explain` shows it."""

import re
from pathlib import Path

import pytest

from pdbaudit.api import CHECKS, Policy, load_policy
from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.output.manual import manual, meaning
from tests.support.machine import pdbaudit

PAGE = Path(__file__).parents[2] / "docs/checks.md"


def test_the_page_of_checks_lists_them_in_their_own_words():
    rows = []
    for check in CHECKS:
        rows.append(f"| `{check}` | {'yes' if check in LEAK_CHECKS else ''} | {meaning(check)} |")
    first_section = PAGE.read_text("utf-8").partition("\n## ")[0]
    assert re.findall(r"(?m)^\| `.*", first_section) == rows


@pytest.mark.parametrize("check", CHECKS)
def test_explain_has_every_part_of_a_manual(check):
    shown = pdbaudit("explain", check).stdout
    headings = ["Evidence", "Before", "After", "How to accept it", "What it cannot see"]
    assert [line for line in shown.split("\n") if line in headings] == headings
    assert manual(check).split("\n")[-1] in shown
    assert max(map(len, shown.split("\n"))) <= 80


@pytest.mark.parametrize("check", CHECKS)
def test_a_manuals_way_to_accept_is_a_valid_policy(check, tmp_path):
    section = manual(check).partition("## How to accept it")[2].partition("\n## ")[0]
    (path := tmp_path / "policy.toml").write_text("\n".join(re.findall(r"(?m)^    (.*)", section)))
    assert load_policy(path) != Policy()
