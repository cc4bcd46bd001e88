"""The second stage of taking in data: from a `Source` to screened `Curves`.

Every kind of fit is aligned (`alignment`) and screened (`screening`) in the same way. They differ in what a curve is,
and in what follows from an invalid row.

    call                  y                 a curve is                    an invalid row
    fit                   (1, rows)         all the rows                  raises `InputError`
    fit_many(x, Y)        (curves, rows)    a row of Y                    fails its curve
    fit_many(..., by=)    (1, rows)         the rows that have one label  fails its group
"""

from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.alignment import align_curves, align_rows
from jaxgd.data.arrays import Data, as_column
from jaxgd.data.given import Given
from jaxgd.data.inputs import column_named
from jaxgd.data.noise import weight_from
from jaxgd.data.screening import InvalidRows, is_clean, screen_rows
from jaxgd.data.source import Source
from jaxgd.errors import InputError
from jaxgd.messages import Message, Option


class Curves(NamedTuple):
    """All the curves of one call, with their rows in the order in which they were given."""

    data: Data  # with a y of NaN for each row that is not fitted
    counts: np.ndarray  # (curves,): the number of usable rows
    faults: dict[int, str]  # for each curve that cannot be fitted, by its index: the reason
    warnings: tuple[str, ...] = ()
    is_clean: bool = False  # whether every row is present and of an ordinary magnitude
    group_of_row: np.ndarray | None = None  # (rows,), for the groups of a table: each row's curve, or −1 for none
    # Flags shaped as y, for the rows that a function which mixes rows is given, whether or not they are fitted.
    # None stands for just the fitted rows.
    passed: np.ndarray | None = None

    def count_by_curve(self, flags: np.ndarray) -> np.ndarray:
        """Return the (curves,) number of rows in each curve that are set in `flags`, which is shaped as y."""
        if self.group_of_row is None:
            return flags.sum(axis=1)
        return _count_by_group(flags[0], self.group_of_row, len(self.counts))

    @property
    def lengths(self) -> np.ndarray:
        """The (curves,) number of rows in each curve, as a function that mixes rows sees it."""
        return self.counts if self.passed is None else self.count_by_curve(self.passed)

    def rows_for_model(self, row_wise: bool) -> np.ndarray:
        """Return flags shaped as y, for the rows at which the model is evaluated.

        A `row_wise` model needs only the fitted rows. One that mixes rows needs the others too: an ODE starts at the
        first time, whether or not that row is fitted.
        """
        return ~np.isnan(self.data.y) if row_wise or self.passed is None else self.passed


def prepare_curves(source: Source, given: Given) -> tuple[Curves, np.ndarray | None]:
    """Return the curves of a fit, and the (curves,) labels of the groups if `by` was given, or else None."""
    if source.selected is not None and not given.many:  # a y of shape (rows, 1) gives flags of that shape
        source = source._replace(selected=as_column(source.selected))
    if given.by is not None:
        return _prepare_groups(source, given.by)
    data = align_curves(source) if given.many else align_rows(source)
    if is_clean(source, data):
        if data.weight is not None:
            data = data._replace(weight=weight_from(source.weighting, data.weight))
        curve_count, row_count = data.y.shape
        return Curves(data=data, counts=np.full(curve_count, row_count), faults={}, is_clean=True), None

    screening = screen_rows(source, data)
    if screening.invalid and not given.many:
        raise _invalid_rows_error(source, screening.invalid[0])
    curves = Curves(
        data=screening.data,
        counts=np.sum(~np.isnan(screening.data.y), axis=1),
        faults=_faults_by_curve(screening.invalid),
        warnings=() if given.many else _warnings_of_gaps(source, screening.gaps),  # Y is padded with NaN on purpose
        passed=data.has_inputs,
    )
    return curves, None


def _invalid_rows_error(source: Source, invalid: InvalidRows) -> InputError:
    """Return the error for the invalid rows of a single curve. It points to the first of them."""
    return InputError(
        "{location}: {cause} ({rows:count row} in all). {remedy}",
        code=invalid.cause.code,
        location=source.row_label(int(np.argmax(invalid.flags))),
        cause=invalid.cause,
        rows=int(invalid.flags.sum()),
        remedy=invalid.remedy,
    )


def _faults_by_curve(all_invalid: list[InvalidRows]) -> dict[int, str]:
    """Return the reason why each row of Y with an invalid point fails. A point invalid in them all is an error."""
    faults: dict[int, str] = {}
    for invalid in all_invalid:
        in_every_curve = invalid.flags.all(axis=0)
        if len(invalid.flags) > 1 and in_every_curve.any():
            raise InputError(
                "Point {point} of every curve: {cause}. {remedy}",
                code=invalid.cause.code,
                point=int(np.argmax(in_every_curve)),
                cause=invalid.cause,
                remedy=invalid.remedy,
            )
        faults |= dict.fromkeys(np.flatnonzero(invalid.flags.any(axis=1)).tolist(), invalid.cause)
    return faults


def _warnings_of_gaps(source: Source, gaps: dict[str | Option, np.ndarray]) -> tuple[Message, ...]:
    """Return the warning about the rows that were dropped for a missing value, if there are any."""
    if not gaps:
        return ()
    dropped = np.any(list(gaps.values()), axis=0)
    warning = Message(
        "Dropped {dropped:count row} of {rows:,} with a missing value in {columns:list}. The first is {location}.",
        code="rows_dropped",
        dropped=int(dropped.sum()),
        rows=dropped.size,
        columns=list(gaps),
        location=source.row_label(int(np.argmax(dropped))),
    )
    return (warning,)


def _prepare_groups(source: Source, by: Any) -> tuple[Curves, np.ndarray]:
    """Return a curve for each distinct label among the selected rows, in order of first appearance, and the labels."""
    import pandas

    labels = _read_labels(source, by)
    data = align_rows(source)
    _require_groupable(labels, data)
    labels = labels if isinstance(labels, np.ndarray) else np.asarray(labels, object)
    selected_labels = labels if source.selected is None else np.where(source.selected, labels, np.array(None))
    group_of_row, groups = pandas.factorize(selected_labels)

    screening = screen_rows(source, data)
    gaps = dict(screening.gaps)
    unlabelled = group_of_row < 0 if source.selected is None else (group_of_row < 0) & source.selected
    if unlabelled.any():
        gaps[by if isinstance(by, str) else Option("by")] = unlabelled[None]
    faults = _faults_by_group(source, screening.invalid, group_of_row, len(groups))
    counts = _count_by_group(~np.isnan(screening.data.y[0]), group_of_row, len(groups))
    if source.selected is not None:  # a function that mixes rows needs those that `where` leaves out of its group
        every_label = pandas.Index(labels.astype(object), dtype=object)
        group_of_row = pandas.Index(groups, dtype=object).get_indexer(every_label)

    curves = Curves(
        data=screening.data,
        counts=counts,
        faults=faults,
        warnings=_warnings_of_gaps(source, gaps),
        group_of_row=group_of_row,
        passed=data.has_inputs,
    )
    return curves, np.asarray(groups, labels.dtype if labels.dtype.kind in "iub" else None)


def _read_labels(source: Source, by: Any) -> Any:
    """Return the label of each row: the column that `by` names, or else `by` itself."""
    if not isinstance(by, str):
        return by
    if source.table is None:
        raise InputError(
            "{argument} names a column, but the data is not a table. Pass the labels themselves.",
            code="column_without_table",
            argument=Option("by", by),
        )
    return source.table.labels(column_named(source.table, by))


def _require_groupable(labels: Any, data: Data) -> None:
    if np.shape(labels) != data.y.shape[1:]:
        raise InputError(
            "{option.by} must be a column's name, or one label for each of the {rows:,} rows.",
            code="by_shape",
            rows=data.y.size,
        )
    if data.correlated:
        raise InputError(
            "With {option.by}, {option.sigma} holds a value for each row. Fit each group with its own covariance "
            "matrix.",
            code="covariance_with_by",
        )


def _count_by_group(flags: np.ndarray, group_of_row: np.ndarray, group_count: int) -> np.ndarray:
    """Return the (groups,) number of rows in each group that are set in the (rows,) `flags`."""
    return np.bincount(group_of_row[flags & (group_of_row >= 0)], minlength=group_count)


def _faults_by_group(
    source: Source, all_invalid: list[InvalidRows], group_of_row: np.ndarray, group_count: int
) -> dict[int, str]:
    """Return the reason why each group with an invalid row fails. It is an error if every group does."""
    culprits: dict[int, tuple[int, InvalidRows]] = {}
    for invalid in all_invalid:
        rows = np.flatnonzero(invalid.flags[0] & (group_of_row >= 0))
        for row in reversed(rows.tolist()):  # so that the first row of each group is the one that remains
            culprits[int(group_of_row[row])] = row, invalid
    faults: dict[int, str] = {
        group: Message("{location}: {cause}", invalid.cause.code, location=source.row_label(row), cause=invalid.cause)
        for group, (row, invalid) in culprits.items()
    }
    if faults and len(faults) == group_count:
        _, invalid = culprits[0]
        raise InputError("{fault}. {remedy}", code=invalid.cause.code, fault=faults[0], remedy=invalid.remedy)
    return faults
