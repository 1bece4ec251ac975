"""A heredoc, as the double-quoted string that means the same."""

import re

_CLOSING = re.compile(r"(?P<margin>[ \t]*)(?P<bar>\|)?[ \t]*(?P<trim>-)?")
_ALL_ESCAPES = "trnsuL$"


def as_quoted(marker: str, body: str) -> str:
    """`marker` is such as `@("END"/L)`, and `body` ends with the closing line."""
    tag, slash, escapes = marker[2:-1].partition("/")
    text, newline, last = body.rpartition("\n")
    closing = _CLOSING.match(last)
    assert closing
    if closing["bar"]:
        text = re.sub(f"(?m)^{closing['margin']}", "", text)
    text = text.removesuffix("\r") if closing["trim"] else text + newline

    enabled = (escapes.strip() or _ALL_ESCAPES).replace("L", "\n") + "\\" if slash else ""
    interpolates = tag.strip().startswith('"')

    def escaped(found: re.Match[str]) -> str:
        if found[1] and found[1] in enabled:
            return found[0]
        literal = found[0].replace("\\", "\\\\")
        return literal if interpolates else literal.replace("$", "\\$")

    return re.sub(r"\\(.?)|\$", escaped, text, flags=re.DOTALL)
