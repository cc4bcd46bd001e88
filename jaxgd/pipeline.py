"""prepare → solve → diagnose → estimate, always with a curve axis. `fit` is the batch of one."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.core.status import Status
from jaxgd.data.curves import Curves, prepare_curves
from jaxgd.data.given import Given
from jaxgd.data.pieces import Piece, split_into_pieces
from jaxgd.data.reading import read_source
from jaxgd.data.series import labelled_series, overlaps
from jaxgd.data.source import Source
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate, Metadata
from jaxgd.inference.estimation import estimate_of, gathered, in_users_units, joint_estimates
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.function_checks import (
    fails_on_rows_left_out,
    gives_the_same,
    kept_for_later,
    refuse_ambiguous_init,
    refuse_ambiguous_rows,
    seeded,
)
from jaxgd.inference.model_and_data import ModelAndData, Part
from jaxgd.messages import counted, listed
from jaxgd.model.formula import Binding, coefficient, names_in
from jaxgd.model.model import formula_model, tied
from jaxgd.model.python.function import Function
from jaxgd.options import Options
from jaxgd.policy.joint import fit_jointly
from jaxgd.policy.separate import fit_separately
from jaxgd.problem import FULL_PRECISION, Problem, Progress, Settings
from jaxgd.results.terminal import ProgressBar
from jaxgd.runtime.evaluate import evaluate
from jaxgd.runtime.program import Lanes
from jaxgd.runtime.split import with_own_data
from jaxgd.search.host_trials import tried_on_host
from jaxgd.search.search import typical_values
from jaxgd.solve.descent import take_steps
from jaxgd.solve.joint import JointProblem
from jaxgd.solve.tolerances import LEAST_GAIN
from jaxgd.solve.units import rescaled

# The next step, in standard errors, at which a curve of many stops. Steps shrink fast, so under 1e-3 is left in all.
STEP_LEFT = 5e-4
# Freeing a constant column fits clearly better if it lowers χ² by this much, which chance does once in 10,000.
CLEARLY_BETTER = 15.0
# The curves on which that is tried, and the steps that it gets.
TRIED, FREED_STEPS = 8, 200
ONE_SERIES = "Rows with other labels put x out of order, so the function is given only those with the label in where."
ONLY_FITTED_ROWS = "The function fails on the rows that are left out, so it is given only those that are fitted."


class Outcome(NamedTuple):
    fitted: Fitted
    groups: np.ndarray | None


def run(model: Any, given: Given, options: Options) -> Outcome:
    with ProgressBar() as progress, np.errstate(all="ignore"):  # wild trial points are part of the work
        validate_y = options.likelihood.validate if options.likelihood.restricts_y else None
        source = read_source(model, given, options.declared, validate_y)
        curves, groups = prepare_curves(source, given)
        many = given.many or given.by is not None
        found, parts = _fit_all(source, curves, options, many, progress)
        maker = kept_for_later(source.model, parts) if isinstance(source.model, Function) else source.model
        if isinstance(maker, Function) and not gives_the_same(maker, found, parts):
            on_host = dataclasses.replace(maker, function=model, on_host=True)
            found, parts = _fit_all(source._replace(model=on_host), curves, options, many, progress)
            maker = kept_for_later(on_host, parts)
        if source.table is not None and source.binding is not None and len(source.columns) > 1:
            more = [text for part in parts[:1] for text in _captured_parameters(source.binding, found, part)]
            found = found.changed(metadata=found.metadata._replace(warnings=(*found.metadata.warnings, *more)))
    model_and_data = ModelAndData(maker, parts, source.table.path if source.table else None)
    return Outcome(Fitted(found, model_and_data), groups)


def _fit_all(
    source: Source, curves: Curves, options: Options, many: bool, progress: Progress
) -> tuple[Estimate, list[Part]]:
    count, data = len(curves.counts), curves.data
    longest = int(curves.counts.max(initial=0) if many else curves.counts[0])
    distributed = not many and devices.processes() > 1
    if not longest and not distributed:
        raise InputError(" ".join(["The data is empty: there is no row to fit.", *curves.warnings]))
    widths = tuple([column.shape[2:] for column in data.columns])
    # An init value as long as a row of x is a vector of weights on that row, even if there are as many curves.
    each = None if count == 1 or (count,) in widths else count
    shapes, length = options.shapes(source.parameters, each), int(curves.lengths.max(initial=0))
    if each and isinstance(source.model, Function):
        refuse_ambiguous_init(source.model, {**options.init[0], **options.fixed}, shapes, curves)
    model = options.model(source.model, shapes, length, widths)
    whole = options.problem(source, model, data, data.y.size, distributed)
    tolerance = min(STEP_LEFT**2 / max(longest - model.size, 1), LEAST_GAIN / 50) if many else FULL_PRECISION
    settings = options.settings(whole, tolerance, progress, each)
    settings = seeded(source.model, whole, settings) if isinstance(source.model, Function) else settings
    description = source.description._replace(width=widths[0]) if widths[0] else source.description
    method = Metadata.of(
        description, whole, settings, (*(source.binding.doubts if source.binding else ()), *curves.warnings)
    )
    shared = options.shared_names(model.parameters)
    faults = _faults(
        curves, model.size - sum(len(model.parameters.indices[name]) for name in shared), many, distributed
    )
    usable = ~np.isin(np.arange(count), list(faults)) if faults else None
    pieces = list(split_into_pieces(curves, usable, model.row_wise, many))

    def problem_of(piece: Piece) -> Problem:
        rows = piece.data.y.shape[1]
        own = model if model.row_wise or rows == length else options.model(source.model, shapes, rows, widths)
        return whole if piece.data is data else dataclasses.replace(whole, model=own, data=piece.data)

    problems = list(map(problem_of, pieces))
    function = source.model if isinstance(source.model, Function) and not model.row_wise and problems else None
    if function is not None:
        inits = [settings.init_of(piece.curve_indices) for piece in pieces]
        if fewer := _with_fewer_rows(function, source, curves, problems, inits):
            return _fit_all(*fewer, options, many, progress)
        if problems[0].model.numerical:
            problems = tried_on_host(problems, settings._replace(init=inits[0][:1]))
    if not many:
        found = _fit_piece(method, problems[0], pieces[0], settings)
        if found.doubts and found.status[0] == Status.DIVERGED:
            _refuse_impossible_rows(source, problems[0], pieces[0])
    else:
        apart = map(functools.partial(_fit_piece, method, settings=settings), problems, pieces)
        each_piece = _fit_pieces_jointly(method, pieces, problems, settings, shared) if shared and pieces else apart
        found = gathered(
            method, whole.fixed, curves.counts, faults, zip([p.curve_indices for p in pieces], each_piece, strict=True)
        )
    if function is not None and function.flattening is None:
        refuse_ambiguous_rows(function, found, overlaps(curves, source.selected, source.label_tests))
    return found, [
        Part(p.curve_indices, with_own_data(problem), p.extreme) for p, problem in zip(pieces, problems, strict=True)
    ]


def _with_fewer_rows(
    function: Function, source: Source, curves: Curves, problems: list[Problem], inits: list[np.ndarray]
) -> tuple[Source, Curves] | None:
    """`source` with a note and `curves` with fewer rows passed to a function that mixes rows, or None to pass all."""
    if curves.passed is None or function.flattening:
        return None
    if (series := labelled_series(curves, source.label_tests)) is not None:
        passed, note = curves.passed & series, ONE_SERIES
    elif any(map(functools.partial(fails_on_rows_left_out, function), problems, inits)):
        passed, note = None, ONLY_FITTED_ROWS  # None stands for the fitted rows
    else:
        return None
    description = source.description._replace(notes=(*source.description.notes, note))
    return source._replace(description=description), curves._replace(passed=passed)


def _fit_piece(method: Metadata, problem: Problem, piece: Piece, settings: Settings) -> Estimate:
    settings = settings if len(settings.init) == 1 else settings._replace(init=settings.init[piece.curve_indices])
    if not piece.extreme or settings.has_user_optimizer or problem.likelihood.fixes_noise:
        return estimate_of(method, problem, fit_separately(problem, settings), piece.source_rows)
    scaled, units = rescaled(problem, typical_values(problem, settings))
    found = fit_separately(scaled, settings._replace(init=settings.init / units.params))
    return in_users_units(estimate_of(method, scaled, found, piece.source_rows), units, problem.fixed)


def _fit_pieces_jointly(
    metadata: Metadata, pieces: list[Piece], problems: list[Problem], settings: Settings, shared: tuple[str, ...]
) -> Iterator[Estimate]:
    if any(piece.extreme for piece in pieces):
        raise InputError(
            "A joint fit needs numbers from about 1e-60 to 1e60. Change the units of the data.",
            code="joint_fit_of_extreme_numbers",
        )
    joint = JointProblem(tuple(problems), metadata.parameters.flags(shared))
    curves = np.concatenate([piece.curve_indices for piece in pieces])
    end = fit_jointly(joint, settings._replace(init=settings.init_of(curves)), curves)
    return joint_estimates(metadata, joint, end, shared, [piece.source_rows for piece in pieces])


def _faults(curves: Curves, size: int, many: bool, distributed: bool) -> dict[int, str]:
    """Why each curve that cannot be fitted cannot. For a lone curve that is an error."""
    if many:
        short = np.flatnonzero(curves.counts < size).tolist()
        causes = (
            f"it has {counted(int(curves.counts[at]), 'usable point')} for {counted(size, 'parameter')}" for at in short
        )
        return dict(zip(short, causes, strict=True)) | curves.faults
    rows = devices.from_all_processes(curves.counts).sum() if distributed else curves.counts[0]
    if rows < size:
        cause = f"There are fewer rows ({rows}) than parameters ({size}). Add data, or fix some parameters."
        raise InputError(" ".join([cause, *curves.warnings]))
    return {}


def _refuse_impossible_rows(source: Source, problem: Problem, piece: Piece) -> None:
    """Rows at which the model is not finite whatever the parameters, as log(x) and sin(b*x)/(b*x) are at zero."""
    if problem.model.numerical or problem.distributed:
        return
    random, size = np.random.default_rng(0), problem.model.size
    trials = problem.filled(
        random.choice([1, 1, -1], (64, size)) * 10 ** random.normal(0, np.linspace(0.3, 4, 64)[:, None], (64, size)),
        1.0,
    )
    broken = ~np.isnan(problem.data.y[0])
    for params in trials:
        broken &= ~np.isfinite(
            evaluate(problem.model, problem.with_fixed(params[None]), problem.data.columns, problem.devices)[0]
        )
        if not broken.any():
            return
    row, names = int(np.argmax(broken)), source.description.inputs.values()
    inputs = listed(f"{name} = {column[0, row]}" for name, column in zip(names, problem.data.columns, strict=False))
    label = source.row_label(row if piece.source_rows is None else int(piece.source_rows[0, row]))
    raise InputError(
        f"{label}: the model is not finite where "
        f"{inputs}, whatever the parameters ({counted(int(broken.sum()), 'row')} in all). Remove such rows, or if it "
        "is 0/0 there, give its limit with where(x == 0, limit, ...) or sinc."
    )


def _captured_parameters(binding: Binding, found: Estimate, part: Part) -> Iterator[str]:
    """A column that holds one value may have taken the place of a parameter of its name. Only a fit can tell."""
    problem, parameters = part.problem, found.metadata.parameters
    tried = np.flatnonzero(np.isfinite(found.mse[part.curve_indices]))[:TRIED]
    for at, (name, column) in enumerate(zip(binding.inputs, problem.data.columns, strict=True)):
        if (
            not len(tried)
            or part.extreme
            or name in binding.formula.quoted
            or np.ptp(column)
            or coefficient("intercept") in names_in(binding.body)
        ):
            continue
        inputs, value = binding.inputs[:at] + binding.inputs[at + 1 :], float(column.flat[0])
        model = formula_model(
            dataclasses.replace(binding, inputs=inputs, parameters=(*binding.parameters, name)), parameters.fixed
        )
        data = problem.data.curves(tried)
        data = data._replace(
            columns=data.columns[:at] + data.columns[at + 1 :], sigma_x=data.sigma_x[:at] + data.sigma_x[at + 1 :]
        )
        low, high = np.append(problem.low, -np.inf), np.append(problem.high, np.inf)
        freed = problem.on(data, model=tied(model, parameters.ties) if parameters.ties else model, low=low, high=high)
        own = found[part.curve_indices[tried]]
        starts = np.column_stack([own.values[:, : parameters.size], np.full(len(tried), value)])
        lanes = Lanes(starts, max_steps=FREED_STEPS, tolerance=LEAST_GAIN, scale=np.nan_to_num(own.loss_scale, nan=1))
        ends = take_steps(freed, lanes, np.arange(len(tried)))
        freedom = np.inf if problem.absolute else np.sum(own.dof - 1)
        variance = problem.noise_variance((ends.dispersion + ends.rounding) @ own.n, max(np.sum(own.dof - 1), 1))
        chi2 = np.sum((own.mse - ends.mse) * own.n) / variance
        if (
            chi2 > CLEARLY_BETTER * len(tried)
            and freedom > 0
            and chi2 > CLEARLY_BETTER * (1 + CLEARLY_BETTER / freedom)
        ):
            yield (
                f'"{name}" is taken from the column "{binding.columns[name]}", which is {value:g} in every row, '
                f"but the fit is clearly better with {name} = {ends.params[0, -1]:.4g}. "
                f"If it is meant as a parameter, name {name} in init."
            )
