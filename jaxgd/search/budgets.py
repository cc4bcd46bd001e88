"""How much work the search spends: the sizes of its rounds, the steps of their stages, and the sizes of batches.

A single fit can afford tens of milliseconds. A curve in a batch gets far less at first, and more only while its fit is
in doubt. Each function returns the longest series of rounds that may be run, and `multistart` decides when to stop. If
the user asked for a number of `starts`, the rounds are all run, and have exactly that many descents in all.
"""

from typing import NamedTuple

import numpy as np

# Batches of up to this many curves search each curve as thoroughly as a single fit.
THOROUGH_BATCH = 4
# Batches of up to this many search every curve, with a patience of one round. A larger one searches a pilot first.
SMALL_BATCH = 64
# Batches of up to this many also try the pilot's competing minima. That can double the time of a noisy batch.
MEDIUM_BATCH = 2048
# The most curves whose rounds run together, which bounds the memory for their candidates.
CURVES_SEARCHED_AT_ONCE = 2048
# The most rows, over all curves, that share one pilot. This bounds the memory for the subsample.
ROWS_PER_PILOT = 2**21

# The steps of the first stage of a round, which show where a start leads.
SCREENING_STEPS = 7
# The steps of the second stage, which finish most descents.
MAIN_STEPS = 16
# The steps of a descent that goes on after those, or that begins near a minimum.
FOLLOW_UP_STEPS = 32
# The steps of the last stage, for a slow valley.
VALLEY_STEPS = 150

# A search that still makes progress after this many rounds is lost among countless minima.
MOST_ROUNDS = 14


class Round(NamedTuple):
    """The size of one round, for each curve."""

    drawn: int  # the candidates that are scored
    screened: int  # the best of those, which get a few steps
    descents: int  # the best of those, which go on to a minimum
    unselected: int = 0  # further descents from candidates taken as they come, which show the poorer minima
    follows_up: bool = True  # whether unfinished descents near the best get the further stages


# For one fit. It takes some 20 ms on a hundred rows, and finds most minima of up to four nonlinear parameters.
_FULL_ROUND = Round(drawn=2048, screened=256, descents=64)
# On more rows than this the full round shrinks in proportion, so that it takes about the same time.
_FULL_ROUND_ROWS = 2048
# It shrinks by no more than this factor, below which it would miss too much.
_MOST_SHRINKING = 16
# Its descents, of which there are few to begin with, shrink by no more than this.
_MOST_SHRINKING_OF_DESCENTS = 8
# Fewer starts than this are too few to divide among several rounds.
_STARTS_FOR_THREE_ROUNDS = 16

# The first round of a curve in a batch draws this many candidates for each nonlinear parameter.
_BATCH_DRAWS_PER_PARAMETER = 12
# The sizes of its rounds, in units of the first. Doubling keeps the total within twice what the curve needed.
_BATCH_GROWTH = (1, 2, 4, 8, 16, 16, 16, 16, 16, 16)

# The draws for each nonlinear parameter of a model that is slow to evaluate. A score costs far less than a descent.
_FRUGAL_DRAWS_PER_PARAMETER = 128


def thorough_rounds(starts: int | None, rows: int) -> list[Round]:
    """Return the rounds of a single fit. There are many `rows` only if the model mixes them and cannot be sampled."""
    if starts is None:
        shrinking = int(np.clip(rows / _FULL_ROUND_ROWS, 1, _MOST_SHRINKING))
        usual = Round(
            drawn=_FULL_ROUND.drawn // shrinking,
            screened=_FULL_ROUND.screened // shrinking,
            descents=_FULL_ROUND.descents // min(shrinking, _MOST_SHRINKING_OF_DESCENTS),
        )
        return [usual._replace(unselected=usual.descents), *[usual] * (MOST_ROUNDS - 1)]
    if starts < _STARTS_FOR_THREE_ROUNDS:
        return [_FULL_ROUND._replace(descents=starts - starts // 2, unselected=starts // 2)]
    # Each of three rounds has a fifth of the starts, and the rest are unselected.
    usual = Round(
        drawn=max(_FULL_ROUND.drawn, starts), screened=max(_FULL_ROUND.screened, starts // 4), descents=starts // 5
    )
    return [usual._replace(unselected=starts - 3 * usual.descents), usual, usual]


def escalating_rounds(starts: int | None, nonlinear_count: int, patience: int) -> list[Round]:
    """Return ever larger rounds for the curves of a batch, most of which stop after the first.

    With a `patience` of one, the two smallest are skipped.
    """
    drawn = _BATCH_DRAWS_PER_PARAMETER * nonlinear_count
    if starts is not None:
        return [Round(drawn=4 * max(drawn, starts), screened=starts, descents=starts)]
    descents = _fewest_descents(nonlinear_count)
    # Full descents cost the most, so their number grows more slowly: by 1, 2, 3, 4 and 6.
    return [
        Round(drawn=drawn * growth, screened=descents * growth, descents=descents * min(growth, 2 + growth // 4))
        for growth in _BATCH_GROWTH[2 * patience :]
    ]


def checking_round(nonlinear_count: int) -> Round:
    """Return the one round for a curve of a large batch that already fits as well as its noise allows.

    Such curves often have long flat valleys. Following those up makes a batch of them take a quarter longer.
    """
    return Round(drawn=8 * nonlinear_count, screened=2, descents=1, follows_up=False)


def frugal_rounds(starts: int | None, nonlinear_count: int) -> list[Round]:
    """Return the rounds for a host function or an ODE, whose values take a thousand times as long as a formula's."""
    drawn = _FRUGAL_DRAWS_PER_PARAMETER * nonlinear_count
    if starts is not None:
        return [Round(drawn=max(drawn, starts), screened=starts, descents=starts)]
    usual = Round(drawn=drawn, screened=4 * nonlinear_count, descents=_fewest_descents(nonlinear_count))
    return [usual] * (MOST_ROUNDS // 2)


def _fewest_descents(nonlinear_count: int) -> int:
    """Return the descents of a small round: two that can confirm each other, and one for each nonlinear parameter."""
    return 2 + nonlinear_count
