"""Yes, no or maybe: the answer to what the catalogs and the manifests cannot always settle."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NoReturn


class Verdict(IntEnum):
    """In this order, `and` is the minimum and `or` the maximum, in arrays too."""

    NO = 0
    MAYBE = 1
    YES = 2

    def __bool__(self) -> NoReturn:
        raise TypeError("Compare a verdict with YES or NO: MAYBE is neither true nor false.")


NO, MAYBE, YES = Verdict.NO, Verdict.MAYBE, Verdict.YES


def known(answer: bool) -> Verdict:
    return YES if answer else NO


def negated(verdict: Verdict) -> Verdict:
    return (YES, MAYBE, NO)[verdict]


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    """It stops at the first YES, as Puppet's `or` does."""
    strongest = NO
    for verdict in verdicts:
        if verdict is YES:
            return YES
        if verdict is MAYBE:
            strongest = MAYBE
    return strongest


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    return negated(any_of(map(negated, verdicts)))
