"""The noise of a new observation, which a prediction interval adds to the error of the curve."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.arrays import Data, as_column
from jaxgd.data.description import Description
from jaxgd.data.inputs import is_table
from jaxgd.data.noise import read_noise, weight_from
from jaxgd.data.tables import open_table
from jaxgd.errors import InputError

# The most points through which the noise is followed along a curve.
KNOTS = 1024
# A trend in the noise counts if it is this many of its own standard errors.
CLEAR_TREND = 3.0


class NoiseLevels(NamedTuple):
    """How the noise of a weighted fit changes along its one input that varies, or else with the curve's value."""

    input: int | None
    knots: np.ndarray  # rising
    deviations: np.ndarray  # the standard deviation at each knot, over that of a row of weight one

    @classmethod
    def of(cls, rows: Data, fitted: np.ndarray) -> "NoiseLevels":
        """From the rows of one curve, each with its own weight, and the curve's value at each."""
        varying = [at for at, column in enumerate(rows.columns) if np.ptp(column, axis=0).any()]
        along = varying[0] if len(varying) == 1 and rows.columns[varying[0]].ndim == 1 else None
        positions = fitted if along is None else rows.columns[along]
        distinct, ranks = np.unique(positions, return_inverse=True)
        bins = ranks * min(KNOTS, len(distinct)) // len(distinct)
        sizes, unit = np.bincount(bins), rows.weight.max()
        variances = np.bincount(bins, (unit / rows.weight) ** 2) / sizes
        return cls(along, np.bincount(bins, positions) / sizes, np.sqrt(variances) / unit)

    def at(self, columns: Sequence[np.ndarray], fitted: np.ndarray) -> np.ndarray:
        """Interpolated. Past either end it grows by the trend of that half of the knots, and never shrinks."""
        positions = fitted if self.input is None else columns[self.input]
        found, half = np.interp(positions, self.knots, self.deviations), max(len(self.knots) // 2 + 1, 3)
        if len(self.knots) >= 3:  # two would show no scatter to judge a trend by
            found += max(-self._trend(slice(None, half)), 0) * np.maximum(self.knots[0] - positions, 0)
            found += max(self._trend(slice(-half, None)), 0) * np.maximum(positions - self.knots[-1], 0)
        return found

    def _trend(self, part: slice) -> float:
        """The slope of the deviations by least squares, or zero if their scatter could give it by chance."""
        width, height = np.ptp(self.knots[part]), self.deviations[part].max()  # as units, so that no square overflows
        knots, deviations = self.knots[part] / width, self.deviations[part] / height
        knots, deviations = knots - knots.mean(), deviations - deviations.mean()
        slope = (knots @ deviations) / (knots @ knots)
        scatter = np.sum((deviations - slope * knots) ** 2) / (len(knots) - 2)
        return float(slope * height / width) if slope**2 * (knots @ knots) > CLEAR_TREND**2 * scatter else 0.0


def require_kind(kind: str) -> None:
    if kind not in ("confidence", "prediction"):
        raise InputError(f'kind must be "confidence" or "prediction", not {kind!r}.')


def given_noise(
    description: Description, noise: np.ndarray, rows: int, sigma: Any, weights: Any, data: Any = None
) -> np.ndarray:
    """(curves, rows) standard deviations, from the user's `sigma` or `weights`, and each curve's at weight one."""
    what, given = ("weights", weights) if sigma is None else ("sigma", sigma)
    table = open_table(data, [given]) if isinstance(given, str) and is_table(data) else None
    values = as_column(read_noise(what, given, description, table))
    if values.shape not in ((), (rows,)) or np.any((values <= 0) | np.isinf(values)):
        raise InputError(f"{what} must be one positive number, or one for each of the {rows:,} rows.")
    unit = 1.0 if what == "sigma" else noise[:, None]
    return np.ones((len(noise), rows)) * unit / weight_from(what, values)
