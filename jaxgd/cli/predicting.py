"""The steps of ``jaxgd predict``: load a saved fit, read a file, and write CSV with one row for each of its rows.

The output repeats the columns that were used, and adds the prediction. With ``--invert`` it adds the input at which the
curve has the measured value. If the fit was made with ``--by``, each row uses the fit of its own group.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxgd.cli.caught import caught_warnings
from jaxgd.cli.process import emit, tell
from jaxgd.data.arrays import as_column
from jaxgd.data.description import Description
from jaxgd.data.inputs import column_named
from jaxgd.data.new_data import read_new_column
from jaxgd.data.noise import read_noise
from jaxgd.data.tables import Table, open_table, to_numbers
from jaxgd.errors import InputError
from jaxgd.inference.invert import sought_input
from jaxgd.messages import Message
from jaxgd.model.formula import CONSTANTS, evaluate, match_column, names_in
from jaxgd.results import csv_text, output, saved
from jaxgd.results.fit import Fit, internals, restored_fit

# Arrays of shape (rows,), by name.
ColumnsByName = dict[str, np.ndarray]
# The numbers of some rows of the file, or a slice of all of them.
RowSelector = list[int] | slice

# The label of the only fit in a file that was saved without --by.
_NO_GROUP = ""


class PredictionRequest(NamedTuple):
    """What to compute for each row.

    Attributes:
        invert: whether to find the input that gives each measured y, in place of predicting y.
        options: keyword arguments of `Fit.invert`, or else of `Fit.interval`. With none, there is no interval.
        noise: the `sigma` or the `weights` of the new observations, as a column's name or as one number.
    """

    invert: bool
    options: dict[str, Any]
    noise: dict[str, str | float]

    @property
    def noise_column_names(self) -> list[str]:
        """The columns that `noise` names."""
        return [value for value in self.noise.values() if isinstance(value, str)]

    def needed_columns(self, description: Description) -> dict[str, str]:
        """Return, for each name in the formula that the file must supply, its spelling in the fitted table."""
        if not self.invert:
            return description.inputs
        measured = [name for name in names_in(description.formula.target) if name not in CONSTANTS]
        return {name: name for name in measured or [description.target]}

    def compute(self, fit: Any, known: ColumnsByName, noise: ColumnsByName) -> ColumnsByName:
        """Return the columns to add, for rows that have the `known` values and this `noise`."""
        if not self.invert:
            band = fit.interval(known, **self.options, **noise)._asdict() if self.options else {}
            return {"prediction": fit.predict(known), **band}
        description = _description(fit)
        target = description.formula.target  # an expression such as log(y), or empty if the formula has no left side
        y = evaluate(target, known, np) if target else known[description.target]
        inverse = fit.invert(y, **self.options, **noise)
        fitted = internals(fit)
        input_name = sought_input(fitted.estimate, fitted.model_and_data, self.options.get("within")).column
        return {input_name: inverse.value, "low": inverse.low, "high": inverse.high}


def predict_file(
    fit_path: str, table_path: str, *, request: PredictionRequest, reading: dict[str, Any], output_path: str | None
) -> None:
    """Apply the fit saved at `fit_path` to the file at `table_path`, and write CSV to `output_path` or standard output.

    `reading` holds keyword arguments of `jaxgd.read_table`. A path of "-" is a standard stream.
    """
    if fit_path == table_path == "-":
        raise InputError("Standard input can hold the fit or the table, but not both.", code="standard_input_twice")
    if output_path == "-":
        output_path = None
    if output_path is not None:
        output.refuse_overwriting(output_path, [fit_path, table_path])
        output.require_writable(output_path)

    by, fits = _load_fits(fit_path)
    description = _description(next(iter(fits.values())))
    needed = request.needed_columns(description)
    hints = [*needed.values(), *needed, *([by] if by else []), *request.noise_column_names]
    table = open_table(table_path, hints, **reading)
    known = {spelling: _read_column(table, name, spelling, description) for name, spelling in needed.items()}
    row_count = len(next(iter(known.values())))
    noise = _read_noise_columns(table, request, description, row_count)
    if any(column.shape != (row_count,) for column in (*known.values(), *noise.values())):
        raise InputError(
            "{source}: {names:list} must hold one number a row.",
            code="column_not_one_dimensional",
            source=table.source,
            names=[*known, *request.noise_column_names],
        )

    repeated_columns = list(known.items())
    # The first column usually names the samples, so it is repeated unless it has another role.
    if request.invert and match_column(table.names[0], [*known, *description.inputs.values(), by or ""]) is None:
        repeated_columns.insert(0, (table.names[0], table.labels_at(0)))
    rows_by_group: Mapping[str, RowSelector] = {_NO_GROUP: slice(None)}
    if by is not None:
        labels = table.labels(column_named(table, by))
        repeated_columns.insert(0, (by, labels))
        rows_by_group = _rows_by_group(labels, fits, by)

    results: ColumnsByName = {}
    with caught_warnings() as warnings:
        for label, rows in rows_by_group.items():
            for name, values in request.compute(fits[label], _select(known, rows), _select(noise, rows)).items():
                if name not in results:
                    results[name] = _missing_values(row_count, values.dtype)
                results[name][rows] = values

    used_fits = {label: fits[label] for label in rows_by_group}
    for warning in (*_command_warnings(used_fits, results), *warnings):
        tell("Warning", warning)
    if table.note:
        tell("Note", table.note)
    target_is_expression = len(description.formula.target) > 1
    if target_is_expression and not request.invert:
        tell("Note", f"The predictions are of {description.target}, the formula's left side.")
    _write_csv([*repeated_columns, *results.items()], output_path)


def _description(fit: Fit) -> Description:
    return internals(fit).estimate.metadata.description


def _load_fits(path: str) -> tuple[str | None, dict[str, Fit]]:
    """Return the name of the column of groups, or None, and the saved fit of each group by its label."""
    contents = saved.read_any(path)
    by, estimates = contents if isinstance(contents, saved.GroupEstimates) else (None, {_NO_GROUP: contents})
    fits = {label: restored_fit(estimate) for label, estimate in estimates.items()}
    description = _description(next(iter(fits.values())))
    if description.kind != "formula":
        raise InputError(
            "{path} is a fit of the Python function {function}, and a saved fit holds no code. "
            "Predict in Python, with jaxgd.load(path, model=...).",
            code="saved_fit_needs_function",
            path=path,
            function=description.text,
        )
    return by, fits


def _read_column(table: Table, name: str, spelling: str, description: Description) -> np.ndarray:
    """Return the column for `name` in the formula, with durations in seconds. Dates stay dates."""
    values = read_new_column(description, table, name, spelling)
    if values.dtype.kind == "m":
        values, _ = to_numbers(values)
    column = as_column(values)
    # In a file of one column an empty line is a missing value, which must keep its place in the output.
    positions = table.positions() if len(table.names) == 1 else None
    if positions is None:
        return column
    with_empty_lines = _missing_values(positions[-1] + 1, column.dtype)
    with_empty_lines[positions] = column
    return with_empty_lines


def _read_noise_columns(
    table: Table, request: PredictionRequest, description: Description, row_count: int
) -> ColumnsByName:
    """Return the `sigma` or the `weights` of the new observations, with one number repeated for every row."""
    noise = {}
    for keyword, given in request.noise.items():
        values = read_noise(keyword, given, description, table)
        noise[keyword] = values if values.ndim else np.full(row_count, values)
    return noise


def _missing_values(count: int, dtype: np.dtype) -> np.ndarray:
    """Return an array of shape (count,) that is all NaN, or all NaT for dates."""
    return np.full(count, np.nan).astype(dtype)


def _select(columns: ColumnsByName, rows: RowSelector) -> ColumnsByName:
    return {name: column[rows] for name, column in columns.items()}


def _rows_by_group(labels: np.ndarray, fits: dict[str, Fit], by: str) -> dict[str, list[int]]:
    """Return the rows of each group that has a fit, and warn of the groups that have none."""
    rows_by_label = defaultdict(list)
    for row, label in enumerate(labels.tolist()):
        if label is not None:
            rows_by_label[str(label)].append(row)
    if rows_by_label.keys().isdisjoint(fits):
        raise InputError(
            "No row has a {by} that was fitted. Those are {labels:list}.",
            code="no_fitted_group",
            by=by,
            labels=list(fits),
        )
    if unfitted := [label for label in rows_by_label if label not in fits]:
        warning = Message("There is no fit for {by} {labels:list}.", code="group_not_fitted", by=by, labels=unfitted)
        tell("Warning", warning)
    return {label: rows for label, rows in rows_by_label.items() if label in fits}


def _command_warnings(fits: dict[str, Fit], results: ColumnsByName) -> Iterator[Message]:
    """Yield a warning if any of `fits` was saved with warnings, and one if some rows got no prediction."""
    if labels := [label for label, fit in fits.items() if fit.warnings]:
        if labels == [_NO_GROUP]:
            template = "When fitted: {warnings}"
        else:
            template = "The fits of {labels:list} were saved with warnings. The first: {warnings}"
        yield Message(template, code="saved_with_warnings", labels=labels, warnings=" ".join(fits[labels[0]].warnings))
    if missing_count := int(np.isnan(results.get("prediction", 0)).sum()):
        yield Message(
            "No prediction for {count:count row}, where an input or the model has no value.",
            code="rows_not_predicted",
            count=missing_count,
        )


def _write_csv(columns: list[tuple[str, np.ndarray]], path: str | None) -> None:
    """Write the named columns to the file at `path`, or to standard output if that is None."""
    blocks = csv_text.blocks(csv_text.distinct(columns))
    if path is None:
        emit(blocks)
        return
    with output.atomic(path) as file:
        file.writelines(block.encode(errors="replace") for block in blocks)
