"""`Fits`: the result of fitting many curves, as users see it.

A `Fits` is a read-only view of a `Fitted`. Its arrays have the curves along their first axis. They are read-only views
and not copies, since a copy at each use would make a loop over a large batch take quadratic time.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.core.status import Status
from jaxgd.inference import questions
from jaxgd.inference.data_summary import self_contained
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.quantities import Interval, IntervalKind, IntervalMethod, Peak, Quantity
from jaxgd.messages import Message
from jaxgd.results import batch_report
from jaxgd.results.fit import Fit, as_message

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


class Fits:
    """A model fitted to many curves, as `jaxgd.fit_many` returns it. ``print(fits)`` shows a table.

    ``len(fits)`` counts the curves, ``fits[i]`` is the `Fit` at a position, and iterating gives each in turn. The
    fields are read-only arrays, with the curves along their first axis.
    """

    __slots__ = ("__weakref__", "_by", "_errors", "_fitted", "_groups", "_summary")

    def __init__(self, fitted: Fitted, groups: np.ndarray | None, by: str) -> None:
        """Not for direct use: call `jaxgd.fit_many`."""
        self._fitted = fitted
        self._groups = groups
        self._by = by
        # These two take time in proportion to the batch, so they are computed once, on first use.
        self._errors: np.ndarray | None = None
        self._summary: Message | None = None

    @property
    def _estimate(self) -> Estimate:
        return self._fitted.estimate

    # The curves

    def __len__(self) -> int:
        """Return the number of curves."""
        return len(self._estimate)

    def __getitem__(self, index: int) -> Fit:
        """Return the `Fit` of the curve at a position. A negative one counts from the end."""
        position = range(len(self))[operator.index(index)]
        return Fit(self._fitted.of_curve(position))

    def __iter__(self) -> Iterator[Fit]:
        """Return an iterator over the `Fit` of each curve."""
        return map(self.__getitem__, range(len(self)))

    @property
    def groups(self) -> np.ndarray | None:
        """The label of each curve, in order of first appearance in `by`. It is None if `by` was not given."""
        return None if self._groups is None else _read_only(self._groups)

    @property
    def by(self) -> str:
        """The name of the column of `groups`. It is ``"group"`` if the labels were not given as a column's name."""
        return self._by

    # The parameters

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The fitted and the fixed values, as a dict of arrays by name. A curve that could not be fitted has NaN."""
        return self._estimate.metadata.parameters.split(_read_only(self._estimate.values))

    @property
    def stderr(self) -> dict[str, np.ndarray]:
        """The standard errors, as a dict of arrays by name: 0 if a parameter is fixed, and infinite if undetermined."""
        if self._errors is None:
            self._errors = self._estimate.errors
        return self._estimate.metadata.parameters.split(_read_only(self._errors))

    # The quality of each fit

    @property
    def n(self) -> np.ndarray:
        """The number of rows that were fitted in each curve."""
        return _read_only(self._estimate.n)

    @property
    def dof(self) -> np.ndarray:
        """Each curve's degrees of freedom: its rows, less the parameters that they determine.

        In a joint fit they are those of the whole.
        """
        return _read_only(self._estimate.dof)

    @property
    def rss(self) -> np.ndarray:
        """Each curve's minimised sum of squared residuals. It is χ² under `sigma`, and the deviance for counts."""
        return _read_only(self.mse * self.n)

    @property
    def mse(self) -> np.ndarray:
        """Each curve's minimised mean squared error, ``rss / n``."""
        return _read_only(self._estimate.mse)

    @property
    def rmse(self) -> np.ndarray:
        """The root mean square of each curve's raw residuals, with no weights and no loss."""
        return _read_only(self._estimate.rmse)

    @property
    def r2(self) -> np.ndarray:
        """The coefficient of determination R² of each curve's raw residuals."""
        return _read_only(self._estimate.r2)

    # The verdicts

    @property
    def steps(self) -> np.ndarray:
        """The number of steps in the descent that gave each fit."""
        return _read_only(self._estimate.steps)

    @property
    def status(self) -> np.ndarray:
        """How each fit ended, as integers to compare with `Status`."""
        return _read_only(self._estimate.status)

    @property
    def converged(self) -> np.ndarray:
        """Whether each fit is at a minimum, as an array of booleans."""
        return _read_only(self.status == Status.CONVERGED)

    @property
    def doubtful(self) -> np.ndarray:
        """Whether each curve has a warning, as an array of booleans. ``fits[i].message`` gives its text."""
        return _read_only(np.isin(np.arange(len(self)), list(self._estimate.doubts)))

    @property
    def warnings(self) -> list[Message]:
        """The warnings that were issued: any about the data as a whole, and a summary of the doubtful curves."""
        if self._summary is None and self._estimate.doubts:
            self._summary = batch_report.summary_of_doubts(self._estimate, self._groups)
        about_data = [as_message(text) for text in self._estimate.metadata.warnings]
        return about_data if self._summary is None else [*about_data, self._summary]

    # Inference

    def confint(
        self, level: float = 0.95, method: IntervalMethod = "profile", *, resamples: int = 2000, seed: int = 0
    ) -> dict[str, Interval[np.ndarray]]:
        """Return ``{name: (low, high)}``, with arrays over the curves. `to_frame` then shows them too.

        The arguments are those of `Fit.confint`.
        """
        return questions.confint(self._fitted, np.copy, level=level, method=method, resamples=resamples, seed=seed)

    def derive(
        self, formula: str | Callable[..., Any], level: float = 0.95, *, name: str | None = None
    ) -> Quantity[np.ndarray]:
        """Return a function of the parameters, as a `Quantity` of arrays over the curves. `to_frame` then shows it too.

        The arguments are those of `Fit.derive`.
        """
        return questions.derive(self._fitted, np.copy, formula, level=level, name=name)

    def invert(
        self,
        y: ArrayLike,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        within: Sequence[Any] | np.ndarray | None = None,
        sigma: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Quantity[np.ndarray]:
        """Return the x at which each curve equals `y`, as a `Quantity` of arrays with the curves along axis 0.

        The arguments are those of `Fit.invert`. Where there is no such x, or several, it is NaN, with a warning.
        """
        return questions.invert(
            self._fitted, np.copy, y, level=level, kind=kind, within=within, sigma=sigma, weights=weights
        )

    @property
    def peaks(self) -> dict[str, Peak[np.ndarray]]:
        """The `height` and the `fwhm` of each line shape, as a `Peak` of arrays in a dict by its label."""
        return questions.peaks(self._fitted, np.copy)

    # Output

    def columns(self) -> list[tuple[str, np.ndarray]]:
        """Return the columns of `to_frame` as pairs of a name and an array, with no need of pandas."""
        return batch_report.table_columns(self)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a pandas DataFrame with a row for each curve.

        Its columns are the group; each parameter with its ``_stderr`` and any interval; any peaks and derived values;
        and `n`, `rss`, `rmse`, `r2`, `steps`, `converged`, `status` and `doubts`. A name that an earlier column has
        gets a trailing underscore.

        Examples:
            >>> import jaxgd
            >>> curves = [[1.1, 2.9, 5.2, 6.8, 9.1, 10.9], [0.1, 0.9, 2.1, 3.0, 3.9, 5.1]]
            >>> fits = jaxgd.fit_many("a*x + b", [0, 1, 2, 3, 4, 5], curves)
            >>> fits.to_frame()[["a", "a_stderr", "status"]].round(2)
                  a  a_stderr     status
            0  1.98      0.04  converged
            1  1.00      0.03  converged
        """
        import pandas

        return pandas.DataFrame(dict(batch_report.table_columns(self)))

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw each curve over its data, and return the first Matplotlib axes.

        It draws on `ax`, or on a new figure. The `options` are those of `jaxgd.plot.fits`.
        """
        from jaxgd import plot

        return plot.fits(self, ax=ax, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy the fits with no data, since compiled code cannot be pickled."""
        return _restored_fits, (self_contained(self._estimate, self._fitted.model_and_data), self._groups, self._by)

    def __repr__(self) -> str:
        """Return the count of converged curves, the ends of the table, and the warnings."""
        return batch_report.text(self)


def _restored_fits(estimate: Estimate, groups: np.ndarray | None, by: str) -> Fits:
    return Fits(Fitted.without_data(estimate), groups, by)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
