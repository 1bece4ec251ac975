"""`blame` masks in its table what exposed-secret withholds."""

import pytest

from pdbaudit.formats.secrets import masked
from tests.support.machine import pdbaudit

BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "user = a\r\n  password = s3cret # old\r\n",
            "user = a\r\n  password = ******** # old\r\n",
        ),
        ('{"token": "two words", "port": "1"}', '{"token": "********", "port": "1"}'),
        ('password: "abc\\"def"', 'password: "********"'),
        ("password=abc,def;", "password=********;"),
        ("requirepass s3cret\n", "requirepass ********\n"),
        ("run --password=s3cret --now", "run --password=******** --now"),
        ("<password>s3cret</password>", "<password>********</password>"),
        ("amqp://me:s3c@ret@mq/x", "amqp://me:********@mq/x"),
        (f"{BEGIN}\nAAAA\nBBBB\n{END}\nrest", f"{BEGIN}\n********\n********\n{END}\nrest"),
        (f"x ghp_{'a' * 36} y", "x ******** y"),
        ("password = /etc/secret\nuse_token = abc\n", "password = /etc/secret\nuse_token = abc\n"),
    ],
)
def test_only_the_secret_is_masked(text, shown):
    assert masked(text, {}) == shown


@pytest.mark.parametrize(
    ("args", "is_shown"),
    [
        ([], False),
        (["--show-values"], True),
        (["--plain"], True),
        (["--format", "csv"], True),
        (["--format", "json"], True),
    ],
)
def test_a_password_is_printed_only_on_request(fleet, args, is_shown):
    fleet.sharing(["password = s3cret\n", "port = 1\n"])
    result = pdbaudit("blame", "n2", "/etc/app.conf", *fleet.write(), *args)
    assert "port = 1" in result.stdout
    assert ("s3cret" in result.stdout, "are masked" in result.stderr) == (is_shown, not is_shown)


def test_the_password_of_an_export_is_masked_wherever_its_text_has_it(fleet):
    fleet.sharing(["server a check s3cret\n", "server b\n"], password="s3cret")
    result = pdbaudit("blame", "n2", "/etc/app.conf", *fleet.write())
    assert "server a check ********\n" in result.stdout
