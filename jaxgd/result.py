"""`Fit`: what `fit` returns."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.data.cleaning import as_column, weight_from
from jaxgd.data.reuse import inputs_for, restored_model
from jaxgd.data.source import ModelMaker
from jaxgd.errors import InputError
from jaxgd.inference.estimate import half_widths, predictions
from jaxgd.inference.record import Minimum, Record
from jaxgd.io.tables import as_numbers, open_table
from jaxgd.model.model import Model
from jaxgd.solve.problem import Data, Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray


def _field(name: str, doc: str) -> Any:
    return property(lambda fit: getattr(fit.record, name), doc=doc)


class Fit:
    """A fitted model. ``print(fit)`` is the report."""

    def __init__(
        self,
        record: Record,
        make: ModelMaker,
        problem: Problem | None = None,
        rows: Data | None = None,
        source: str | None = None,
    ) -> None:
        """`problem` and `rows` are what was fitted, and `source` is their file. A loaded fit has none of them."""
        self.record, self._make, self.problem, self.rows, self._source = record, make, problem, rows, source

    n: int = _field("n", "The number of rows that were fitted.")
    dof: int = _field("dof", "Rows less the parameters that the data determine.")
    rss: float = _field("rss", "The sum of the squared residuals that were minimised: χ² under sigma.")
    mse: float = _field("mse", "rss / n.")
    rmse: float = _field("rmse", "The root mean square of the raw residuals.")
    r2: float = _field("r2", "R² of the raw residuals.")
    reduced_chi2: float = _field("reduced_chi2", "rss / dof.")
    covariance: np.ndarray = _field("covariance", "Over all entries of `params`, in order. Zero for a fixed one.")
    correlation: np.ndarray = _field("correlation", "In the same order as `covariance`.")
    steps: int = _field("steps", "The steps of the descent that gave this fit.")
    status: Status = _field("status", "How it ended.")
    minima: list[Minimum] = _field("minima", "The distinct minima that were found, best first.")
    loss_scale: float | None = _field("loss_scale", "The scale of a robust loss, as given or estimated.")
    discounted: np.ndarray | None = _field("discounted", "The rows that a robust loss treats as outliers, from 0.")
    device: str = _field("device", "Where it was computed.")

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        """The fitted and the fixed values, by name."""
        return self.record.layout.named(self.record.values)

    @functools.cached_property
    def stderr(self) -> dict[str, Any]:
        """Standard errors by name: zero for a fixed parameter, and infinite for one that the data do not determine."""
        return self.record.layout.named(self.record.errors)

    @property
    def gradient(self) -> dict[str, Any]:
        """The last gradient of the MSE that was evaluated. Zero for a fixed parameter."""
        return self.record.named_gradient

    @property
    def converged(self) -> bool:
        """Whether this is a minimum: finite, with no trial step that lowers the MSE and no downward curve."""
        return self.record.status == Status.CONVERGED

    @property
    def warnings(self) -> list[str]:
        """Each reason to doubt this fit."""
        return list(self.record.doubts)

    @property
    def message(self) -> str:
        """The verdict in words."""
        return self.record.message

    @property
    def aic(self) -> float:
        return self.record.criteria["aic"]

    @property
    def bic(self) -> float:
        return self.record.criteria["bic"]

    @functools.cached_property
    def path(self) -> Path | None:
        """With ``record=True``, `params` and `mse` from the start to the last step."""
        return self.record.named_path

    def model_for(self, columns: tuple[np.ndarray, ...]) -> Model:
        """The model as it was fitted, if it can take these columns, and otherwise traced for them."""
        layout, widths = self.record.layout, tuple(column.shape[1:] for column in columns)
        if self.problem and self.rows:
            same_widths = widths == tuple(column.shape[1:] for column in self.rows.columns)
            if same_widths and (self.problem.model.row_wise or len(columns[0]) == len(self.rows.y)):
                return self.problem.model
        return self._make(tuple(layout.shapes.values()), layout.fixed, len(columns[0]), widths)

    def _inputs(self, data: Any) -> tuple[tuple[np.ndarray, ...], Callable[[np.ndarray], Any]]:
        """The columns, and what gives a result the shape that they came in."""
        if data is None:
            if self.rows is None:
                raise InputError("A loaded fit does not hold its data. Pass the x or the table to predict for.")
            return self.rows.columns, lambda values: values
        columns, shape = inputs_for(self.record.description, data)
        return columns, lambda values: values.reshape(shape)[()]

    def predict(self, data: Any = None) -> np.ndarray:
        """The model at new inputs, given as to `fit`, or at the fitted rows. A row with a gap gives NaN."""
        columns, shaped = self._inputs(data)
        return shaped(predictions(self.model_for(columns), self.record.values, columns))

    def interval(
        self, data: Any = None, level: float = 0.95, kind: str = "confidence", *, sigma: Any = None, weights: Any = None
    ) -> Interval:
        """``(low, high)`` for the curve, or with ``kind="prediction"`` for a new observation.

        After a weighted fit, `sigma` or `weights` give the new observations' own. Left out, they are typical ones.
        """
        if kind not in ("confidence", "prediction"):
            raise InputError(f'kind must be "confidence" or "prediction", not {kind!r}.')
        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        columns, shaped = self._inputs(data)
        noise = self._noise(data, len(columns[0]), sigma, weights) if kind == "prediction" else 0.0
        model = self.model_for(columns)
        centre, half = (
            predictions(model, self.record.values, columns),
            half_widths(self.record, model, columns, level, noise),
        )
        return Interval(shaped(centre - half), shaped(centre + half))

    def _noise(self, data: Any, rows: int, sigma: Any, weights: Any) -> Any:
        """The variance of each new observation."""
        record, (what, given) = self.record, ("weights", weights) if sigma is None else ("sigma", sigma)
        if given is None:
            own = data is None and self.rows is not None and self.rows.weight is not None
            return record.variance / (self.rows.weight if own and self.rows else record.typical_weight) ** 2
        values = (
            open_table(data, [given]).numbers(given) if isinstance(given, str) else as_column(as_numbers(given, what))
        )
        weight, wrong = weight_from(what, values)
        if values.shape not in ((), (rows,)) or wrong.any() or not weight.all():
            raise InputError(f"{what} must be one positive number, or one for each of the {rows:,} rows.")
        return (1.0 if what == "sigma" else record.variance) / weight**2

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """The data, the curve and its band, with the residuals below. See `jaxgd.plot.fit`."""
        from jaxgd import plot

        return plot.fit(self, ax=ax, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, for `jaxgd.load`. A failed write leaves an older file whole."""
        from jaxgd.io import output, saved

        output.refuse_overwriting(path, [self._source])
        saved.write(self.record, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled or copied fit is like a loaded one: compiled code cannot be pickled."""
        return _restored, (self.record,)

    def __str__(self) -> str:
        from jaxgd.io import report

        return report.text(self.record)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from jaxgd.io import report

        return report.html(self.record)


def _restored(record: Record) -> Fit:
    return Fit(record, restored_model(record, None))


def load(path: str | os.PathLike[str], model: Callable[..., Any] | None = None, *, group: Any = None) -> Fit:
    """Read a fit that `Fit.save` or ``jaxgd fit --json`` wrote.

    Args:
        model: for a fit of a Python function, that function again.
        group: for a file that ``--by`` wrote, the label of the group to load.
    """
    from jaxgd.io import saved

    record = saved.read(path, group)
    return Fit(record, restored_model(record, model))
