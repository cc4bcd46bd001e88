"""How noisy the data is, judged without a model, and so whether a fit leaves more than noise unexplained."""

from typing import Any

import numpy as np

from jaxgd.solve.problem import Data

# A fit that leaves under this part of the variance is not suspected of lying in the wrong valley.
SUSPECT_FROM = 0.01


def squared_bends(y: Any, weight: Any, xp: Any = np) -> tuple[Any, Any]:
    """The sum of the squared second differences along the last axis, and what it would be for noise of variance one.

    Their ratio overestimates the noise, and the less so the smoother the curve is between neighbouring rows.
    """
    bends = (y[..., 2:] - 2 * y[..., 1:-1] + y[..., :-2]) * (1.0 if weight is None else weight[..., 1:-1])
    absent = xp.isnan(bends)
    return xp.sum(xp.where(absent, 0, bends) ** 2, axis=-1), xp.sum(xp.where(absent, 0.0, 6.0), axis=-1) + 1e-300


def misses_a_pattern(end: Any, rows: Data, many: bool = False) -> Any:
    """Whether the `End` of a descent, or of `many`, leaves far more than the scatter between neighbouring rows."""
    suspect = (end.mse * end.count > SUSPECT_FROM * end.flat_rss) & (end.count >= 8)
    x = rows.columns[0]
    if len(rows.columns) > 1 or x.ndim > 1 + many or not (suspect.any() if many else suspect):
        return suspect & False
    noise = end.roughness  # measured in the order of the rows
    if (x[..., 1:] < x[..., :-1]).any():
        part = rows.map(lambda array: array[..., :: x.shape[-1] // 8192 + 1])
        order = np.argsort(np.where(np.isnan(part.y), np.inf, part.columns[0]))
        part = part.map(lambda array: np.take_along_axis(array, order, -1))
        noise = np.divide(*squared_bends(part.y, part.weight))
    return suspect & (end.mse > (2 + 10 / end.count**0.5) * noise)
