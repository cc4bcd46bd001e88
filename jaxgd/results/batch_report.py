"""What is shown of a batch of fits: the table with a row for each curve, and the one warning that sums up doubts."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics.doubts import Doubt, Kind, after_count
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.questions import derived_values, latest_intervals
from jaxgd.messages import Message, counted, listed, sentences
from jaxgd.results.csv_text import NamedColumn, distinct
from jaxgd.results.fit import internals
from jaxgd.results.terminal import printable

if TYPE_CHECKING:
    from jaxgd.results.fits import Fits

# The summary names this many curves for each kind of doubt, so that it stays a few lines long for any batch.
MOST_NAMED_CURVES = 4
# Printing shows this many rows of the table, which fit on one screen with the lines around them.
MOST_PRINTED_ROWS = 14


def text(fits: "Fits") -> str:
    """Return what printing `fits` shows."""
    description = internals(fits).estimate.metadata.description
    total = counted(len(fits), _noun(fits.groups))
    title = f"{description.text}: {int(fits.converged.sum()):,} of {total} converged"
    table = fits.to_frame().to_string(max_rows=MOST_PRINTED_ROWS).split("\n")
    return "\n".join(map(printable, [title, *description.notes, *table, *fits.warnings]))


def table_columns(fits: "Fits") -> list[NamedColumn]:
    """Return the columns of `Fits.to_frame`, without pandas. A name that is taken gets a trailing underscore."""
    groups = [] if fits.groups is None else [(fits.by, fits.groups)]
    estimate = internals(fits).estimate
    return distinct([*groups, *_parameter_columns(estimate), *_derived_columns(fits), *_verdict_columns(fits)])


def _parameter_columns(estimate: Estimate) -> list[NamedColumn]:
    """Return each parameter's value and standard error, and its latest interval if there is one."""
    parameters = estimate.metadata.parameters
    values = estimate.values.view()
    values.flags.writeable = False
    errors = estimate.errors
    intervals = latest_intervals(estimate)
    columns = []
    for index in parameters.order:
        label = parameters.labels[index]
        columns.append((label, values[:, index]))
        columns.append((f"{label}_stderr", errors[:, index]))
        if intervals:
            columns.append((f"{label}_low", intervals.low[:, index].copy()))
            columns.append((f"{label}_high", intervals.high[:, index].copy()))
    return columns


def _derived_columns(fits: "Fits") -> list[NamedColumn]:
    """Return the height and the width of each peak, and each value that `derive` has given, with their errors."""
    columns = []
    for number, peak in enumerate(fits.peaks.values(), 1):
        for name, quantity in peak._asdict().items():
            columns.append((f"{name}{number}", quantity.value))
            columns.append((f"{name}{number}_stderr", quantity.stderr))
    for derived in derived_values(internals(fits).estimate):
        columns.append((derived.label, derived.quantity.value))
        columns.append((f"{derived.label}_stderr", derived.quantity.stderr))
        columns.append((f"{derived.label}_low", derived.quantity.low))
        columns.append((f"{derived.label}_high", derived.quantity.high))
    return columns


def _verdict_columns(fits: "Fits") -> list[NamedColumn]:
    """Return the quality of each fit, how it ended, and the kinds of its doubts."""
    status_names = np.array([status.name.lower() for status in Status])
    doubt_kinds = np.full(len(fits), "", object)
    for curve, doubts in internals(fits).estimate.doubts.items():
        doubt_kinds[curve] = "; ".join(_kinds(doubts))
    return [
        ("n", fits.n),
        ("rss", fits.rss),
        ("rmse", fits.rmse),
        ("r2", fits.r2),
        ("steps", fits.steps),
        ("converged", fits.converged),
        ("status", status_names[fits.status]),
        ("doubts", doubt_kinds),
    ]


def summary_of_doubts(estimate: Estimate, groups: np.ndarray | None) -> Message:
    """Return the warning that counts the doubtful curves of a batch by their kinds of doubt, and names a few."""
    curves_by_kind = defaultdict(list)
    for curve in sorted(estimate.doubts):
        for kind in _kinds(estimate.doubts[curve]):
            curves_by_kind[kind].append(curve)
    causes = [
        f"{len(curves):,} {after_count(kind)} ({_names(curves, groups)})" for kind, curves in curves_by_kind.items()
    ]
    summary = Message(
        "{count:,} of {total:count {noun}} cannot be trusted, and {unconverged:,} did not converge: {causes}. "
        "Each {noun}'s own message gives its cause.",
        code="doubtful_curves",
        count=len(estimate.doubts),
        total=len(estimate),
        noun=_noun(groups),
        unconverged=int(np.sum(estimate.status != Status.CONVERGED)),
        causes="; ".join(causes),
    )
    if Kind.TWIN not in curves_by_kind:
        return summary
    curve = curves_by_kind[Kind.TWIN][0]
    example = Message(
        "For {noun} {name}: {doubt}",
        code="doubt_of_one_curve",
        noun=_noun(groups),
        name=_names([curve], groups),
        doubt=next(doubt.message for doubt in estimate.doubts[curve] if doubt.kind == Kind.TWIN),
    )
    return sentences(summary, example)


def _noun(groups: np.ndarray | None) -> str:
    return "curve" if groups is None else "group"


def _kinds(doubts: list[Doubt]) -> list[str]:
    """Return the distinct kinds of one curve's doubts, in order."""
    return list(dict.fromkeys(str(doubt.kind) for doubt in doubts))


def _names(curves: list[int], groups: np.ndarray | None) -> str:
    """Return the first few of `curves` in words, by label or else by position: ``0, 3, 4, 9 and 12 more``."""
    first = curves[:MOST_NAMED_CURVES]
    names = first if groups is None else groups[first].tolist()
    left_out = len(curves) - len(first)
    return listed([*names, f"{left_out:,} more"] if left_out else names)
