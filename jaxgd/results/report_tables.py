"""The tables in the report of a fit: its parameters, its peaks, and the values that were derived from it."""

from typing import NamedTuple

import numpy as np

from jaxgd.inference.estimate import Estimate
from jaxgd.inference.quantities import Peak
from jaxgd.inference.questions import derived_values, latest_intervals
from jaxgd.model.parameters import Parameters
from jaxgd.results.rounding import FULL_DIGITS, in_full, interval_text, with_error

TextRow = tuple[str, ...]

# With more entries than this, the report would not fit on one screen, so the arrays among them are abbreviated.
SHORT_TABLE_ROWS = 16
# A table is cut to this many rows, except that the parameters are cut to a short table.
LONG_TABLE_ROWS = 2 * SHORT_TABLE_ROWS
# The entries that are shown at each end of an abbreviated array.
END_ROWS = 2
# The alignment of the columns, from the first: a label is to the left, and a value meets its "± error".
_SIDES = "<><><"


class TextTable(NamedTuple):
    """Cells of text. The report leaves out a table that has no `rows`."""

    header: TextRow
    rows: list[TextRow]

    @property
    def sides(self) -> str:
        """For each column, ``<`` if it is aligned to the left and ``>`` if to the right."""
        return _SIDES[: len(self.header)]


def parameter_table(estimate: Estimate) -> TextTable:
    """Return a row for each entry of the parameters, in the user's order, with its latest interval if there is one."""
    parameters = estimate.metadata.parameters
    errors = estimate.errors[0]
    intervals = latest_intervals(estimate)
    header: TextRow = ("parameter", "value", "± std. error", f"to {FULL_DIGITS} digits")
    if intervals:
        header += (f"{100 * intervals.level:g}% {intervals.method} interval",)
    rows = []
    next_position = 0
    for position in np.flatnonzero(np.isin(parameters.order, _shown_indices(parameters))).tolist():
        if skipped := position - next_position:
            rows.append((f"… {skipped:,} more", *[""] * (len(header) - 1)))
        next_position = position + 1
        index = parameters.order[position]
        row = _parameter_row(parameters, index, float(estimate.values[0, index]), errors[index])
        if intervals:
            row += (interval_text(intervals.low[0, index], intervals.high[0, index], errors[index]),)
        rows.append(row)
    return TextTable(header, rows)


def _shown_indices(parameters: Parameters) -> list[int]:
    """Return the entries of the parameter vector that get a row."""
    shown: list[int] = []
    for name in parameters.names:
        indices = parameters.indices[name]
        abbreviated_rows = 2 * END_ROWS + 1
        if parameters.total > SHORT_TABLE_ROWS and len(indices) > abbreviated_rows:
            shown += [*indices[:END_ROWS], *indices[-END_ROWS:]]
        else:
            shown += indices
    if len(shown) > LONG_TABLE_ROWS:
        return shown[: SHORT_TABLE_ROWS - END_ROWS] + shown[-END_ROWS:]
    return shown


def _parameter_row(parameters: Parameters, index: int, value: float, error: float) -> TextRow:
    label = parameters.labels[index]
    name, _, _ = label.partition("[")
    tie = dict(parameters.ties).get(name)
    if tie is not None:
        return (f"{label} = {tie}", *_value_and_error(value, error), in_full(value))
    if index >= parameters.size:
        return (label, in_full(value), "(fixed)", in_full(value))
    return (label, *_value_and_error(value, error), in_full(value))


def peak_table(peaks: dict[str, Peak[float]]) -> TextTable:
    """Return a row for each line shape, with its height and its width."""
    rows: list[TextRow] = []
    for label, peak in peaks.items():
        height = " ".join(_value_and_error(peak.height.value, peak.height.stderr))
        width = " ".join(_value_and_error(peak.fwhm.value, peak.fwhm.stderr))
        rows.append((label, height, width))
    return TextTable(("peak", "height", "FWHM"), rows)


def derived_table(estimate: Estimate) -> TextTable:
    """Return a row for each number that `derive` has given."""
    rows: list[TextRow] = []
    for derived in derived_values(estimate):
        value, error, low, high = (field.item() for field in derived.quantity)
        level = f"{100 * derived.level:g}%"
        rows.append((derived.label, *_value_and_error(value, error), level, interval_text(low, high, error)))
    return TextTable(("derived", "value", "± std. error", "level", "interval"), rows[:LONG_TABLE_ROWS])


def _value_and_error(value: float, error: float) -> tuple[str, str]:
    value_text, error_text = with_error(float(value), float(error))
    return value_text, f"± {error_text}"
