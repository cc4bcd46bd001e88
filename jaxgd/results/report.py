"""The report of a fit: one screen of text, or a table for a notebook."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from html import escape
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics.tolerances import SAME_WHEN_PRINTED
from jaxgd.errors import visible
from jaxgd.inference.delta import peaks
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.messages import counted, listed
from jaxgd.results.fit import Fit, internals
from jaxgd.results.terminal import aligned, printable
from jaxgd.solve.solution import How

TABLE_ROWS = 16  # beyond which arrays are abbreviated, and then the table itself
ARRAY_ENDS = 2  # entries shown at each end of an abbreviated array
STRONG = 0.9  # a correlation at which one parameter mostly makes up for the other
MOST_PAIRS = MOST_TWINS = 3
LONGEST_TITLE = 300
ERROR_DIGITS = 2
MOST_DIGITS = 10  # an error below the last of these is rounding, as in an exact fit
UNJUDGED_DIGITS = 6  # of a value whose error is infinite
PLAIN_POWERS = range(-3, 7)  # magnitudes that read well with no exponent

_ENDINGS = {
    Status.CONVERGED: "Converged after {}",
    Status.OUT_OF_STEPS: "Not converged: out of steps after {}",
    Status.DIVERGED: "Not converged: diverged after {}",
    Status.STUCK: "Not converged: stopped after {}",
}
_SUMS = {"none": "RSS", "weights": "weighted RSS", "sigma": "χ²"}
_SIDES = "<><><"
_RULES = {"learning rate": "plain gradient descent", "optimizer": "the given optimizer"}


class _Report(NamedTuple):
    title: str
    above: list[str]
    tables: list[list[tuple[str, ...]]]  # each with its header first
    below: list[str]
    doubts: list[str]


def text(fit: Fit, reword: Callable[[str], str] = str) -> str:
    report = _compose(fit)
    blocks = [
        [printable(line) for line in (report.title, *report.above)],
        *([f"  {line}" for line in aligned(table, _SIDES[: len(table[0])])] for table in report.tables),
        [printable(line) for line in map(reword, report.below)],
        [printable(line) for line in map(reword, report.doubts)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def html(fit: Fit) -> str:
    def tag(name: str, content: str, style: str = "margin:0.2em 0") -> str:
        return f'<{name} style="{style}">{escape(visible(content))}</{name}>'

    def row(cells: tuple[str, ...], name: str) -> str:
        sides = zip(cells, ("left" if side == "<" else "right" for side in _SIDES), strict=False)
        return f"<tr>{''.join(tag(name, cell, f'text-align:{side}') for cell, side in sides)}</tr>"

    def table(header: tuple[str, ...], *body: tuple[str, ...]) -> str:
        rows = (row(cells, "td") for cells in body)
        return "\n".join([f"<table><thead>{row(header, 'th')}</thead><tbody>", *rows, "</tbody></table>"])

    report = _compose(fit)
    parts = [
        tag("p", report.title, "font-family:monospace;font-weight:bold;white-space:pre-wrap"),
        *(tag("p", line) for line in report.above),
        *(table(*rows) for rows in report.tables),
        *(tag("p", line, "margin:0.2em 0;white-space:pre-wrap") for line in report.below),
        *(tag("p", line, "border-left:3px solid #d9822b;padding-left:0.5em") for line in report.doubts),
    ]
    # The classes keep a notebook from typesetting what stands between two dollar signs.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def _compose(fit: Fit) -> _Report:
    title = " ".join(internals(fit).estimate.metadata.description.text.split())
    return _Report(
        title if len(title) <= LONGEST_TITLE else f"{title[:LONGEST_TITLE]}…",
        [_names(fit), *internals(fit).estimate.metadata.description.notes, *_ending(fit)],
        [table for table in (_parameters(fit), _peaks(fit), _derived(fit)) if len(table) > 1],
        [_quality(fit), *_correlations(fit), *_loss(fit), *twin_lines(fit)],
        [f"Warning: {doubt}" for doubt in fit.warnings],
    )


def _names(fit: Fit) -> str:
    description, shapes = (
        internals(fit).estimate.metadata.description,
        internals(fit).estimate.metadata.parameters.shape_of,
    )
    inputs = [column if name == column else f"{column} (as {name})" for name, column in description.inputs.items()]
    parameters = [f"{name} ({'×'.join(map(str, shape))} entries)" if shape else name for name, shape in shapes.items()]
    return f"Columns: {description.target} against {listed(inputs, 8)}. Parameters: {listed(parameters, 8)}."


def _ending(fit: Fit) -> list[str]:
    if fit.status == Status.UNUSABLE:
        return ["Not fitted."]
    ending, rule = _ENDINGS[fit.status].format(counted(fit.steps, "step")), internals(fit).estimate.metadata.rule
    return [f"{ending} of {_RULES.get(rule, rule)}, on {fit.device}.", *_origin(fit)]


def _origin(fit: Fit) -> list[str]:
    """How the minimum was found, and so how far to trust that it is the best."""
    search, poorer = internals(fit).estimate.search[0], fit.minima[fit.converged :]
    how, starts, unconverged, unlisted = map(int, (search.how, search.starts, search.unconverged, search.unlisted))
    if joint := internals(fit).estimate.metadata.joint:
        whole = f"The errors, AIC and BIC are those of the joint fit, of {counted(joint.n, 'row')}."
        return [f"One curve of several that share {listed(joint.shared)}. {whole}"]
    if how == How.LINEAR:
        one = (
            fit.converged
            and internals(fit).estimate.metadata.likelihood.is_convex
            and not internals(fit).estimate.undetermined.any()
        )
        return ["The model is linear in its parameters, so there is no other minimum."] if one else []
    if how == How.LOCAL:
        nearest = "This is a local minimum, the one nearest init. A search from many starts may find a better one."
        return [nearest if fit.converged else "This was one local descent from init."]
    if how == How.SEARCH and starts == 1:
        return ["This was one descent, from a start that was estimated from the data."]
    opening = "The descent from init failed, so the search took over" if how == How.RESCUE else "Search"
    tried = counted(starts, "start")
    parts = [f"{fit.minima[0].count:,} of {tried} reached the best minimum" if fit.converged else f"{tried} tried"]
    if poorer:
        many = "1 other minimum" if len(poorer) == 1 else f"{len(poorer):,} other minima"
        parts.append(f"{sum(each.count for each in poorer):,} ended in {many} (next best MSE {poorer[0].mse:.4g})")
    if unlisted:
        parts.append(f"{unlisted:,} ended in poorer minima that are not listed")
    if not (poorer or unlisted) and fit.converged:
        parts.append("no other curve was found" if fit.twins else "no other minimum was found")
    if unconverged:
        parts.append(f"{unconverged:,} did not converge")
    return [f"{opening}: {'; '.join(parts)}."]


def twin_lines(fit: Fit) -> list[str]:
    lines = []
    for twin in fit.twins[:MOST_TWINS]:
        changed = {
            name: value
            for name, value in twin.items()
            if not np.allclose(value, fit.params[name], SAME_WHEN_PRINTED, 0)
        }
        shown = (
            f"{name} = {np.array2string(np.asarray(value), formatter={'all': '{:.6g}'.format})}"
            for name, value in changed.items()
        )
        lines.append(f"A twin gives the same curve, with {listed(shown)}.")
    more = f"There are {len(fit.twins)} twins in all. " if len(fit.twins) > MOST_TWINS else ""
    return lines and [*lines, f"{more}To get a twin instead, choose it with bounds or init."]


def _parameters(fit: Fit) -> list[tuple[str, ...]]:
    layout, shown = internals(fit).estimate.metadata.parameters, list[int]()
    for name in layout.names:
        places = layout.indices[name]
        long = layout.total > TABLE_ROWS and len(places) > 2 * ARRAY_ENDS + 1
        shown += [*places[:ARRAY_ENDS], *places[-ARRAY_ENDS:]] if long else places
    if len(shown) > 2 * TABLE_ROWS:
        shown = shown[: TABLE_ROWS - ARRAY_ENDS] + shown[-ARRAY_ENDS:]
    asked = [(question, limits[0]) for question, limits in internals(fit).estimate.asked if not question.name][-1:]
    titles = (f"{100 * question.level:g}% {question.kind} interval" for question, _ in asked)
    rows = [("parameter", "value", "± std. error", f"to {MOST_DIGITS} digits", *titles)]
    last, errors = -1, internals(fit).estimate.errors[0]
    for position in np.flatnonzero(np.isin(layout.order, shown)).tolist():
        if position > last + 1:
            rows.append((f"… {position - last - 1:,} more", *[""] * (len(rows[0]) - 1)))
        place, last = layout.order[position], position
        intervals = (_between(limits[0, place], limits[1, place], errors[place]) for _, limits in asked)
        rows.append((*_parameter(fit, place, float(errors[place])), *intervals))
    return rows


def derived(estimate: Estimate, subject: ModelAndData) -> Iterator[tuple[str, np.ndarray, float | None]]:
    """Each number's label and (curves, the fields of a `Quantity`), and its level if it was asked for."""
    for number, found in enumerate(peaks(estimate, subject).values(), 1):
        yield from ((f"{name}{number}", found[..., at], None) for at, name in enumerate(("height", "fwhm")))
    for (_, name, level), found in estimate.asked:
        for index in np.ndindex(found.shape[2:]) if name else ():
            yield name + (str(list(index)) if index else ""), found[:, :, *index], level


def _measured(value: float, error: float) -> tuple[str, str]:
    rounded, spread = with_error(float(value), float(error))
    return rounded, f"± {spread}"


def _between(low: float, high: float, error: float) -> str:
    """To the place of the error's second digit, or finer if an end would read as zero."""
    if low == high:
        return ""
    ends = (with_error(float(end), float(min(error, high - low, abs(end) or error)))[0] for end in (low, high))
    return " to ".join(ends)


def _peaks(fit: Fit) -> list[tuple[str, ...]]:
    found = peaks(internals(fit).estimate, internals(fit).model_and_data).items()
    rows = ((label, *(" ".join(_measured(*each[:2])) for each in both[0].T)) for label, both in found)
    return [("peak", "height", "FWHM"), *rows]


def _derived(fit: Fit) -> list[tuple[str, ...]]:
    rows = [
        (label, *_measured(value, error), f"{100 * level:g}%", _between(low, high, error))
        for label, ((value, error, low, high),), level in derived(
            internals(fit).estimate, internals(fit).model_and_data
        )
        if level
    ]
    return [("derived", "value", "± std. error", "level", "interval"), *rows[: 2 * TABLE_ROWS]]


def _parameter(fit: Fit, place: int, error: float) -> tuple[str, str, str, str]:
    parameters, value = internals(fit).estimate.metadata.parameters, float(internals(fit).estimate.values[0, place])
    label = parameters.labels[place]
    tie = dict(parameters.ties).get(label.partition("[")[0])
    if place >= parameters.size and tie is None:
        return label, full(value), "(fixed)", full(value)
    return label if tie is None else f"{label} = {tie}", *_measured(value, error), full(value)


def _quality(fit: Fit) -> str:
    # Two digits of what is left unexplained, so that 0.99999 does not read as 1.
    decimals = min(max(4, 1 - math.floor(math.log10(1 - fit.r2))), 12) if 0 < fit.r2 < 1 else 4
    figures = {"n": f"{fit.n:,}", "R²": f"{fit.r2:.{decimals}g}", "RMSE": f"{fit.rmse:.4g}"}
    weighting = internals(fit).estimate.metadata.weighting
    if internals(fit).estimate.metadata.likelihood.is_quadratic:
        figures[_SUMS[weighting]] = f"{fit.rss:.7g}"
    if weighting == "sigma":
        figures["reduced χ²"] = f"{fit.reduced_chi2:.4g}"
    figures |= {"AIC": f"{fit.aic:.6g}", "BIC": f"{fit.bic:.6g}"}
    return "   ".join(f"{name} = {figure.replace('nan', 'undefined')}" for name, figure in figures.items())


def _correlations(fit: Fit) -> list[str]:
    matrix, parameters = fit.correlation, internals(fit).estimate.metadata.parameters
    labels, free = [parameters.labels[place] for place in parameters.order], parameters.order < parameters.size
    strength = np.triu(np.abs(np.nan_to_num(matrix)) * np.outer(free, free), 1)
    strong = np.argwhere(strength >= STRONG)
    strong = strong[np.argsort(-strength[tuple(strong.T)], kind="stable")]
    pairs = [f"{labels[one]} with {labels[other]} {matrix[one, other]:+.4f}" for one, other in strong[:MOST_PAIRS]]
    rest = [f"{len(strong) - MOST_PAIRS:,} more"] if len(strong) > MOST_PAIRS else []
    return [f"Strong correlations: {listed(pairs + rest)}."] if pairs else []


def _loss(fit: Fit) -> list[str]:
    lines = {
        "sigma": ["Rows are weighted by sigma, which is taken as absolute."],
        "weights": ["Rows are weighted by the given relative weights."],
    }.get(internals(fit).estimate.metadata.weighting, [])
    outliers = [] if fit.discounted is None else fit.discounted.tolist()
    return [*lines, *internals(fit).estimate.metadata.likelihood.describe(fit.rss, fit.dof, fit.loss_scale, outliers)]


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
