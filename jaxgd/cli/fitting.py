"""The steps of ``jaxgd fit``: check the outputs, read the file, fit each formula, and write the best result.

Whatever can be checked is checked before the fit, which may take long. Once there is a fit, a later failure does not
lose it: it is still printed and saved.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import jaxgd
from jaxgd.cli.caught import caught_warnings
from jaxgd.cli.fit_output import Comparison, Outputs, formula_of, print_result, save_plot, save_result
from jaxgd.cli.formulas import FitOptions, column_hints, options_for_each, require_derivable
from jaxgd.cli.process import ExitStatus, tell
from jaxgd.data.inputs import column_named
from jaxgd.data.tables import Table, open_table
from jaxgd.errors import InputError
from jaxgd.inference.compare import comparison as compare_fits
from jaxgd.messages import Message
from jaxgd.results.fit import Fit, internals
from jaxgd.results.fits import Fits


class Inference(NamedTuple):
    """What to compute from the best fit.

    Attributes:
        confint_method: the method for the parameters' confidence intervals, or None for no intervals.
        derived: the expression of each derived value, by its name.
        level: the level of the intervals of both.
    """

    confint_method: str | None
    derived: dict[str, str]
    level: float


def fit_file(
    path: str,
    formulas: Sequence[str],
    *,
    options: FitOptions,
    reading: dict[str, Any],
    inference: Inference,
    outputs: Outputs,
) -> ExitStatus:
    """Fit each formula to the file, write the result with the largest Akaike weight, and return the exit status.

    `options` are keyword arguments of `jaxgd.fit`, or of `jaxgd.fit_many` if they include `by`. `reading` holds those
    of `jaxgd.read_table`.
    """
    outputs.check(path)
    table = open_table(path, column_hints(formulas, options), **reading)
    by = options.get("by")
    if by is not None and outputs.plot_path:
        _require_few_groups(table, by)
    if inference.derived:
        require_derivable(inference.derived.values(), formulas, options, table)

    fit: Callable[..., Any] = jaxgd.fit if by is None else jaxgd.fit_many
    with caught_warnings() as warnings:
        results = [
            fit(formula, table, **formula_options)
            for formula, formula_options in zip(formulas, options_for_each(formulas, options, table), strict=True)
        ]
        best, comparison = _choose_best(results)
        inference_errors = _add_inference(best, inference, options["seed"])

    try:
        _tell_warnings(warnings, results, best, outputs)
        print_result(best, comparison, outputs.as_json)
    finally:  # write the files even if standard output is a closed pipe
        if outputs.save_path:
            save_result(best, comparison, outputs.save_path)
        if outputs.plot_path:
            save_plot(results if by is None else [best], outputs.plot_path)
    if inference_errors:
        raise inference_errors[0]
    all_converged = all(np.all(result.converged) for result in results)
    return ExitStatus.SUCCESS if all_converged else ExitStatus.NOT_CONVERGED


def _require_few_groups(table: Table, by: str) -> None:
    """Raise `InputError` if the column `by` has more groups than a plot has panels."""
    from jaxgd.plot.tolerances import MOST_PANELS

    labels = table.labels(column_named(table, by))
    group_count = len(set(labels.tolist()) - {None})
    if group_count > MOST_PANELS:
        raise InputError(
            '--plot draws up to {limit} groups, and "{by}" has {count:,}. Leave out --plot.',
            code="too_many_groups_to_plot",
            limit=MOST_PANELS,
            by=by,
            count=group_count,
        )


def _choose_best(results: Sequence[Fit | Fits]) -> tuple[Fit | Fits, Comparison]:
    """Return the result with the largest Akaike weight, and the comparison of all of them."""
    if len(results) == 1:
        return results[0], {}
    comparison = compare_fits([internals(result) for result in results])
    return results[int(np.argmax(np.nan_to_num(comparison["weight"])))], comparison


def _add_inference(result: Any, inference: Inference, seed: int) -> list[InputError]:
    """Compute the intervals and the derived values, which `result` keeps for its report and its saved form.

    Return the errors of those that fail, so that the caller can write the fit before it raises one.
    """
    requests: list[Callable[[], object]] = []
    if inference.confint_method:
        requests.append(functools.partial(result.confint, inference.level, inference.confint_method, seed=seed))
    for name, expression in inference.derived.items():
        requests.append(functools.partial(result.derive, expression, inference.level, name=name))
    errors = []
    for request in requests:
        try:
            request()
        except InputError as error:
            errors.append(error)
    return errors


def _tell_warnings(warnings: list[Message], results: Sequence[Fit | Fits], best: Fit | Fits, outputs: Outputs) -> None:
    """Write the warnings to standard error. Among several formulas, each is preceded by the one that it concerns."""
    report_is_on_screen = isinstance(best, Fit) and not outputs.as_json and sys.stdout.isatty()
    already_shown = best.warnings if report_is_on_screen else ()
    formula_by_warning: dict[str, str] = {}
    if len(results) > 1:
        formula_by_warning = {warning: formula_of(result) for result in results for warning in result.warnings}
    for warning in warnings:
        if warning in already_shown:
            continue
        if formula := formula_by_warning.get(warning):
            warning = Message("{formula}: {warning}", formula=formula, warning=warning)
        tell("Warning", warning)
