"""Paragraphs wrapped for people."""

import re
import textwrap

from pdbaudit.common.escaping import printable

_MARGIN = re.compile(r"^(\d\. | +)")


def paragraph(text: str, width: int, first: str = "", rest: str | None = None) -> str:
    """Paths and expressions are never broken at a hyphen or inside, so they can be copied."""
    rest = " " * len(first) if rest is None else rest
    wrapper = textwrap.TextWrapper(width, first, break_long_words=False, break_on_hyphens=False)
    wrapped = []
    for line in text.split("\n"):
        wrapper.subsequent_indent = rest + " " * (len(line) - len(_MARGIN.sub("", line)))
        wrapped.append(wrapper.fill(printable(line)))
        wrapper.initial_indent = rest
    return "\n".join(wrapped)
