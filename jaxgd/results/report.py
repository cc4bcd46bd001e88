"""The report of a fit: one screen of text, or HTML for a notebook.

`_compose` gathers the parts from the fit's fields, and `text` and `html` lay them out. A line that mentions an option
stays a `Message` until it is printed, so that the command can show its own flags.
"""

import math
from collections.abc import Callable
from html import escape
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics.tolerances import SAME_WHEN_PRINTED
from jaxgd.errors import visible
from jaxgd.inference.estimate import Estimate, Metadata
from jaxgd.likelihood.normal import NORMAL
from jaxgd.messages import Message, counted, listed, sentences
from jaxgd.results.fit import Fit, internals
from jaxgd.results.report_tables import TextRow, TextTable, derived_table, parameter_table, peak_table
from jaxgd.results.terminal import aligned, printable
from jaxgd.solve.solution import How

# From this correlation on, a change in one parameter is mostly made up by the other, which the user should know.
STRONG_CORRELATION = 0.9

# These limits keep the report on one screen.
MOST_CORRELATIONS = 3
MOST_TWINS = 3
MOST_NAMES = 8
MOST_TITLE_CHARACTERS = 300

# R² has this many digits, or more if it is so near 1 that they would hide what is left unexplained.
USUAL_R2_DIGITS = 4
# Further digits of R² would be rounding error.
MOST_R2_DIGITS = 12

_ENDINGS = {
    Status.CONVERGED: "Converged",
    Status.OUT_OF_STEPS: "Not converged: out of steps",
    Status.DIVERGED: "Not converged: diverged",
    Status.STUCK: "Not converged: stopped",
}
# The step rules whose names in `Metadata.rule` do not read well in a sentence.
_RULE_NAMES = {"learning rate": "plain gradient descent", "optimizer": "the given optimizer"}
# These two go by `Metadata.weighting`.
_RSS_NAMES = {"none": "RSS", "weights": "weighted RSS", "sigma": "χ²"}
_WEIGHTING_LINES = {
    "none": [],
    "sigma": ["Rows are weighted by sigma, which is taken as absolute."],
    "weights": ["Rows are weighted by the given relative weights."],
}


class _Report(NamedTuple):
    title: str
    above: list[str]  # the lines above the tables: what was fitted, and how
    tables: list[TextTable]
    below: list[str]  # the quality of the fit, and remarks
    warnings: list[Message]


def text(fit: Fit, spell: Callable[[str], str] = str) -> str:
    """Return the report as plain text. `spell` gives the printed form of each line, which may be a `Message`."""
    report = _compose(fit)
    blocks = [
        [printable(spell(line)) for line in (report.title, *report.above)],
        *([f"  {line}" for line in aligned([table.header, *table.rows], table.sides)] for table in report.tables),
        [printable(spell(line)) for line in report.below],
        [printable(spell(line)) for line in report.warnings],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def html(fit: Fit) -> str:
    """Return the report as one HTML element, with all its text escaped."""
    report = _compose(fit)
    parts = [
        _element("p", report.title, "font-family:monospace;font-weight:bold;white-space:pre-wrap"),
        *(_element("p", line, "margin:0.2em 0") for line in report.above),
        *map(_html_table, report.tables),
        *(_element("p", line, "margin:0.2em 0;white-space:pre-wrap") for line in report.below),
        *(_element("p", line, "border-left:3px solid #d9822b;padding-left:0.5em") for line in report.warnings),
    ]
    # The classes keep a notebook from typesetting what stands between two dollar signs.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


def _element(tag: str, content: str, style: str) -> str:
    return f'<{tag} style="{style}">{escape(visible(content))}</{tag}>'


def _html_table(table: TextTable) -> str:
    styles = ["text-align:left" if side == "<" else "text-align:right" for side in table.sides]

    def html_row(cells: TextRow, tag: str) -> str:
        return "<tr>" + "".join(_element(tag, cell, style) for cell, style in zip(cells, styles, strict=True)) + "</tr>"

    opening = f"<table><thead>{html_row(table.header, 'th')}</thead><tbody>"
    return "\n".join([opening, *(html_row(row, "td") for row in table.rows), "</tbody></table>"])


def _compose(fit: Fit) -> _Report:
    estimate = internals(fit).estimate
    metadata = estimate.metadata
    tables = [parameter_table(estimate), peak_table(fit.peaks), derived_table(estimate)]
    return _Report(
        title=_title(metadata.description.text),
        above=[_names_line(metadata), *metadata.description.notes, *_descent_lines(fit, estimate)],
        tables=[table for table in tables if table.rows],
        below=[
            _quality_line(fit, metadata),
            *_correlation_lines(fit, metadata),
            *_loss_lines(fit, metadata),
            *twin_lines(fit),
        ],
        warnings=[Message("Warning: {warning}", code="report_warning", warning=warning) for warning in fit.warnings],
    )


def _title(model_text: str) -> str:
    title = " ".join(model_text.split())
    return title if len(title) <= MOST_TITLE_CHARACTERS else f"{title[:MOST_TITLE_CHARACTERS]}…"


def _names_line(metadata: Metadata) -> str:
    """Return the line that says which names were taken as columns, and which as parameters."""
    description = metadata.description
    inputs = [column if name == column else f"{column} (as {name})" for name, column in description.inputs.items()]
    parameters = [
        f"{name} ({'×'.join(map(str, shape))} entries)" if shape else name
        for name, shape in metadata.parameters.shape_of.items()
    ]
    columns = f"{description.target} against {listed(inputs, MOST_NAMES)}"
    return f"Columns: {columns}. Parameters: {listed(parameters, MOST_NAMES)}."


def _descent_lines(fit: Fit, estimate: Estimate) -> list[str]:
    """Return how the descent ended, and how its minimum was found."""
    if fit.status == Status.UNUSABLE:
        return ["Not fitted."]
    rule = _RULE_NAMES.get(estimate.metadata.rule, estimate.metadata.rule)
    if estimate.metadata.has_numerical_derivatives:
        rule += " with numerical derivatives"
    ending = f"{_ENDINGS[fit.status]} after {counted(fit.steps, 'step')} of {rule}, on {fit.device}."
    origin = _origin_line(fit, estimate)
    return [ending] if origin is None else [ending, origin]


def _origin_line(fit: Fit, estimate: Estimate) -> str | None:
    """Return how the minimum was found, which tells how far to trust that it is the best."""
    if joint := estimate.metadata.joint:
        return (
            f"One curve of several that share {listed(joint.shared)}. "
            f"The errors, AIC and BIC are those of the joint fit, of {counted(joint.n, 'row')}."
        )
    how = How(estimate.search.how.item())
    if how == How.LINEAR:
        is_unique = fit.converged and estimate.metadata.likelihood.is_convex and not estimate.undetermined.any()
        return "The model is linear in its parameters, so there is no other minimum." if is_unique else None
    if how == How.LOCAL and fit.converged:
        return Message(
            "This is a local minimum, the one nearest {option.init}. A search from many starts may find a better one.",
            code="local_minimum",
        )
    if how == How.LOCAL:
        return Message("This was one local descent from {option.init}.", code="local_descent")
    if how == How.RESCUE:
        return Message(
            "The descent from {option.init} failed, so the search took over: {outcomes}.",
            code="search_took_over",
            outcomes=_search_outcomes(fit, estimate),
        )
    if estimate.search.starts.item() == 1:
        return "This was one descent, from a start that was estimated from the data."
    return f"Search: {_search_outcomes(fit, estimate)}."


def _search_outcomes(fit: Fit, estimate: Estimate) -> str:
    """Return what became of all the starts of a search, as clauses between semicolons."""
    starts = counted(estimate.search.starts.item(), "start")
    unlisted = estimate.search.unlisted.item()
    unconverged = estimate.search.unconverged.item()
    if fit.converged:
        best, *poorer = fit.minima
        clauses = [f"{best.count:,} of {starts} reached the best minimum"]
    else:
        poorer = fit.minima
        clauses = [f"{starts} tried"]
    if poorer:
        descents = sum(minimum.count for minimum in poorer)
        others = "1 other minimum" if len(poorer) == 1 else f"{len(poorer):,} other minima"
        clauses.append(f"{descents:,} ended in {others} (next best MSE {poorer[0].mse:.4g})")
    if unlisted:
        clauses.append(f"{unlisted:,} ended in poorer minima that are not listed")
    if fit.converged and not (poorer or unlisted):
        clauses.append("no other curve was found" if fit.twins else "no other minimum was found")
    if unconverged:
        clauses.append(f"{unconverged:,} did not converge")
    return "; ".join(clauses)


def _quality_line(fit: Fit, metadata: Metadata) -> str:
    figures = {"n": f"{fit.n:,}", "R²": f"{fit.r2:.{_r2_digits(fit.r2)}g}", "RMSE": f"{fit.rmse:.4g}"}
    if metadata.loss == NORMAL.name:  # under any other loss, `rss` is not a sum of squared residuals
        figures[_RSS_NAMES[metadata.weighting]] = f"{fit.rss:.7g}"
    if metadata.weighting == "sigma":
        figures["reduced χ²"] = f"{fit.reduced_chi2:.4g}"
    figures["AIC"] = f"{fit.aic:.6g}"
    figures["BIC"] = f"{fit.bic:.6g}"
    return "   ".join(f"{name} = {figure.replace('nan', 'undefined')}" for name, figure in figures.items())


def _r2_digits(r2: float) -> int:
    """Return enough digits to show two of 1 − R², so that 0.99999 does not read as 1."""
    if not 0 < r2 < 1:
        return USUAL_R2_DIGITS
    needed = 1 - math.floor(math.log10(1 - r2))
    return min(max(USUAL_R2_DIGITS, needed), MOST_R2_DIGITS)


def _correlation_lines(fit: Fit, metadata: Metadata) -> list[str]:
    """Return a line with the strongest correlations between free parameters, or no line if none is strong."""
    parameters = metadata.parameters
    correlation = fit.correlation
    labels = [parameters.labels[index] for index in parameters.order]
    is_free = parameters.order < parameters.size
    strength = np.triu(np.abs(np.nan_to_num(correlation)) * np.outer(is_free, is_free), 1)
    is_strong = strength >= STRONG_CORRELATION
    pairs = np.argwhere(is_strong)[np.argsort(-strength[is_strong], kind="stable")]
    entries = [
        f"{labels[row]} with {labels[column]} {correlation[row, column]:+.4f}"
        for row, column in pairs[:MOST_CORRELATIONS]
    ]
    if len(pairs) > MOST_CORRELATIONS:
        entries.append(f"{len(pairs) - MOST_CORRELATIONS:,} more")
    return [f"Strong correlations: {listed(entries)}."] if entries else []


def _loss_lines(fit: Fit, metadata: Metadata) -> list[str]:
    """Return how the rows were weighted, and what the likelihood has to add."""
    outliers = [] if fit.discounted is None else fit.discounted.tolist()
    likelihood_lines = metadata.likelihood.describe(fit.rss, fit.dof, fit.loss_scale, outliers)
    return [*_WEIGHTING_LINES[metadata.weighting], *likelihood_lines]


def twin_lines(fit: Fit) -> list[Message]:
    """Return a line for each of the first few twins and one on how to choose a twin, or no line if there is none."""
    twins = fit.twins
    if not twins:
        return []
    lines = [
        Message("A twin gives the same curve, with {changes:list}.", code="twin", changes=_changes(twin, fit.params))
        for twin in twins[:MOST_TWINS]
    ]
    advice = Message("To get a twin instead, choose it with {option.bounds} or {option.init}.", code="choose_a_twin")
    if len(twins) > MOST_TWINS:
        advice = sentences(Message("There are {count} twins in all.", code="many_twins", count=len(twins)), advice)
    return [*lines, advice]


def _changes(twin: dict[str, np.ndarray], params: dict[str, np.ndarray]) -> list[str]:
    """Return ``name = value`` for each parameter in which the `twin` differs visibly from the fit."""
    return [
        f"{name} = {np.array2string(np.asarray(value), formatter={'all': '{:.6g}'.format})}"
        for name, value in twin.items()
        if not np.allclose(value, params[name], rtol=SAME_WHEN_PRINTED, atol=0)
    ]
