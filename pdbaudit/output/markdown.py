"""A pull-request comment: of limited length, and with whatever users wrote kept as text.

GitHub and GitLab find mentions and references after they have undone Markdown's escapes. Only code
is left alone, so all but plain words is written as code.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count
from pdbaudit.puppet.names import readable

# GitHub takes 65,536 characters. The rest is for the closing note, and for what a job adds.
MOST_BYTES = 60_000
MOST_BULLETS = 8
LONGEST_LINE = 400
LONGEST_BLOCK = 8_000
# Seven hexadecimal digits may name a commit.
_PLAIN = re.compile(r"(?![a-fA-F]{7})[A-Za-z][a-z]*(?:['-][a-z]+)*|[0-9]{1,3}(?:,[0-9]{3})*")


def prose(text: str) -> str:
    """One line, to stand behind a label."""
    text = printable(readable(text))
    if len(text) > LONGEST_LINE:
        text = f"{text[:LONGEST_LINE]}…"
    parts = []
    for is_plain, run in groupby(text.split(), _is_plain):
        words = " ".join(run)
        parts.append(words if is_plain else _code(words))
    return " ".join(parts)


def _is_plain(word: str) -> bool:
    return bool(_PLAIN.fullmatch(word[:-1] if word[-1] in ",.;:" else word))


def _code(text: str) -> str:
    if len(text) > 1 and text[-1] in ",.;:":
        return _span(text[:-1]) + text[-1]
    return _span(text)


def _span(text: str) -> str:
    ticks = _ticks(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str, language: str) -> str:
    text = printable(text, keep="\n\t").rstrip("\n")
    if (more := len(text) - LONGEST_BLOCK) > 0:
        text = f"{text[:LONGEST_BLOCK]}\n... cut here: {count(more, 'more character')}"
    ticks = _ticks(text, least=3)
    return f"{ticks}{language}\n{text}\n{ticks}"


class Comment:
    """What is added first is the last to be cut. Headings and labels are ours, and not escaped."""

    def __init__(self, headline: str, summary: str) -> None:
        self._parts: list[str] = []
        self._room = MOST_BYTES
        self._cut: list[str] = []
        self._add(f"### pdbaudit: {headline}\n\n{summary}")

    def bullets(self, items: Sequence[tuple[str, str]]) -> None:
        """The first few, each a label and a text."""
        lines = [f"- **{label}** {prose(text)}" for label, text in items[:MOST_BULLETS]]
        if (more := len(items) - MOST_BULLETS) > 0:
            lines.append(f"- and {more:,} more")
        if lines and not self._add("\n".join(lines)):
            self._cut.append(f"a list of {len(items):,}")

    def fold(self, heading: str, total: int, texts: Iterable[str], language: str = "text") -> None:
        """As many of the `total` texts as fit in half the room, so that later folds have some."""
        room, shown = self._room // 2, []
        for text in texts:
            block = _fenced(text, language)
            room -= _size(block)
            if room < 0:
                break
            shown.append(block)
        opening = f"<details><summary>{heading} ({total:,})</summary>"
        if shown and not self._add("\n\n".join([opening, *shown, "</details>"])):
            shown = []
        if len(shown) < total:
            self._cut.append(f'{total - len(shown):,} of {total:,} under "{heading}"')

    def text(self) -> str:
        parts = list(self._parts)
        if self._cut:
            left_out = "; ".join(self._cut)
            parts.append(f"**Cut to fit a comment:** {left_out}. `--format json` has everything.")
        return "\n\n".join(parts) + "\n"

    def _add(self, part: str) -> bool:
        if _size(part) > self._room:
            return False
        self._room -= _size(part)
        self._parts.append(part)
        return True


def _size(part: str) -> int:
    return len(part.encode(errors="backslashreplace")) + len("\n\n")
