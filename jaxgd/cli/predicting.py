"""``jaxgd predict``: a saved fit at the rows of a file."""

from collections import defaultdict
from typing import Any

import numpy as np

from jaxgd.cli import console
from jaxgd.data.reuse import input_names, inputs_for
from jaxgd.data.source import column_named
from jaxgd.errors import InputError, counted, listed
from jaxgd.io import output, saved
from jaxgd.io.tables import open_table
from jaxgd.model.formula import parse
from jaxgd.result import Fit

Named = dict[str, np.ndarray]


def predict_file(
    path: str, file: str, interval: dict[str, Any], noise: dict[str, str], reading: dict[str, Any], target: str | None
) -> None:
    """`interval` holds keywords of `Fit.interval`, if one is wanted, and `noise` names the column for another."""
    if path == file == "-":
        raise InputError("Standard input can hold the fit or the table, but not both.")
    if target is not None and target != "-":
        output.refuse_overwriting(target, [path, file])
        output.require_writable(target)
    found = saved.read_any(path)
    by, estimates = found if isinstance(found, saved.Groups) else (None, {"": found})
    fits = {label: Fit.restored(estimate) for label, estimate in estimates.items()}
    description = next(iter(fits.values())).estimate.method.description
    if description.kind != "formula":
        raise InputError(
            f"{path} is a fit of the Python function {description.text}, and a saved fit holds no code. "
            "Predict in Python, with jaxgd.load(path, model=...)."
        )

    table = open_table(file, [*input_names(description), *([by] if by else []), *noise.values()], **reading)
    inputs = dict(zip(description.inputs.values(), inputs_for(description, table)[0], strict=True))
    if len(table.names) == 1 and not (noise or by) and (positions := table.positions()) is not None:
        inputs = {name: _spaced(column, positions) for name, column in inputs.items()}
    spreads = {what: table.numbers(column_named(table, column)) for what, column in noise.items()}
    columns = list(inputs.items())
    if any(column.ndim != 1 for _, column in columns):
        raise InputError(f"{table.source}: in a formula each cell is one number, but an input has several a row.")
    count = len(columns[0][1])
    if any(spread.shape != (count,) for spread in spreads.values()):
        raise InputError(f"{table.source}: {listed(noise.values())} must have a number for each of the {count:,} rows.")
    members: dict[str, Any] = {"": slice(None)}
    if by is not None:
        columns.insert(0, (by, labels := table.labels(column_named(table, by))))
        members = _members(labels, fits, by)

    results = {name: np.full(count, np.nan) for name in ("prediction", *(("low", "high") if interval else ()))}
    for label, rows in members.items():
        values = _predicted(fits[label], _at(inputs, rows), interval, _at(spreads, rows))
        for result, part in zip(results.values(), values, strict=True):
            result[rows] = part
    _tell_doubts({label: fits[label] for label in members}, results["prediction"])
    if len(parse(description.text).target) > 1:
        console.tell("Note", f"The predictions are of {description.target}, the formula's left side.")
    console.emit(output.blocks(output.distinct([*columns, *results.items()])), target)


def _spaced(column: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """In a file of one column, an empty row is how a gap is written."""
    whole = np.full(positions[-1] + 1, np.nan)
    whole[positions] = column
    return whole


def _at(columns: Named, rows: Any) -> Named:
    return {name: column[rows] for name, column in columns.items()}


def _members(labels: np.ndarray, fits: dict[str, Fit], by: str) -> dict[str, list[int]]:
    """The rows of each group that has a fit."""
    members = defaultdict(list)
    for row, label in enumerate(labels.tolist()):
        if label is not None:
            members[str(label)].append(row)
    if unknown := [label for label in members if label not in fits]:
        console.tell("Warning", f"There is no fit for {by} {listed(unknown)}.")
    return {label: rows for label, rows in members.items() if label in fits}


def _predicted(fit: Fit, inputs: Named, interval: dict[str, Any], spreads: Named) -> list[np.ndarray]:
    return [fit.predict(inputs), *(fit.interval(inputs, **interval, **spreads) if interval else ())]  # type: ignore[arg-type]


def _tell_doubts(fits: dict[str, Fit], predictions: np.ndarray) -> None:
    if doubted := [label for label, fit in fits.items() if fit.warnings]:
        which = f"The fits of {listed(doubted)} were saved with warnings. The first" if any(doubted) else "When fitted"
        console.tell("Warning", f"{which}: {console.with_flags(' '.join(fits[doubted[0]].warnings))}")
    if gaps := int(np.isnan(predictions).sum()):
        console.tell("Warning", f"No prediction for {counted(gaps, 'row')}, where an input or the model has no value.")
