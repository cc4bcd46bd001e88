"""`Fit` and `Fits`: the views of an estimate that `fit` and `fit_many` return."""

import functools
import operator
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.restore import restored_model
from jaxgd.diagnostics.doubts import Kind, after_count
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted, ModelAndData, self_contained
from jaxgd.inference.questions import Questions
from jaxgd.messages import counted, listed
from jaxgd.results import output, report
from jaxgd.results.terminal import printable

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

NAMED_IN_SUMMARY = 4  # curves, for each kind of doubt
SHOWN_ROWS = 14  # of the table that printing shows


def _without_data(estimate: Estimate, function: Any = None) -> ModelAndData:
    method = estimate.metadata
    return ModelAndData(restored_model(method.description, method.parameters, function, "numerical" in method.rule), [])


class Fit(Fitted, Questions):
    """A fitted model. ``print(fit)`` is the report."""

    @classmethod
    def restored(cls, estimate: Estimate, function: Any = None) -> "Fit":
        """With no data. A fit of a Python function needs that `function` again to predict."""
        fit, method = cls(estimate, _without_data(estimate, function)), estimate.metadata
        signature = None if function is None else method.signature
        if signature and not signature.matches(fit.curve, method.description.width):
            raise InputError(
                f"This is not the function that was fitted: with the saved parameters, {method.description.text} gave "
                "other values. Pass the function as it was, or fit again."
            )
        return fit

    def _shown(self, array: np.ndarray) -> Any:
        return array.item() if array.ndim == 1 and array.dtype == float else array[0].copy()

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """The data, the curve and its band, with the residuals below. See `jaxgd.plot.fit`."""
        from jaxgd import plot

        return plot.fit(self, ax=ax, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, for `jaxgd.load`. A failed write leaves an older file whole."""
        from jaxgd.results import saved

        output.refuse_overwriting(path, [self.subject.file])
        content = saved.dumps(self).encode()
        with output.atomic(path) as file:
            file.write(content)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled or copied fit is like a loaded one: compiled code cannot be pickled."""
        return Fit.restored, (self_contained(self.estimate, self.subject),)

    def __repr__(self) -> str:
        return report.text(self)

    def _repr_html_(self) -> str:
        return report.html(self)


def _read_only(array: np.ndarray) -> np.ndarray:
    """A copy at each use would make a loop over a large batch take the square of its time."""
    view = array.view()
    view.flags.writeable = False
    return view


def _array(name: str) -> Any:
    return property(lambda fits: _read_only(getattr(fits.estimate, name)))


class Fits(Questions):
    """The fits of many curves. Each array is read-only, with an entry for each curve, and ``fits[i]`` is a `Fit`.

    Attributes:
        params, stderr: dicts of arrays by name. A curve whose data is unusable has NaN.
        rss, mse, rmse, r2, n, dof, steps, converged: as in `Fit`.
        status: integers to compare with `Status`.
        doubtful: whether the curve has any warning, which ``fits[i].message`` gives.
        groups: the labels of `by` in order of first appearance, or None.
        warnings: the summary that was issued.
    """

    def __init__(self, estimate: Estimate, subject: ModelAndData | None, groups: np.ndarray | None, by: str) -> None:
        self.estimate, self.subject, self.by = estimate, subject or _without_data(estimate), by
        self.groups = None if groups is None else _read_only(groups)

    n, dof, mse, rmse, r2, steps, status = map(_array, ("n", "dof", "mse", "rmse", "r2", "steps", "status"))

    @property
    def params(self) -> dict[str, np.ndarray]:
        return self.estimate.metadata.parameters.split(_read_only(self.estimate.values))

    @property
    def stderr(self) -> dict[str, np.ndarray]:
        return self.estimate.metadata.parameters.split(self._errors)

    @functools.cached_property
    def _errors(self) -> np.ndarray:
        return _read_only(self.estimate.errors)

    @property
    def rss(self) -> np.ndarray:
        return self.mse * self.n

    @property
    def converged(self) -> np.ndarray:
        return self.status == Status.CONVERGED

    @property
    def doubtful(self) -> np.ndarray:
        return np.isin(np.arange(len(self)), list(self.estimate.doubts))

    @property
    def warnings(self) -> list[str]:
        return [*self.estimate.metadata.warnings, *([self._summary] if self.estimate.doubts else [])]

    @property
    def _noun(self) -> str:
        return "curve" if self.groups is None else "group"

    def _kinds(self, curve: int) -> list[str]:
        return [*dict.fromkeys(str(doubt.kind) for doubt in self.estimate.doubts[curve])]

    def _named(self, curves: list[int]) -> str:
        first, more = curves[:NAMED_IN_SUMMARY], len(curves) - NAMED_IN_SUMMARY
        names = first if self.groups is None else self.groups[first].tolist()
        return listed([*names, f"{more:,} more"] if more > 0 else names)

    @functools.cached_property
    def _summary(self) -> str:
        doubts, having = self.estimate.doubts, defaultdict(list)
        for curve in sorted(doubts):
            for kind in self._kinds(curve):
                having[kind].append(curve)
        parts = "; ".join(f"{len(own):,} {after_count(kind)} ({self._named(own)})" for kind, own in having.items())
        text = (
            f"{len(doubts):,} of {counted(len(self), self._noun)} cannot be trusted, and "
            f"{int(np.sum(~self.converged)):,} did not converge: {parts}. "
            f"Each {self._noun}'s own message gives its cause."
        )
        if tied := having.get(Kind.TWIN):
            twin = next(doubt for doubt in doubts[tied[0]] if doubt.kind == Kind.TWIN)
            text += f" For {self._noun} {self._named(tied[:1])}: {twin.message}"
        return text

    def __len__(self) -> int:
        return len(self.n)

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Fit:
        """The fit of one curve, by position."""
        index = range(len(self))[operator.index(index)]
        own, subject = self.estimate[[index]], self.subject.of(index)
        subject = subject._replace(whole=own.metadata.joint and (self.estimate, self.subject, index))
        return Fit(own.changed(metadata=own.metadata._replace(warnings=())), subject)

    def columns(self) -> list[tuple[str, np.ndarray]]:
        """The columns of `to_frame`. A name that a parameter or `by` already has gets a trailing underscore."""
        parameters, errors = self.estimate.metadata.parameters, self.estimate.errors
        table = [] if self.groups is None else [(self.by, self.groups)]
        limits = [answer for question, answer in self.estimate.asked if not question.name][-1:]
        for place in parameters.order:
            label = parameters.labels[place]
            table += [(label, _read_only(self.estimate.values)[:, place]), (f"{label}_stderr", errors[:, place])]
            table += [
                (f"{label}_{end}", each[:, at, place].copy())
                for each in limits
                for at, end in enumerate(("low", "high"))
            ]
        for label, found, level in report.derived(self.estimate, self.subject):
            ends = ("", "_stderr", "_low", "_high")[: 4 if level else 2]
            table += [(label + end, column) for end, column in zip(ends, found.T.copy(), strict=False)]
        table += [(name, getattr(self, name)) for name in ("n", "rss", "rmse", "r2", "steps", "converged")]
        doubts = np.full(len(self), "", object)
        doubts[list(self.estimate.doubts)] = ["; ".join(self._kinds(curve)) for curve in self.estimate.doubts]
        table += [("status", np.array([status.name.lower() for status in Status])[self.status]), ("doubts", doubts)]
        return output.distinct(table)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each curve: its group, each parameter and its error, the fit's quality, and any doubts."""
        import pandas

        return pandas.DataFrame(dict(self.columns()))

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Each curve over its data. See `jaxgd.plot.fits`."""
        from jaxgd import plot

        return plot.fits(self, ax=ax, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fits, (self_contained(self.estimate, self.subject), None, self.groups, self.by)

    def __repr__(self) -> str:
        converged = f"{int(self.converged.sum()):,} of {counted(len(self), self._noun)} converged"
        head = [f"{self.estimate.metadata.description.text}: {converged}", *self.estimate.metadata.description.notes]
        table = self.to_frame().to_string(max_rows=SHOWN_ROWS).split("\n")
        return "\n".join(map(printable, [*head, *table, *self.warnings]))
