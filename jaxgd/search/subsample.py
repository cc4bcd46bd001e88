"""`Subsample`: the rows that the search works on, sorted by the first input, with their statistics.

The search reads these in NumPy, to draw starts and to judge whether a fit leaves only noise. `row_sampling` chooses the
rows. Arrays are (curves, rows), or (1, rows) if all the curves share them.
"""

import functools
from typing import Any

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.numerics import TINY
from jaxgd.problem import Problem
from jaxgd.search.periodogram import Spacing, spacing_of
from jaxgd.search.tolerances import EXACT_FIT_OF_SQUARE, EXACT_FIT_OF_VARIANCE, VARIANCE_RATIO_ERROR
from jaxgd.solve.flags import explains_nothing
from jaxgd.solve.neighbours import second_differences

# The lags at which residuals are tested for autocorrelation. A wave of four rows to a cycle shows only at the second.
LAGS = (1, 2)


def first_input(data: Data) -> np.ndarray:
    """Return the (curves or 1, rows) values of the first input, or of its first column if it is a matrix."""
    column = data.columns[0]
    return column.reshape(*column.shape[:2], -1)[..., 0]


class Subsample:
    """Some curves of a least-squares problem, with at most a few thousand rows each unless the model mixes rows.

    Attributes:
        problem: the problem on these rows, in their original order. Descents run on it.
        all_rows: every row of the curve, if there is one curve and these are only some of its rows.
        features: the values of the model's features, by node: see `Graph.features`.
        y: the observations, with NaN for an absent row.
        is_present: flags for the rows that have a y.
        weight: what multiplies each residual. It is zero for an absent row.
        n: (curves,) the number of rows that are present.
        last_row: (curves,) the last row whose inputs may be used. Any after it are absent.
    """

    def __init__(self, problem: Problem, data: Data, all_rows: Data | None = None) -> None:
        """`data` holds the rows, which take the place of those in `problem`."""
        self.problem = problem.on(data)
        self.all_rows = all_rows
        self.graph = problem.model.graph
        self.curve_count = len(data.y)

        # Curves with the same inputs keep one order, so that they share their features. Otherwise absent rows are
        # sorted to the end. That includes rows which no curve has, as `where` leaves them if the model mixes rows.
        is_absent = np.isnan(data.y)
        has_one_order = all(len(column) == 1 for column in data.columns) and not is_absent.all(axis=0).any()
        x = first_input(data)
        order = np.argsort(x if has_one_order else np.where(is_absent, np.inf, x), axis=1, kind="stable")

        def ordered(array: np.ndarray) -> np.ndarray:
            return array[:, order[0]] if has_one_order else np.take_along_axis(array, order, axis=1)

        with np.errstate(all="ignore"):
            features = self.graph.features(data.columns)
        self.features = {node: ordered(values) for node, values in features.items()}
        self.y = ordered(data.y)
        self.is_present = ~np.isnan(self.y)
        self.weight = np.where(self.is_present, 1.0 if data.weight is None else ordered(data.weight), 0)
        self.n = self.is_present.sum(axis=1)
        self.last_row = np.full(self.curve_count, self.y.shape[1] - 1) if has_one_order else self.n - 1
        self._spacings: dict[int, Spacing] = {}

    def of_curve(self, curve: int) -> "Subsample":
        """Return the subsample of one of the curves."""
        return Subsample(self.problem, self.problem.data.curves([curve]), self.all_rows)

    @functools.cached_property
    def deviation(self) -> np.ndarray:
        """y less its median, times the weight. It is zero for an absent row."""
        median = np.take_along_axis(np.sort(self.y, axis=1), self.n[:, None] // 2, axis=1)
        return np.where(self.is_present, self.y - median, 0) * self.weight

    @functools.cached_property
    def y_variance(self) -> np.ndarray:
        """(curves,) the MSE of the best constant."""
        mean = np.sum(self.deviation * self.weight, axis=1) / np.sum(self.weight**2, axis=1)
        return np.sum((self.deviation - mean[:, None] * self.weight) ** 2, axis=1) / self.n

    @functools.cached_property
    def rounding(self) -> np.ndarray:
        """(curves,) the difference between MSEs that means nothing. A fit whose MSE is below it is exact."""
        sum_of_squares = np.nansum((self.y * self.weight) ** 2, axis=1)
        return EXACT_FIT_OF_VARIANCE * self.y_variance + EXACT_FIT_OF_SQUARE * sum_of_squares / self.n

    @functools.cached_property
    def difference_variance(self) -> np.ndarray:
        """(curves,) the variance of the noise as second differences of y estimate it, with no model."""
        return np.divide(*second_differences(self.y, self.weight))

    def spacing(self, feature: int, curves: np.ndarray) -> Spacing:
        """Return the spacing of a feature's values on each of the `curves`. All the rows decide it, not the sample."""
        if feature not in self._spacings:
            values = self.features[feature]
            if self.all_rows is not None:
                values = self.graph.features(self.all_rows.stacked().columns)[feature]
            self._spacings[feature] = spacing_of(values)
        step, is_even = (np.broadcast_to(part, self.curve_count)[curves] for part in self._spacings[feature])
        return Spacing(step=step, is_even=is_even)

    def at_rows(self, values: np.ndarray, curves: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the entries of (curves or 1, rows) `values` at the (curves, candidates) `rows` of the `curves`."""
        if len(values) == 1:
            return values[0].take(rows)
        return values.take(rows + values.shape[1] * curves[:, None])

    def node_at_rows(self, node: int, params: list[Any], curves: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the value of a node of the graph at those `rows`. `params` is as for `Graph.value`."""
        return self.graph.value(node, params, self.features, lambda values: self.at_rows(values, curves, rows))

    def residuals(self, curves: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Return the weighted (curves, rows) residuals for (curves, p) `params`, or zero where NumPy gives no value."""

        def of_curves(values: np.ndarray) -> np.ndarray:
            return values if len(values) == 1 else values[curves]

        all_params = [*params.T[:, :, None], *self.problem.fixed]
        with np.errstate(all="ignore"):
            fitted = self.graph.value(self.graph.output, all_params, self.features, of_curves)
            return np.nan_to_num((self.y[curves] - fitted) * self.weight[curves], nan=0, posinf=0, neginf=0)

    def explains_nothing(self, curves: np.ndarray, mse: np.ndarray) -> np.ndarray:
        """Return for each of the `curves` whether a fit with this `mse` is no better than a constant."""
        return explains_nothing(mse, self.y_variance[curves], self.n[curves], self.problem.model.size)

    def lack_of_fit(self, curves: np.ndarray, params: np.ndarray, mse: np.ndarray) -> np.ndarray:
        """Return the `pattern_score` of one fit on each of the `curves`, or infinity if it explains nothing."""
        return np.where(self.explains_nothing(curves, mse), np.inf, self.pattern_score(curves, params, mse))

    def pattern_score(self, curves: np.ndarray, params: np.ndarray, mse: np.ndarray) -> np.ndarray:
        """Return by how many standard errors the residuals of one fit on each of the `curves` are worse than noise.

        It is the larger of two scores: the autocorrelation of the residuals, and the excess of the `mse` over the
        difference-based variance. It is zero for an exact fit, and infinite for one that failed.
        """
        residuals = self.residuals(curves, params)
        sum_of_squares = np.einsum("cr,cr->c", residuals, residuals)
        lagged_sums = [np.einsum("cr,cr->c", residuals[:, lag:], residuals[:, :-lag]) for lag in LAGS]
        autocorrelation = np.abs(lagged_sums).max(axis=0) / (sum_of_squares + TINY)

        rounding = self.rounding[curves]
        excess = mse / (self.difference_variance[curves] + rounding) - 1
        score = np.fmax(autocorrelation, excess / VARIANCE_RATIO_ERROR) * np.sqrt(self.n[curves])
        return np.where(np.isinf(mse), np.inf, np.where(mse > rounding, score, 0))
