"""The reasons to doubt a fit, as a `Solution` and an `Estimate` hold them: a list for each lane that has any."""

import enum
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxgd.messages import Message
from jaxgd.solve.solution import Solution


class Kind(enum.StrEnum):
    """The few words by which `fit_many` counts a doubt."""

    UNUSABLE = "unusable data"
    DIVERGED = "diverged"
    OUT_OF_STEPS = "out of steps"
    STUCK = "stuck"
    RUNNING_OFF = "running off"
    UNDETERMINED = "undetermined"
    ON_BOUND = "on a bound"
    NO_FREEDOM = "no rows to spare"
    EXPLAINS_NOTHING = "explains nothing"
    CHI2_TOO_LARGE = "χ² too large"
    PATTERN = "misses a pattern"
    POLE = "with a spurious pole"
    FAR_FROM_ZERO = "with x far from 0"
    NOT_THE_BEST = "not in the best minimum"
    COMPETING_MINIMUM = "with a rival"
    SELDOM_REACHED = "seldom reached"
    TWIN = "tied with a twin"
    SAVED = "saved"  # any warning of a loaded fit, which keeps only its text and its code


# After these, the end of a descent is no answer at all.
FAILED = Kind.DIVERGED, Kind.OUT_OF_STEPS, Kind.STUCK, Kind.RUNNING_OFF, Kind.UNDETERMINED
# After these it is a minimum, but perhaps not the one to have.
POOR = Kind.EXPLAINS_NOTHING, Kind.CHI2_TOO_LARGE

_LINKING_WORDS = {
    Kind.NO_FREEDOM: "with ",
    Kind.CHI2_TOO_LARGE: "with ",
    Kind.EXPLAINS_NOTHING: "whose model ",
    Kind.PATTERN: "whose model ",
}


def after_count(kind: str) -> str:
    """Return the kind as it reads after a number of curves."""
    return _LINKING_WORDS.get(Kind(kind), "") + kind


class Doubt:
    """One reason to doubt one fit. It is worded when read: in a large batch, wording all would outlast the fit."""

    __slots__ = ("_argument", "_word", "kind")

    def __init__(self, kind: Kind, word: Callable[[Any], Message], argument: Any) -> None:
        """The text is ``word(argument)``."""
        self.kind = kind
        self._word = word
        self._argument = argument

    @classmethod
    def worded(cls, kind: Kind, message: Message) -> "Doubt":
        """Return a doubt whose text is known."""
        return cls(kind, _unchanged, message)

    @property
    def message(self) -> Message:
        with np.errstate(all="ignore"):
            return self._word(self._argument)

    def __reduce__(self) -> tuple[Any, ...]:
        return Doubt.worded, (self.kind, self.message)


def _unchanged(message: Message) -> Message:
    return message


def has_doubt(solution: Solution, *kinds: Kind) -> np.ndarray:
    """Return for each lane whether it has a doubt of any of these `kinds`."""
    flags = np.zeros(len(solution), bool)
    flags[[lane for lane, doubts in solution.doubts.items() for doubt in doubts if doubt.kind in kinds]] = True
    return flags


def with_doubts(solution: Solution, doubts: Iterable[tuple[int, Doubt]]) -> Solution:
    """Return `solution` with each of these doubts added to its lane."""
    by_lane = dict(solution.doubts)
    for lane, doubt in doubts:
        by_lane[lane] = [*by_lane.get(lane, ()), doubt]
    return solution.changed(doubts=by_lane)


def doubting(solution: Solution, flags: np.ndarray, kind: Kind, word: Callable[..., Message], *more: Any) -> Solution:
    """Return `solution` with a doubt of this `kind` on each flagged lane.

    The text is ``word(end, *entries)``, from the lane as a `Solution` of one and its entry in each array of `more`.
    """
    if not len(lanes := np.flatnonzero(flags)):
        return solution
    ends = solution[lanes].changed(doubts={}, minima={}, members={})  # all that the doubts keep alive
    entries = [array[lanes] for array in more]

    def of_position(position: int) -> Message:
        return word(ends[position : position + 1], *(array[position] for array in entries))

    return with_doubts(solution, ((lane, Doubt(kind, of_position, index)) for index, lane in enumerate(lanes.tolist())))
