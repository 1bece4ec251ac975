import pytest

from pdbaudit.common.errors import UsageError
from pdbaudit.common.files import LARGEST_TEXT, read_text


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"\xef\xbb\xbfa\r\nb\rc\n", "a\nb\nc\n"),
        (b"", ""),
        pytest.param(b"x" * LARGEST_TEXT, "x" * LARGEST_TEXT, id="at the limit"),
    ],
)
def test_what_editors_write_is_read(tmp_path, content, text):
    (tmp_path / "file").write_bytes(content)
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read the policy {}: No such file or directory."),
        ("secret é".encode("latin-1"), "The policy {} is not UTF-8 text. Save it as UTF-8."),
        pytest.param(
            b"x" * (LARGEST_TEXT + 1),
            "The policy {} is over the limit of 1 MiB. Is it the right file?",
            id="past the limit",
        ),
    ],
)
def test_an_error_names_the_file_and_never_quotes_it(tmp_path, content, message):
    path = tmp_path / "file"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UsageError) as caught:
        read_text(path, "policy")
    assert str(caught.value) == message.format(path)
