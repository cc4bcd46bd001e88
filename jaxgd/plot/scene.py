"""`Scene`: a fit's rows laid along the x axis, and the finer points at which its curves are drawn.

If just one input varies, x is that input. Otherwise x is the prediction, and the picture is of observed against
predicted, in which the fit is the diagonal.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.lines import Line2D

from jaxgd.data.arrays import Data
from jaxgd.errors import InputError
from jaxgd.inference.model_and_data import Columns
from jaxgd.landscape.ranges import drawable
from jaxgd.landscape.rows import PlainRows
from jaxgd.plot.lettering import name_axes
from jaxgd.plot.log_axis import set_log_axis, suits_log_axis
from jaxgd.plot.points import Points, visible_indices
from jaxgd.plot.style import Layer
from jaxgd.plot.tolerances import CELLS_ACROSS, CURVE_POINTS, STRAIGHT_CORRELATION
from jaxgd.results.fit import Fit, internals


def require_one_fit(fit: object) -> None:
    """Raise `InputError` unless the user passed a `Fit`."""
    if not isinstance(fit, Fit):
        raise InputError(
            "This picture takes a Fit, not a {type}. For one of many fits, pass fits[i].",
            code="picture_takes_one_fit",
            type=type(fit).__name__,
        )


class Scene:
    """A fit and its rows on one pair of axes. Making it sets the scale of x and the labels, and draws nothing.

    Attributes:
        x: (rows,) the position of each row along the axis. A date is in days since the fit's origin.
        predicted: (rows,) the fitted curve at each row.
        points: the observations, ready to draw.
    """

    def __init__(self, fit: Fit, rows: PlainRows, ax: Axes, log_x: bool | None) -> None:
        self.fit = fit
        self.ax = ax
        self.rows = rows.data
        self.predicted = drawable(rows.predicted)
        self._fitted = internals(fit)
        description = self._fitted.estimate.metadata.description

        self._input_index = None if description.shape else _only_varying_input(self.rows)
        if self._input_index is None:
            self.x = self.predicted
            x_name = f"predicted {description.target}"
            y_name = f"observed {description.target}"
        else:
            self.x = self.rows.columns[self._input_index].ravel()
            x_name = list(description.inputs.values())[self._input_index]
            y_name = description.target

        date_origin = dict(description.origins).get(x_name)
        if log_x is None:
            log_x = self._is_logarithmic_by_default(has_dates=bool(date_origin))
        self._x_offset = 0.0  # from `x` to matplotlib's coordinates, which count dates from an origin of their own
        if log_x:
            set_log_axis(ax, self.x)
            x_name += f" (days since {date_origin})" if date_origin else ""
        elif date_origin:
            self._x_offset = dates.date2num(np.datetime64(date_origin))
            ax.xaxis_date()
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        name_axes(ax, x=x_name, y=y_name)

        self.points = Points(
            x=self.x + self._x_offset,
            y=self.rows.y,
            is_discounted=rows.is_discounted,
            x_errors=self._x_errors(),
            y_errors=self._y_errors(),
        )

    @property
    def is_along_input(self) -> bool:
        """Whether x is an input of the model, and not its prediction."""
        return self._input_index is not None

    def _is_logarithmic_by_default(self, has_dates: bool) -> bool:
        """Return whether the axis is logarithmic already, or else is empty and the rows suit such an axis."""
        if self.ax.get_xscale() != "linear":
            return True
        if self.ax.has_data() or has_dates or not self.is_along_input:
            return False
        return suits_log_axis(self.x) and not self._is_calibration_line()

    @np.errstate(all="ignore")
    def _is_calibration_line(self) -> bool:
        """Return whether the rows have a blank and the curve is straight. Such standards should look like a line."""
        return self.x.min() == 0 and abs(np.corrcoef(self.x, self.predicted)[0, 1]) > STRAIGHT_CORRELATION

    def _x_errors(self) -> np.ndarray | None:
        """Return each row's sigma in x, if that was given."""
        if self._input_index is None or not self.rows.sigma_x:
            return None
        return self.rows.sigma_x[self._input_index].ravel()

    def _y_errors(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return how far one sigma reaches below and above each y, if it was given or the likelihood tells it."""
        metadata = self._fitted.estimate.metadata
        if self.rows.weight is None or metadata.weighting != "sigma":
            return metadata.likelihood.error_bars(self.rows.y)
        sigma = 1 / np.where(np.isnan(self.rows.y), np.nan, self.rows.weight)
        return sigma, sigma

    # The curves

    @functools.cached_property
    def curve_x(self) -> np.ndarray:
        """The x at which curves are drawn: that of the rows, and points between them if the model allows."""
        finite_x = self.x[np.isfinite(self.x)]
        if not len(finite_x):
            return finite_x
        scale = self.ax.xaxis.get_transform()
        first, last = scale.transform([finite_x.min(), finite_x.max()])
        between = scale.inverted().transform(np.linspace(first, last, CURVE_POINTS)[1:-1])
        if not self.is_along_input or self._fitted.model_for(self.rows.columns).row_wise:
            return np.union1d(between, self.x[visible_indices(self.ax, self.x, self.predicted)])
        return refined_x(self.x, between, lambda x: self._fitted.model_at(self._columns_at(x)), self.predicted)

    def _columns_at(self, x: np.ndarray) -> Columns:
        """Return the model's inputs at these `x`. The inputs that do not vary keep their one value."""
        return tuple(
            x.reshape(-1, *column.shape[1:]) if index == self._input_index else column[:1].repeat(len(x), axis=0)
            for index, column in enumerate(self.rows.columns)
        )

    @property
    def curve_inputs(self) -> np.ndarray | dict[str, np.ndarray]:
        """The model's inputs at `curve_x`, as `Fit.predict` takes them."""
        columns = self._columns_at(self.curve_x)
        names = self._fitted.estimate.metadata.description.inputs.values()
        return columns[0] if len(columns) == 1 else dict(zip(names, columns, strict=True))

    def curve(self, values: np.ndarray | None = None) -> np.ndarray:
        """Return the model at `curve_x`, with the fitted or other `values` of all the parameters, or the diagonal."""
        if not self.is_along_input:
            return self.curve_x
        return self._fitted.model_at(self._columns_at(self.curve_x), values)

    def draw_line(self, y: np.ndarray, **style: Any) -> Line2D:
        """Draw a curve that has the values `y` at `curve_x`, and return it."""
        order = np.argsort(self.curve_x)
        (line,) = self.ax.plot(self.curve_x[order] + self._x_offset, drawable(y)[order], **style)
        return line

    def draw_band(self, low: np.ndarray, high: np.ndarray, **style: Any) -> Collection:
        """Shade between two curves that have the values `low` and `high` at `curve_x`, and return the shading."""
        order = np.argsort(self.curve_x)
        x = self.curve_x[order] + self._x_offset
        style |= {"linewidth": 0, "zorder": Layer.BANDS}
        return self.ax.fill_between(x, drawable(low)[order], drawable(high)[order], **style)


def _only_varying_input(rows: Data) -> int | None:
    """Return the index of the input that varies, if just one does and it is one number for each row."""
    varying = [index for index, column in enumerate(rows.columns) if np.ptp(column, axis=0).any()]
    if len(varying) > 1:
        return None
    index = varying[0] if varying else 0
    return index if rows.columns[index].size == len(rows.y) else None


def refined_x(
    x: np.ndarray, between: np.ndarray, model: Callable[[np.ndarray], np.ndarray], predicted: np.ndarray
) -> np.ndarray:
    """Return the (rows,) `x` merged with the points `between`, for a `model` that may mix rows, or else `x` itself.

    The points are added only if they make no visible change to the (..., rows) values `predicted` at `x`. They would
    change a running sum, for example.
    """
    if len(x) >= CURVE_POINTS:
        return x
    finer_x = np.union1d(x, between)
    with contextlib.suppress(Exception):  # a user's function may take only as many rows as it was fitted to
        at_rows = model(finer_x)[..., finer_x.searchsorted(x)]
        if np.allclose(at_rows, predicted, rtol=0, atol=np.nanstd(predicted) / CELLS_ACROSS):
            return finer_x
    return x
