"""lost-value: what PuppetDB drops from an export."""

import pytest


@pytest.mark.parametrize(
    ("content", "severity"), [("$text", "error"), ("Sensitive($text)", "info")]
)
def test_a_blank_fragment_in_a_define_is_lost_unless_the_define_hides_it(fleet, content, severity):
    export = fleet.host("a").export("Entry", "a")
    taker = fleet.host("r")
    taker.concat("/f")
    taker.collect([export])
    taker.add_fragment(
        taker.find("Entry", "a"), "a", {"target": "/f"}, ("entry/manifests/init.pp", 1)
    )
    (fleet.folder / "manifests").mkdir()
    code = f"define entry ($text) {{ concat::fragment {{ $title: content => {content} }} }}"
    (fleet.folder / "manifests/site.pp").write_text(code)
    for manifests, expected in (((), "info"), (("--manifests", fleet.folder), severity)):
        rows = fleet.rows("audit", "--check", "lost-value", *manifests)
        assert [row["severity"] for row in rows] == [expected]
