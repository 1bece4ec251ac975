import pytest

from pdbaudit.manifests import Scope, read_manifests
from pdbaudit.manifests.collectors import queries_sent


@pytest.mark.parametrize(
    ("heredoc", "value"),
    [
        ("@(END)\n  a $x \\n\n  END", "  a $x \\n\n"),
        ("@(END)\n  a\n    b\n  | END", "a\n  b\n"),
        ("@(END)\n  a\n  |- END", "a"),
        ('@("END")\n"${x}" \\t $x\n-END', '"1" \\t 1'),
        ('@("END"/t$)\n\\$x\\t\\n\\\\\n-END', "$x\t\\n\\"),
        ("@(END:json/L)\n  a \\\n  b\n  |-END", "a b"),
        ("@(END/)\na\\nb$x\n-END", "a\nb$x"),
        ("@(END)\nEND", ""),
    ],
)
def test_a_heredoc_has_the_value_that_puppet_gives_it(tmp_path, heredoc, value):
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests/site.pp").write_text(f"$x = 1\n$q = {heredoc}\npuppetdb_query($q)\n")
    (reader,) = read_manifests([tmp_path]).query_calls
    assert [query for query, _ in queries_sent(reader, Scope())] == [value]
