"""The report of a fit: one screen of text, or a table for a notebook."""

import math
from decimal import Decimal
from html import escape
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.errors import counted, listed
from jaxgd.inference.record import Record
from jaxgd.io.terminal import aligned, printable, visible

TABLE_ROWS = 16  # beyond which arrays are abbreviated, and then the table itself
ARRAY_ENDS = 2  # entries shown at each end of an abbreviated array
STRONG = 0.9  # a correlation at which one parameter mostly makes up for the other
MOST_PAIRS = 3
LONGEST_TITLE = 300

_ENDINGS = {
    Status.CONVERGED: "Converged after {}",
    Status.OUT_OF_STEPS: "Not converged: out of steps after {}",
    Status.DIVERGED: "Not converged: diverged after {}",
    Status.STUCK: "Not converged: stopped after {}",
}
_RULES = {"learning rate": "plain gradient descent", "optimizer": "the given optimizer"}


class _Report(NamedTuple):
    title: str
    above: list[str]
    table: list[tuple[str, str, str, str]]  # its header first
    below: list[str]
    doubts: list[str]


def text(record: Record) -> str:
    report = _compose(record)
    blocks = [
        [printable(line) for line in (report.title, *report.above)],
        [f"  {line}" for line in aligned(report.table, "<><>")],
        [printable(line) for line in report.below],
        [printable(line) for line in report.doubts],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def html(record: Record) -> str:
    def tag(name: str, content: str, style: str = "margin:0.2em 0") -> str:
        return f'<{name} style="{style}">{escape(visible(content))}</{name}>'

    def row(cells: tuple[str, ...], name: str) -> str:
        sides = zip(cells, ("left", "right", "left", "right"), strict=True)
        return f"<tr>{''.join(tag(name, cell, f'text-align:{side}') for cell, side in sides)}</tr>"

    report = _compose(record)
    header, *body = report.table
    parts = [
        tag("p", report.title, "font-family:monospace;font-weight:bold;white-space:pre-wrap"),
        *(tag("p", line) for line in report.above),
        f"<table><thead>{row(header, 'th')}</thead><tbody>",
        *(row(cells, "td") for cells in body),
        "</tbody></table>",
        *(tag("p", line, "margin:0.2em 0;white-space:pre-wrap") for line in report.below),
        *(tag("p", line, "border-left:3px solid #d9822b;padding-left:0.5em") for line in report.doubts),
    ]
    # The classes keep a notebook from typesetting what stands between two dollar signs.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def _compose(record: Record) -> _Report:
    title = " ".join(record.description.text.split())
    return _Report(
        title if len(title) <= LONGEST_TITLE else f"{title[:LONGEST_TITLE]}…",
        [_names(record), *_ending(record)],
        [("parameter", "value", "± std. error", f"to {MOST_DIGITS} digits"), *_parameters(record)],
        [_quality(record), *_correlations(record), *_loss(record)],
        [f"Warning: {doubt}" for doubt in record.doubts],
    )


def _names(record: Record) -> str:
    description, shapes = record.description, record.layout.shapes
    inputs = [column if name == column else f"{column} (as {name})" for name, column in description.inputs.items()]
    parameters = [f"{name} ({'×'.join(map(str, shape))} entries)" if shape else name for name, shape in shapes.items()]
    return f"Columns: {description.target} against {listed(inputs, 8)}. Parameters: {listed(parameters, 8)}."


def _ending(record: Record) -> list[str]:
    if record.status == Status.UNUSABLE:
        return ["Not fitted."]
    ending = _ENDINGS[record.status].format(counted(record.steps, "step"))
    return [f"{ending} of {_RULES.get(record.rule, record.rule)}, on {record.device}.", *_origin(record)]


def _origin(record: Record) -> list[str]:
    """How the minimum was found, and so how far to trust that it is the best."""
    search, converged = record.search, record.status == Status.CONVERGED
    if search.how == "linear":
        one = converged and record.loss != "cauchy" and record.undetermined is None
        return ["The model is linear in its parameters, so there is no other minimum."] if one else []
    if search.how == "local":
        nearest = "This is a local minimum, the one nearest init. A search from many starts may find a better one."
        return [nearest if converged else "This was one local descent from init."]
    opening = "The descent from init failed, so the search took over" if search.how == "rescue" else "Search"
    starts = counted(search.starts, "start")
    parts = [f"{record.minima[0].count:,} of {starts} reached the best minimum" if converged else f"{starts} tried"]
    if elsewhere := sum(count for *_, count in record.others):
        many = "1 other minimum" if len(record.others) == 1 else f"{len(record.others):,} other minima"
        parts.append(f"{elsewhere:,} ended in {many} (next best MSE {record.others[0][1]:.4g})")
    if search.unlisted:
        parts.append(f"{search.unlisted:,} ended in poorer minima that are not listed")
    if not (elsewhere or search.unlisted) and converged:
        parts.append("no other minimum was found")
    if search.unconverged:
        parts.append(f"{search.unconverged:,} did not converge")
    return [f"{opening}: {'; '.join(parts)}."]


def _parameters(record: Record) -> list[tuple[str, str, str, str]]:
    layout, shown = record.layout, list[int]()
    for name in layout.names:
        places = layout.places[name]
        long = layout.total > TABLE_ROWS and len(places) > 2 * ARRAY_ENDS + 1
        shown += [*places[:ARRAY_ENDS], *places[-ARRAY_ENDS:]] if long else places
    if len(shown) > 2 * TABLE_ROWS:
        shown = shown[: TABLE_ROWS - ARRAY_ENDS] + shown[-ARRAY_ENDS:]
    rows, last = [], -1
    for position in np.flatnonzero(np.isin(layout.order, shown)).tolist():
        if position > last + 1:
            rows.append((f"… {position - last - 1:,} more", "", "", ""))
        rows.append(_parameter(record, layout.order[position]))
        last = position
    return rows


def _parameter(record: Record, place: int) -> tuple[str, str, str, str]:
    label, value = record.layout.labels[place], float(record.values[place])
    if place >= record.layout.size:
        return label, full(value), "(fixed)", full(value)
    rounded, error = with_error(value, float(record.errors[place]))
    return label, rounded, f"± {error}", full(value)


def _quality(record: Record) -> str:
    # Two digits of what is left unexplained, so that 0.99999 does not read as 1.
    decimals = min(max(4, 1 - math.floor(math.log10(1 - record.r2))), 12) if 0 < record.r2 < 1 else 4
    figures = {"n": f"{record.n:,}", "R²": f"{record.r2:.{decimals}g}", "RMSE": f"{record.rmse:.4g}"}
    if record.weighting == "sigma":
        figures["reduced χ²"] = f"{record.reduced_chi2:.4g}"
    figures |= {name.upper(): f"{value:.6g}" for name, value in record.criteria.items()}
    return "   ".join(f"{name} = {figure.replace('nan', 'undefined')}" for name, figure in figures.items())


def _correlations(record: Record) -> list[str]:
    matrix, labels = record.correlation, [record.layout.labels[place] for place in record.layout.order]
    strength = np.triu(np.abs(np.nan_to_num(matrix)), 1)
    strong = np.argwhere(strength >= STRONG)
    strong = strong[np.argsort(-strength[tuple(strong.T)], kind="stable")]
    pairs = [f"{labels[one]} with {labels[other]} {matrix[one, other]:+.4f}" for one, other in strong[:MOST_PAIRS]]
    rest = [f"{len(strong) - MOST_PAIRS:,} more"] if len(strong) > MOST_PAIRS else []
    return [f"Strong correlations: {listed(pairs + rest)}."] if pairs else []


def _loss(record: Record) -> list[str]:
    lines = {
        "sigma": ["Rows are weighted by sigma, which is taken as absolute."],
        "weights": ["Rows are weighted by the given relative weights."],
    }.get(record.weighting, [])
    if record.loss == "squared" or record.loss_scale is None:
        return lines
    rows = [] if record.discounted is None else record.discounted.tolist()
    outliers = (
        f"{counted(len(rows), 'row')} discounted (counting from 0): {listed(rows)}" if rows else "No row discounted"
    )
    return [*lines, f"Robust loss: {record.loss}, with scale {record.loss_scale:.4g}. {outliers}."]


ERROR_DIGITS = 2
MOST_DIGITS = 10  # an error below the last of these is rounding, as in an exact fit
UNJUDGED_DIGITS = 6  # of a value whose error is infinite
PLAIN_POWERS = range(-3, 7)  # magnitudes that read well with no exponent


def full(value: float) -> str:
    return f"{value:.{MOST_DIGITS}g}"


def with_error(value: float, error: float) -> tuple[str, str]:
    """Both to the place of the error's second digit, with the same exponent if they need one."""
    if not (math.isfinite(value) and math.isfinite(error)):
        return f"{value:.{UNJUDGED_DIGITS}g}", f"{error}"
    if error <= abs(value) * 10.0**-MOST_DIGITS:
        return full(value), f"{error:.{ERROR_DIGITS}g}"
    spread = Decimal(f"{error:.{ERROR_DIGITS - 1}e}")
    centre = Decimal(value).quantize(spread) or 0 * spread  # never -0.00
    power = max(abs(centre), spread).adjusted()
    if power in PLAIN_POWERS:
        return f"{centre:f}", f"{spread:f}"
    return f"{centre.scaleb(-power):f}e{power:+03d}", f"{spread.scaleb(-power):f}e{power:+03d}"
