import pytest


def test_the_secret_is_never_printed(fleet):
    fleet.host("a").export("Notify", "a", message="password = hunter2")
    for output_format in ("table", "csv", "json"):
        result = fleet.run("audit", "--show-values", "--format", output_format)
        assert "exposed-secret" in result.stdout
        assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [('dbpassword = "Invented-4711x";', True), ("nopassword = localhost", False)],
)
def test_a_password_under_a_name_in_one_word(fleet, line, is_secret):
    fleet.host("a").export("File", "/etc/login", content=line)
    assert bool(fleet.rows("audit", "--check", "exposed-secret")) == is_secret


def test_a_secret_is_said_to_land(fleet):
    sent = fleet.host("a").export("File", "/etc/login", content="password = Invented-4711x\n")
    assert "no other node takes them" in fleet.json("audit")["findings"][0]["evidence"][1]
    fleet.host("b").collect([sent])
    evidence = fleet.json("audit")["findings"][0]["evidence"]
    assert evidence[1] == "they land in the catalog of b, which writes /etc/login"
