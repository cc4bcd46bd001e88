"""A constant column that has taken the place of a parameter.

A name in a formula is a column if the table has one of that name. A table may happen to have a column "c" that is 3 in
every row, and ``a*x + c`` is then fitted with c held at 3. The user may have meant that, as with a dose, so only a fit
can tell: the name is freed as a parameter, and there is a warning if χ² then falls far more than chance allows.

`find_captures` measures, by running descents. `capture_warning` only words what was measured.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import Part
from jaxgd.messages import Message
from jaxgd.model.formula import Binding, coefficient, names_in
from jaxgd.model.model import formula_model, tied
from jaxgd.pipeline.tolerances import CAPTURE_TRIAL_CURVES, CAPTURED_CHI2
from jaxgd.problem import Problem
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import take_steps
from jaxgd.solve.solution import Solution
from jaxgd.solve.tolerances import LEAST_GAIN, REFIT_STEPS


class Capture(NamedTuple):
    """A name that was read from a constant column, and fits clearly better as a parameter."""

    name: str  # in the formula
    column: str  # in the table
    value: float  # in every row of that column
    fitted_value: float  # as a parameter, for the first curve


def with_capture_warnings(binding: Binding, estimate: Estimate, part: Part) -> Estimate:
    """Return the `estimate` with a warning for each captured parameter. The curves of one `part` stand for all."""
    warnings = [capture_warning(capture) for capture in find_captures(binding, estimate, part)]
    if not warnings:
        return estimate
    return estimate.changed(metadata=estimate.metadata._replace(warnings=(*estimate.metadata.warnings, *warnings)))


def capture_warning(capture: Capture) -> Message:
    """Return the warning for one captured parameter."""
    return Message(
        '"{name}" is taken from the column "{column}", which is {value:g} in every row, but the fit is clearly better '
        "with {name} = {fitted_value:.4g}. If it is meant as a parameter, name {name} in {option.init}.",
        code="captured_parameter",
        **capture._asdict(),
    )


def find_captures(binding: Binding, estimate: Estimate, part: Part) -> Iterator[Capture]:
    """Yield each constant input with which the first few curves of `part` fit clearly better when it is freed."""
    problem = part.problem
    suspects = [] if part.extreme else _constant_inputs(binding, problem)
    if not suspects:
        return
    tried = np.flatnonzero(np.isfinite(estimate.mse[part.curve_indices]))[:CAPTURE_TRIAL_CURVES]
    if not len(tried):
        return

    fitted = estimate[part.curve_indices[tried]]
    for index in suspects:
        value = float(problem.data.columns[index].flat[0])
        starts = np.column_stack([fitted.values[:, : problem.model.size], np.full(len(tried), value)])
        lanes = Lanes(
            starts, max_steps=REFIT_STEPS, tolerance=LEAST_GAIN, scale=np.nan_to_num(fitted.loss_scale, nan=1)
        )
        freed = take_steps(_with_input_freed(binding, problem, index, tried), lanes, np.arange(len(tried)))
        if _is_clearly_better(problem, fitted, freed):
            name = binding.inputs[index]
            yield Capture(name=name, column=binding.columns[name], value=value, fitted_value=float(freed.params[0, -1]))


def _constant_inputs(binding: Binding, problem: Problem) -> list[int]:
    """Return the indices of the inputs that have one value in every row, and that the user may not have meant.

    A name in backticks is a column on purpose, and so is every name in a linear formula in the style of R.
    """
    named_columns = enumerate(zip(binding.inputs, problem.data.columns, strict=True))
    constant = [
        index for index, (name, column) in named_columns if name not in binding.formula.quoted and not np.ptp(column)
    ]
    return [] if constant and coefficient("intercept") in names_in(binding.body) else constant


def _with_input_freed(binding: Binding, problem: Problem, index: int, curves: np.ndarray) -> Problem:
    """Return the problem on these `curves`, with the input at `index` as its last free parameter, unbounded."""

    def without_input(entries: tuple) -> tuple:
        return entries[:index] + entries[index + 1 :]

    parameters = problem.model.parameters
    names = (*binding.parameters, binding.inputs[index])
    rebound = dataclasses.replace(binding, inputs=without_input(binding.inputs), parameters=names)
    model = formula_model(rebound, parameters.fixed)
    data = problem.data.curves(curves)
    return problem.on(
        data._replace(columns=without_input(data.columns), sigma_x=without_input(data.sigma_x)),
        model=tied(model, parameters.ties) if parameters.ties else model,
        low=np.append(problem.low, -np.inf),
        high=np.append(problem.high, np.inf),
    )


def _is_clearly_better(problem: Problem, fitted: Estimate, freed: Solution) -> bool:
    """Return whether one more parameter in each curve lowers their χ² by far more than chance would.

    A variance that is estimated from few degrees of freedom may be too small by chance. The threshold then rises,
    roughly as a quantile of the F distribution does.
    """
    freed_dof = np.sum(fitted.dof - 1)
    variance = problem.noise_variance((freed.dispersion + freed.rounding) @ fitted.n, max(freed_dof, 1))
    fall_in_chi2 = np.sum((fitted.mse - freed.mse) * fitted.n) / variance
    if not fall_in_chi2 > CAPTURED_CHI2 * len(fitted):
        return False
    if problem.absolute:
        return True
    return bool(freed_dof > 0 and fall_in_chi2 > CAPTURED_CHI2 * (1 + CAPTURED_CHI2 / freed_dof))
