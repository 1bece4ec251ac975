import pytest

from pdbaudit.common.wording import KnownNames

CROWD = [f"backup_host{number:04}" for number in range(3000)]


@pytest.mark.parametrize("others", [[], CROWD], ids=["alone", "in a crowd"])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("shpo", "shop"),
        ("backup_mian", "backup_main"),
        ("monitorng", "monitoring"),
        ("rack2", None),
        ("zebra", None),
    ],
)
def test_a_typo_is_told_from_another_name(others, typed, meant):
    known = KnownNames([*others, "shop", "backup_main", "monitoring", "rack1"])
    assert known.mistyped_as(typed) == meant
