"""Sorts the ends of many descents into distinct minima."""

import dataclasses
import math

import numpy as np

from jaxgd.solve.dataset import Dataset
from jaxgd.solve.descent import stage
from jaxgd.solve.packing import ILL, End

# Descents stop within about 1e-9 of their minimum's MSE, and slow ones within this.
SAME_MSE = 1e-5
# The most minima that are polished and listed, and the rows × minima that this may take.
MOST_LISTED, MOST_WORK = 50, 4e6


@dataclasses.dataclass
class Valley:
    """Descents that ended at one curve."""

    params: np.ndarray
    mse: float
    count: int
    settled: bool  # whether any of them met its stopping test
    steps: int = 0
    end: End | None = None  # once polished on all rows


def valleys(
    params: np.ndarray, mse: np.ndarray, marks: np.ndarray, settled: np.ndarray, steps: np.ndarray, floor: float
) -> list[Valley]:
    """Group ends, best first. Two are the same curve if their MSEs agree and so do their `marks`.

    A mark is a sum of the residuals with fixed random signs, scaled to be about as large as one residual.
    """
    found: list[Valley] = []
    leaders: list[int] = []
    for at in np.argsort(mse, kind="stable")[: np.isfinite(mse).sum()].tolist():
        same = None
        for valley, leader in zip(reversed(found), reversed(leaders), strict=True):
            if mse[at] > mse[leader] * (1 + SAME_MSE) + floor:
                break
            if abs(marks[at] - marks[leader]) <= 0.1 * math.sqrt(mse[at]) + 100 * math.sqrt(floor):
                same = valley
        if same is None:
            found.append(Valley(params[at], float(mse[at]), 1, bool(settled[at]), int(steps[at])))
            leaders.append(at)
        else:
            same.count, same.settled = same.count + 1, same.settled or bool(settled[at])
    return found


def worth_polishing(found: list[Valley], rows: int) -> tuple[list[Valley], int]:
    """The valleys that could be the best or a true minimum, and how many descents ended in further ones."""
    chosen = [valley for rank, valley in enumerate(found) if valley.settled or rank < 2]
    most = int(np.clip(MOST_WORK / rows, 1, MOST_LISTED))
    # On very large data only a close rival is worth its passes over all the rows.
    most = max(most, sum(valley.mse < 1.5 * found[0].mse for valley in chosen[:3]))
    return chosen[:most], sum(valley.count for valley in chosen[most:])


def polished(data: Dataset, found: list[Valley]) -> list[Valley]:
    """The valleys after a few steps on all rows, best first, with those that then coincide merged."""
    needs_qr = None  # if the best does not, an ill-conditioned poorer one is degenerate and not worth compiling for
    for valley in found:
        valley.end = stage(data, valley.params, 30, 1e-12)
        ill = valley.end.condition > ILL
        needs_qr = ill if needs_qr is None else needs_qr
        if ill and needs_qr:
            valley.end = stage(data, valley.end.params, 30, 1e-12, exact=True)
        valley.params, valley.mse = valley.end.params, valley.end.mse
        valley.steps += int(valley.end.steps)
    merged: list[Valley] = []
    for valley in sorted(found, key=lambda valley: valley.mse):
        twin = next((other for other in merged if _coincide(other, valley)), None)
        if twin is None:
            merged.append(valley)
        else:
            twin.count += valley.count
    return merged


def _coincide(one: Valley, other: Valley) -> bool:
    assert one.end is not None and other.end is not None
    if other.mse > one.mse * (1 + 1e-9) + 4 * max(one.end.noise, other.end.noise):
        return False
    return bool(abs(one.end.mark - other.end.mark) <= 1e-2 * math.sqrt(other.mse) + 100 * math.sqrt(other.end.noise))
