import pytest

from pdbaudit.common.escaping import paragraph


@pytest.mark.parametrize(
    "code",
    [
        "Host <<| tag == 'a b' and title == \"c d\" |>> { ip => $ip }",
        "pdbaudit query 'resources[certname] { exported = true }'",
        "puppetdb_query(['from', 'resources'])",
        "resources[title] { exported = true }",
        "Concat::Fragment[identity of a]",
        'tag == "ring of ${dc}"',
        "/etc/some-long-folder/some-long-file.conf",
        "C:/Program Files (x86)/Big Vendor Name/agent config.ini",
        r"D:\My Apps\app.ini",
        "/Library/Application Support/app/settings",
    ],
)
def test_code_stays_on_one_line(code):
    assert code in paragraph(f"The node's code has {code} in it", 12)


def test_an_indented_line_is_code():
    assert paragraph("Use:\n   a b c d e f", 8, "> ") == "> Use:\n     a b c d e f"


def test_apostrophes_are_no_quotes():
    assert paragraph("a node's own and a host's", 12) == "a node's own\nand a host's"


def test_prose_between_two_paths_wraps():
    assert paragraph("/etc/app is in a/b.pp", 8) == "/etc/app\nis in\na/b.pp"
