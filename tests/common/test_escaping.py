import pytest

from pdbaudit.common.escaping import without_passwords


def test_each_url_of_a_list_keeps_its_user_and_host():
    urls = "https://a:one@x:8081,https://b:two@y"
    assert without_passwords(urls) == "https://a:********@x:8081,https://b:********@y"


@pytest.mark.parametrize(
    "text",
    [
        "https://x:8081 refused me@example.com",
        "ssh://git@example.com:22/site.git",
        "Remove @@ at site.pp:5",
        "Ssh::Key[root@web1]",
    ],
)
def test_what_holds_no_password_is_left_alone(text):
    assert without_passwords(text) == text
