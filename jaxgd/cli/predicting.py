"""``jaxgd predict``: a saved fit at the rows of a file, or the inputs that would give its measurements."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxgd.cli.flags import reworded
from jaxgd.cli.process import emit, tell
from jaxgd.data.arrays import as_column
from jaxgd.data.description import Description
from jaxgd.data.inputs import column_named
from jaxgd.data.new_data import read_new_column
from jaxgd.data.noise import read_noise
from jaxgd.data.tables import Table, open_table, to_numbers
from jaxgd.errors import FitWarning, InputError
from jaxgd.inference.invert import sought_input
from jaxgd.messages import counted, listed
from jaxgd.model.formula import CONSTANTS, evaluate, match_column, names_in
from jaxgd.results import output, saved
from jaxgd.results.fit import Fit

Named = dict[str, np.ndarray]


class Question(NamedTuple):
    invert: bool
    options: dict[str, Any]  # of `Fit.invert`, or of `Fit.interval` if one is wanted
    noise: dict[str, str | float]  # the new observations' sigma or weights: a column, or one number

    def needs(self, description: Description) -> dict[str, str]:
        """From the names that the file must have to the fitted table's spelling of each."""
        target = names_in(description.formula.target)
        measured = {name: name for name in target if name not in CONSTANTS} or {description.target: description.target}
        return measured if self.invert else description.inputs

    def answer(self, fit: Any, known: Named, noise: Named) -> Named:
        description = fit.estimate.metadata.description
        if not self.invert:
            band = fit.interval(known, **self.options, **noise)._asdict() if self.options else {}
            return {"prediction": fit.predict(known), **band}
        target = description.formula.target
        y = evaluate(target, known, np) if target else known[description.target]
        found = fit.invert(y, **self.options, **noise)
        sought = sought_input(fit.estimate, fit.subject, self.options.get("within"))[0]
        return {sought: found.value, "low": found.low, "high": found.high}


def predict_file(path: str, file: str, question: Question, reading: dict[str, Any], target: str | None) -> None:
    if path == file == "-":
        raise InputError("Standard input can hold the fit or the table, but not both.")
    if target is not None and target != "-":
        output.refuse_overwriting(target, [path, file])
        output.require_writable(target)
    by, fits = _saved_fits(path)
    description = next(iter(fits.values())).estimate.metadata.description
    needed = question.needs(description)
    noise_columns = [column for column in question.noise.values() if isinstance(column, str)]
    table = open_table(file, [*needed.values(), *needed, *([by] if by else []), *noise_columns], **reading)
    known = {column: _column(table, name, column, description) for name, column in needed.items()}
    noise = {what: read_noise(what, column, description, table) for what, column in question.noise.items()}
    columns, count = list(known.items()), len(next(iter(known.values())))
    noise = {what: values if values.ndim else np.full(count, values) for what, values in noise.items()}
    if any(column.shape != (count,) for column in (*known.values(), *noise.values())):
        raise InputError(f"{table.source}: {listed([*known, *noise_columns])} must hold one number a row.")
    if question.invert and match_column(table.names[0], [*known, *description.inputs.values(), by or ""]) is None:
        columns.insert(0, (table.names[0], table.labels_at(0)))  # which as a rule names the samples
    members: dict[str, Any] = {"": slice(None)}
    if by is not None:
        columns.insert(0, (by, labels := table.labels(column_named(table, by))))
        members = _members(labels, fits, by)

    results: Named = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        for label, rows in members.items():
            for name, part in question.answer(fits[label], _at(known, rows), _at(noise, rows)).items():
                results.setdefault(name, np.full(count, np.nan).astype(part.dtype))[rows] = part
    doubts = [str(each.message) for each in caught if each.category is FitWarning]
    for doubt in (*_doubts({label: fits[label] for label in members}, results), *dict.fromkeys(doubts)):
        tell("Warning", reworded(doubt))
    if table.note:
        tell("Note", table.note)
    if len(description.formula.target) > 1 and not question.invert:
        tell("Note", f"The predictions are of {description.target}, the formula's left side.")
    blocks = output.blocks(output.distinct([*columns, *results.items()]))
    if target is None or target == "-":
        return emit(blocks)
    with output.atomic(target) as stream:
        return stream.writelines(block.encode(errors="replace") for block in blocks)


def _saved_fits(path: str) -> tuple[str | None, dict[str, Fit]]:
    """The column of groups, and a fit for each label. A lone fit has an empty one."""
    found = saved.read_any(path)
    by, estimates = found if isinstance(found, saved.Groups) else (None, {"": found})
    fits = {label: Fit.restored(estimate) for label, estimate in estimates.items()}
    if (description := next(iter(estimates.values())).metadata.description).kind != "formula":
        raise InputError(
            f"{path} is a fit of the Python function {description.text}, and a saved fit holds no code. "
            "Predict in Python, with jaxgd.load(path, model=...)."
        )
    return by, fits


def _column(table: Table, name: str, spelling: str, description: Description) -> np.ndarray:
    """Dates stay dates. In a file of one column, an empty row is how a gap is written."""
    values = read_new_column(description, table, name, spelling)
    column = as_column(to_numbers(values)[0] if values.dtype.kind == "m" else values)
    if len(table.names) > 1 or (positions := table.positions()) is None:
        return column
    whole = np.full(positions[-1] + 1, np.nan).astype(column.dtype)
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
    if members.keys().isdisjoint(fits):
        raise InputError(f"No row has a {by} that was fitted. Those are {listed(fits)}.")
    if unknown := [label for label in members if label not in fits]:
        tell("Warning", f"There is no fit for {by} {listed(unknown)}.")
    return {label: rows for label, rows in members.items() if label in fits}


def _doubts(fits: dict[str, Fit], results: Named) -> Iterator[str]:
    if doubted := [label for label, fit in fits.items() if fit.warnings]:
        which = f"The fits of {listed(doubted)} were saved with warnings. The first" if any(doubted) else "When fitted"
        yield f"{which}: {' '.join(fits[doubted[0]].warnings)}"
    if gaps := int(np.isnan(results.get("prediction", 0)).sum()):
        yield f"No prediction for {counted(gaps, 'row')}, where an input or the model has no value."
