"""This module has yes, no and maybe, for what the catalogs and manifests cannot always settle."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NoReturn


class Verdict(IntEnum):
    """A Verdict's values are ordered so that `and` is the minimum and `or` the maximum."""

    NO = 0
    MAYBE = 1
    YES = 2

    def __bool__(self) -> NoReturn:
        raise TypeError("Compare a verdict with YES or NO: MAYBE is neither true nor false.")


NO, MAYBE, YES = Verdict.NO, Verdict.MAYBE, Verdict.YES


def known(answer: bool) -> Verdict:
    """Return the verdict for an answer that is certain."""
    return YES if answer else NO


def negated(verdict: Verdict) -> Verdict:
    return (YES, MAYBE, NO)[verdict]


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the `or` of the verdicts. Like Puppet's, it stops at the first YES."""
    strongest = NO
    for verdict in verdicts:
        if verdict is YES:
            return YES
        if verdict is MAYBE:
            strongest = MAYBE
    return strongest


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the `and` of the verdicts."""
    return negated(any_of(map(negated, verdicts)))
