"""What ``jaxgd fit`` writes: the report or CSV on standard output, the saved fit, and the plot."""

import json
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.cli.process import emit, tell
from jaxgd.cli.spelling import for_command
from jaxgd.diagnostics.doubts import Kind
from jaxgd.errors import InputError
from jaxgd.messages import Message, sentences
from jaxgd.results import csv_text, output, report, saved
from jaxgd.results.batch_report import table_columns
from jaxgd.results.fit import Fit, internals
from jaxgd.results.fits import Fits
from jaxgd.results.terminal import aligned

# The columns of `jaxgd.compare`, each of shape (formulas,). With only one formula there are none.
Comparison = dict[str, np.ndarray]

PLOT_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
# The resolution of a plot: sharp in a document or on a slide, and still a small file.
DOTS_PER_INCH = 150
# The formats of the figures in a comparison, by column.
_COMPARISON_FORMATS = {"rss": ".6g", "weight": ".3g", "f": ".5g", "p": ".4g"}
# The other figures are information criteria, in which only absolute differences matter.
_CRITERION_FORMAT = ".2f"


class Outputs(NamedTuple):
    """Where the result goes.

    Attributes:
        as_json: whether standard output gets the saved fit in place of the report.
        save_path: the file for the saved fit, or None.
        plot_path: the file for the plot, or None.
    """

    as_json: bool
    save_path: str | None
    plot_path: str | None

    def check(self, input_path: str) -> None:
        """Raise `InputError` now for a file that could not be written after the fit, or that would replace another."""
        if self.save_path == "-":
            raise InputError("--save takes a file name. For standard output, use --json.", code="save_needs_file")
        for path in (self.save_path, self.plot_path):
            if path is not None:
                output.refuse_overwriting(path, [input_path])
                output.require_writable(path)
        if self.save_path and self.plot_path and output.same_file(self.save_path, self.plot_path):
            raise InputError(
                "--save and --plot both name {path}. Give each its own file.",
                code="same_output_file",
                path=self.plot_path,
            )
        if self.plot_path is not None and _extension(self.plot_path) not in PLOT_FORMATS:
            raise InputError(
                "--plot {path}: the name must end in one of {endings:list}.",
                code="unknown_plot_format",
                path=self.plot_path,
                endings=[f".{plot_format}" for plot_format in PLOT_FORMATS],
            )


def print_result(result: Fit | Fits, comparison: Comparison, as_json: bool) -> None:
    """Write `result` to standard output: as JSON, or else as a report for one fit and as CSV for groups."""
    if isinstance(result, Fits):  # CSV has no place for the notes that a report shows
        for note in internals(result).estimate.metadata.description.notes:
            tell("Note", note)
        if twins := _twins_note(result):
            tell("Note", twins)
    if as_json:
        emit([_as_json(result, comparison)])
        return
    if comparison:
        _print_comparison(comparison)
    if isinstance(result, Fit):
        print(report.text(result, for_command), flush=True)
    else:
        emit(csv_text.blocks(table_columns(result)))


def save_result(result: Fit | Fits, comparison: Comparison, path: str) -> None:
    """Write to `path` the same text that ``--json`` prints."""
    with output.atomic(path) as file:
        file.write(_as_json(result, comparison).encode())


def save_plot(results: Sequence[Fit | Fits], path: str) -> None:
    """Draw one result with its band, or else the curves of several on the same axes, and write the plot to `path`."""
    axes: Any = None
    if len(results) == 1:
        axes = results[0].plot()
    else:
        for result in results:
            axes = result.plot(axes, label=formula_of(result), level=None)
    with output.atomic(path) as file:
        axes.figure.savefig(file, format=_extension(path), dpi=DOTS_PER_INCH)


def formula_of(result: Fit | Fits) -> str:
    """Return the text of the formula that was fitted."""
    return internals(result).estimate.metadata.description.text


def _extension(path: str) -> str:
    _, extension = os.path.splitext(path)
    return extension.removeprefix(".").lower()


def _print_comparison(comparison: Comparison) -> None:
    """Print a table with a row for each formula. The rows are numbered, because the column "against" refers to them."""
    columns = {"": np.arange(len(comparison["model"])), **comparison}
    cell_columns = [
        [name, *(_comparison_cell(name, value) for value in column.tolist())] for name, column in columns.items()
    ]
    sides = "".join("<" if name in ("", "model") else ">" for name in columns)
    lines = aligned(list(zip(*cell_columns, strict=True)), sides)
    legend = "f and p test a formula against the best simpler one that is a special case of it. The best by weight:"
    print(*lines, "", legend, "", sep="\n")
    sys.stdout.flush()  # before any CSV, which bypasses the text buffer


def _comparison_cell(column_name: str, value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return "" if math.isnan(value) else format(value, _COMPARISON_FORMATS.get(column_name, _CRITERION_FORMAT))


def _twins_note(fits: Fits) -> Message | None:
    """Return a note on the groups in which other parameter values give the same curve, unless a warning says so."""
    if any(doubt.kind == Kind.TWIN for doubts in internals(fits).estimate.doubts.values() for doubt in doubts):
        return None
    twins = internals(fits).twins  # (groups, twins, parameters), padded with NaN
    group_indices = np.flatnonzero(np.isfinite(twins).all(axis=2).any(axis=1))
    if fits.groups is None or not group_indices.size:
        return None
    example = group_indices[0]
    opening = Message(
        "There are twins in {count:,} of {total:,} groups, as in {by} {label}.",
        code="groups_have_twins",
        count=len(group_indices),
        total=len(fits),
        by=fits.by,
        label=fits.groups[example],
    )
    return sentences(opening, *report.twin_lines(fits[example]))


def _as_json(result: Any, comparison: Comparison) -> str:
    """Return the saved form of a fit, or of the fits of groups, with any comparison as its first entry."""
    if isinstance(result, Fit):
        text = saved.dumps(result)
    else:
        text = saved.dumps_groups(result.by, zip(result.groups.tolist(), result, strict=True))
    if not comparison:
        return text
    columns = [column.tolist() for column in comparison.values()]
    rows = [dict(zip(comparison, row, strict=True)) for row in zip(*columns, strict=True)]
    return text.replace("{", f'{{\n  "comparison": {json.dumps(saved.plain(rows))},', 1)
