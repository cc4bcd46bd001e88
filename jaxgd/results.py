"""`Fits`: what `fit_many` returns."""

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.curves import Curves, Piece
from jaxgd.data.source import Source
from jaxgd.errors import counted, listed
from jaxgd.inference.estimate import record_of, unusable_record
from jaxgd.io.output import distinct
from jaxgd.io.terminal import printable
from jaxgd.result import Fit
from jaxgd.solve.many import Many
from jaxgd.solve.problem import Plan, Problem

if TYPE_CHECKING:
    import pandas

UNUSABLE = "unusable data"


class Fits:
    """The fits of many curves. Each array has an entry for each curve, and ``fits[i]`` is a `Fit`.

    Attributes:
        params, stderr: dicts of arrays by name. A curve whose data is unusable has NaN.
        rss, mse, rmse, r2, n, steps, converged: as in `Fit`.
        status: integers to compare with `Status`.
        doubtful: whether the curve has any warning, which ``fits[i].message`` gives.
        groups: the labels of `by` in order of first appearance, or None.
        warnings: the summary that was issued.
    """

    def __init__(
        self, source: Source, problem: Problem, plan: Plan, curves: Curves, done: list[tuple[Piece, Many]], by: str
    ) -> None:
        self._source, self._problem, self._plan, self._done, self._faults = source, problem, plan, done, curves.faults
        self.groups, self.by, self.n = curves.groups, by, curves.counts
        count, layout = len(self.n), problem.model.parameters
        values, errors = np.full((count, layout.total), np.nan), np.zeros((count, layout.total))
        values[:, layout.size :], errors[list(curves.faults), : layout.size] = problem.fixed, np.nan
        self.mse, raw_rss, tss = np.full((3, count), np.nan)
        self.steps, self.status = np.zeros(count, int), np.full(count, Status.UNUSABLE.value)
        self._kinds = {UNUSABLE: np.isin(np.arange(count), list(curves.faults))} if curves.faults else {}
        for piece, many in done:
            at: Any = slice(None) if len(piece.numbers) == count else piece.numbers
            end = many.end
            values[at, : layout.size], errors[at, : layout.size] = end.params, many.errors()
            self.mse[at], raw_rss[at], tss[at] = end.mse, end.raw_rss, end.tss
            self.steps[at], self.status[at] = end.steps, many.status
            for kind, flags in many.kinds.items():
                self._kinds.setdefault(kind, np.zeros(count, bool))[at] = flags
        for piece, many in done:
            for own in many.examined:
                errors[piece.numbers[own]] = self._fit(piece, many, own).record.errors

        self.params, self.stderr = layout.named(values), layout.named(errors)
        self.converged = self.status == Status.CONVERGED
        self.doubtful = np.any([np.zeros(count, bool), *self._kinds.values()], axis=0)
        with np.errstate(all="ignore"):
            self.rss, self.rmse = self.mse * self.n, np.sqrt(raw_rss / self.n)
            self.r2 = np.where(tss > 0, 1 - raw_rss / tss, np.nan)
        self.warnings = [*source.doubts, *curves.doubts, *([self._summary()] if self._kinds else [])]

    def _summary(self) -> str:
        def named(flags: np.ndarray) -> str:
            index = np.flatnonzero(flags)
            names = (index if self.groups is None else self.groups[index])[:4].tolist()
            return listed([*names, *([f"{len(index) - 4:,} more"] if len(index) > 4 else [])])

        noun = "curve" if self.groups is None else "group"
        parts = "; ".join(f"{int(flags.sum()):,} {kind} ({named(flags)})" for kind, flags in self._kinds.items())
        failed = int(np.sum(~self.converged))
        return (
            f"{int(self.doubtful.sum()):,} of {counted(len(self), noun)} cannot be trusted, and {failed:,} did not "
            f"converge: {parts}. Each {noun}'s own message gives its cause."
        )

    def __len__(self) -> int:
        return len(self.n)

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Fit:
        """The fit of one curve, by position."""
        index = range(len(self))[operator.index(index)]
        for piece, many in self._done:
            own = int(np.searchsorted(piece.numbers, index))
            if own < len(piece.numbers) and piece.numbers[own] == index:
                return self._fit(piece, many, own)
        cause = f"This curve cannot be fitted: {self._faults[index]}."
        return Fit(
            unusable_record(self._source.description, self._problem, int(self.n[index]), cause), self._source.model
        )

    def _fit(self, piece: Piece, many: Many, own: int) -> Fit:
        data, outcome = many.outcome(own)
        kept = np.flatnonzero(~np.isnan(piece.curves.y[own]))
        record = record_of(
            self._source.description,
            data,
            self._plan,
            outcome,
            kept if piece.origin is None else piece.origin[own, kept],
        )
        table = self._source.table
        return Fit(record, self._source.model, data.problem, data.rows, table.path if table else None)

    def columns(self) -> list[tuple[str, np.ndarray]]:
        """The columns of `to_frame`. A name that a parameter or `by` already has gets a trailing underscore."""
        layout = self._problem.model.parameters
        table = [] if self.groups is None else [(self.by, self.groups)]
        for name, places in ((name, layout.places[name]) for name in layout.names):
            values, errors = (part[name].reshape(len(self), -1).T for part in (self.params, self.stderr))
            for place, value, error in zip(places, values, errors, strict=True):
                table += [(layout.labels[place], value), (f"{layout.labels[place]}_stderr", error)]
        table += [(name, getattr(self, name)) for name in ("n", "rss", "rmse", "r2", "steps", "converged")]
        doubts = np.full(len(self), "", object)
        for kind, flags in self._kinds.items():
            doubts[flags] = np.where(doubts[flags] == "", kind, doubts[flags] + f"; {kind}")
        table += [("status", np.array([status.name.lower() for status in Status])[self.status]), ("doubts", doubts)]
        return distinct(table)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each curve: its group, each parameter and its error, the fit's quality, and any doubts."""
        import pandas

        return pandas.DataFrame(dict(self.columns()))

    def __repr__(self) -> str:
        noun = "curve" if self.groups is None else "group"
        head = f"{self._source.description.text}: {int(self.converged.sum()):,} of {counted(len(self), noun)} converged"
        lines = [head, *self.to_frame().to_string(max_rows=14).split("\n"), *self.warnings]
        return "\n".join(map(printable, lines))
