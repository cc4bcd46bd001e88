"""The noise of a new observation, which a prediction interval adds to the error of the curve.

After a weighted fit that noise differs from place to place. The user may state it by `sigma` or `weights`, which
`given_noise` reads. Otherwise `NoiseLevels` interpolates it between the fitted rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.data.arrays import Data, as_column
from jaxgd.data.description import Description
from jaxgd.data.inputs import is_table
from jaxgd.data.noise import read_noise, weight_from
from jaxgd.data.tables import open_table
from jaxgd.errors import InputError
from jaxgd.inference.tolerances import CLEAR_TREND_ERRORS, MOST_NOISE_KNOTS
from jaxgd.messages import Option
from jaxgd.option_types import Noise

# A line through two knots would show no scatter by which to judge its slope.
_FEWEST_TREND_KNOTS = 3


class NoiseLevels(NamedTuple):
    """The noise of one weighted fit, as a piecewise linear function of position.

    The position is the one input that varies, or else the curve's value. The names of the fields are part of the
    format of a saved fit.
    """

    input: int | None  # the index of that input, or None for the curve's value
    knots: np.ndarray  # (knots,): rising positions
    deviations: np.ndarray  # (knots,): the standard deviation at each, over that of a row of weight one

    @classmethod
    def of(cls, rows: Data, fitted: np.ndarray) -> "NoiseLevels":
        """Return the levels of one curve, from its `rows`, each with a weight, and its (rows,) `fitted` values.

        Rows at one position share a knot, as do neighbours if there are very many. Their variances are averaged.
        """
        varying = [index for index, column in enumerate(rows.columns) if np.ptp(column, axis=0).any()]
        input_index = varying[0] if len(varying) == 1 and rows.columns[varying[0]].ndim == 1 else None
        positions = fitted if input_index is None else rows.columns[input_index]

        distinct, ranks = np.unique(positions, return_inverse=True)
        knot_of_row = ranks * min(MOST_NOISE_KNOTS, len(distinct)) // len(distinct)
        rows_per_knot = np.bincount(knot_of_row)
        unit = rows.weight.max()  # so that no square overflows
        variances = np.bincount(knot_of_row, (unit / rows.weight) ** 2) / rows_per_knot
        knots = np.bincount(knot_of_row, positions) / rows_per_knot
        return cls(input=input_index, knots=knots, deviations=np.sqrt(variances) / unit)

    def deviations_at(self, columns: Sequence[np.ndarray], fitted: np.ndarray) -> np.ndarray:
        """Return the (rows,) relative deviations at new input `columns`, where the curve has the `fitted` values.

        Beyond either end the noise grows by the trend of that half of the knots. It never shrinks there.
        """
        positions = fitted if self.input is None else columns[self.input]
        deviations = np.interp(positions, self.knots, self.deviations)
        if len(self.knots) >= _FEWEST_TREND_KNOTS:
            half = max(len(self.knots) // 2 + 1, _FEWEST_TREND_KNOTS)
            growth_below = max(-_clear_slope(self.knots[:half], self.deviations[:half]), 0)
            growth_above = max(_clear_slope(self.knots[-half:], self.deviations[-half:]), 0)
            deviations += growth_below * np.maximum(self.knots[0] - positions, 0)
            deviations += growth_above * np.maximum(positions - self.knots[-1], 0)
        return deviations


def _clear_slope(knots: np.ndarray, deviations: np.ndarray) -> float:
    """Return the slope of the least-squares line, or zero if the scatter about that line could give it by chance."""
    width = np.ptp(knots)  # these two serve as units, so that no square overflows
    height = deviations.max()
    x = knots / width - np.mean(knots / width)
    y = deviations / height - np.mean(deviations / height)
    slope = (x @ y) / (x @ x)
    scatter = np.sum((y - slope * x) ** 2) / (len(x) - 2)
    is_clear = slope**2 * (x @ x) > CLEAR_TREND_ERRORS**2 * scatter
    return float(slope * height / width) if is_clear else 0.0


def require_kind(kind: str) -> None:
    """Raise `InputError` unless `kind` names a kind of band."""
    if kind not in ("confidence", "prediction"):
        raise InputError(
            '{option.kind} must be "confidence" or "prediction", not {given}.', code="invalid_kind", given=repr(kind)
        )


def given_noise(
    description: Description,
    noise: np.ndarray,
    rows: int,
    sigma: Noise | None,
    weights: Noise | None,
    data: object = None,
) -> np.ndarray:
    """Return the (curves, rows) standard deviations of new observations, as the user states them.

    Args:
        description: of the fit, for the unit of y.
        noise: (curves,): the standard deviation of an observation of weight one.
        rows: the number of new observations.
        sigma, weights: one number, one for each row, or the name of a column. Only one of the two may be given.
        data: the new inputs, which may be a table with that column.
    """
    if sigma is not None and weights is not None:
        raise InputError(
            "Give {option.sigma} or {option.weights}, not both: sigma is the noise itself, and weights are only "
            "relative.",
            code="sigma_and_weights",
        )
    keyword = "weights" if sigma is None else "sigma"
    given = weights if sigma is None else sigma
    table = open_table(data, [given]) if isinstance(given, str) and is_table(data) else None
    values = as_column(read_noise(keyword, given, description, table))
    if values.shape not in ((), (rows,)) or np.any((values <= 0) | np.isinf(values)):
        raise InputError(
            "{argument} must be one positive number, or one for each of the {rows:,} rows.",
            code="invalid_new_noise",
            argument=Option(keyword),
            rows=rows,
        )
    unit = 1.0 if keyword == "sigma" else noise[:, None]  # sigma is absolute, and weights are relative
    return np.ones((len(noise), rows)) * unit / weight_from(keyword, values)
