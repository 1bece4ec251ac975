"""Whether a regex can match any class or type name, as PuppetDB capitalises them.

A piece of a pattern is read as the moves that it can make through such a name. Where that is not
exact it allows too much, so that "cannot match" is sure.
"""

import re
import string

from pdbaudit.puppet import regexes

# From one place in a name to another: its "start", in a "word", after one "colon", or after "two".
_Moves = set[tuple[str, str]]
_STAY: _Moves = {(place, place) for place in ("start", "word", "colon", "two")}
_ANCHORS: dict[str, _Moves] = {"^": {("start", "start")}, "$": {("word", "word")}}
_TOKEN = re.compile(r"\(\?:|\[\^?\]?(?:\\.|[^\]\\])*\]|\\.|(?:[*+?]|\{\d+,?\d*\})\??|.", re.DOTALL)
_NOT_READ = re.compile(r"\(\?[^:]|\\[^dw.:-]|\{(?!\d+,?\d*\})|[*+?}]\+")
_MOST_GROUPS = 40


def fails_by_case(pattern: str) -> bool:
    """It matches no capitalised name, and would match one if case did not count."""
    if _NOT_READ.search(pattern) or pattern.count("(") > _MOST_GROUPS:
        return False
    if regexes.compiled(pattern, "") is None:
        return False
    return not _can_match(pattern, re.NOFLAG) and _can_match(pattern, re.IGNORECASE)


def _can_match(pattern: str, flags: re.RegexFlag) -> bool:
    return bool(_choice(_TOKEN.findall(pattern)[::-1], flags))


def _choice(tokens: list[str], flags: re.RegexFlag) -> _Moves:
    """Takes tokens off the end of the list, up to the `)` that closes the group."""
    earlier: _Moves = set()
    branch = _STAY
    while tokens and (token := tokens.pop()) != ")":
        if token == "|":
            earlier, branch = earlier | branch, _STAY
            continue
        moves = _choice(tokens, flags) if token[0] == "(" else _single(token, flags)
        if tokens and tokens[-1][0] in "*+?{":
            moves = _repeated(moves, tokens.pop())
        branch = _then(branch, moves)
    return earlier | branch


def _single(token: str, flags: re.RegexFlag) -> _Moves:
    if token in _ANCHORS:
        return _ANCHORS[token]
    moves: _Moves = set()
    for character in re.findall(token, string.printable, flags):
        if character == ":":
            moves |= {("word", "colon"), ("colon", "two")}
            continue
        if not character.islower():
            moves |= {("start", "word"), ("two", "word")}
        if not character.isupper():
            moves.add(("word", "word"))
    return moves


def _repeated(moves: _Moves, how_often: str) -> _Moves:
    while more := _then(moves, moves) - moves:
        moves = moves | more
    return moves | _STAY if how_often.startswith(("*", "?", "{0")) else moves


def _then(first: _Moves, second: _Moves) -> _Moves:
    return {(start, end) for start, middle in first for via, end in second if via == middle}
