"""From the end of a descent to the record of a fit, and from a record to predictions."""

import math
from functools import partial
from typing import Any

import numpy as np

from jaxgd.backend import devices
from jaxgd.core.status import Status
from jaxgd.inference.record import Description, Record, Search
from jaxgd.model.model import Model
from jaxgd.solve import programs
from jaxgd.solve.dataset import Dataset, standard_length
from jaxgd.solve.problem import Plan, Problem
from jaxgd.solve.single import Outcome

# Rows predicted in one call, so that an interval never holds a whole Jacobian.
ROWS_PER_CALL = 2**14


def record_of(description: Description, data: Dataset, plan: Plan, outcome: Outcome, kept: np.ndarray | None) -> Record:
    """`kept` gives each row's place in the data as the user gave it, if any were dropped."""
    problem, weight, end, verdict = data.problem, data.rows.weight, outcome.end, outcome.verdict
    if data.rows.columns[0].ndim > 1:
        description = description._replace(width=data.rows.columns[0].shape[1:])
    rows, size = int(end.count), problem.model.size
    dof, undetermined = rows - (len(verdict.whitener) or size), verdict.undetermined
    variance = 1.0 if problem.absolute else end.scatter * rows / dof if dof > 0 else math.inf
    if not variance < math.inf:
        variance, undetermined = math.inf, np.ones(size, bool)
    return Record(
        description=description,
        layout=problem.model.parameters,
        values=np.concatenate((end.params, problem.fixed)) if len(problem.fixed) else end.params,
        gradient=end.gradient,
        factor=verdict.whitener * math.sqrt(variance / rows) if variance < math.inf else np.zeros((0, size)),
        undetermined=undetermined,
        n=rows,
        dof=dof,
        mse=end.mse,
        raw_rss=end.raw_rss,
        tss=end.tss,
        variance=variance,
        typical_weight=1.0 if weight is None or not len(weight) else float(np.mean(weight**-2.0) ** -0.5),
        weighting="sigma" if problem.absolute else "none" if weight is None else "weights",
        loss=problem.loss,
        loss_scale=problem.loss_scale,
        steps=int(end.steps),
        status=verdict.status,
        rule="optimizer" if plan.optimizer else "Levenberg-Marquardt" if plan.rates is None else "learning rate",
        device=data.place.name,
        search=outcome.search,
        doubts=[doubt.text for doubt in verdict.doubts],
        others=[(np.concatenate((v.params, problem.fixed)), v.mse, v.count) for v in outcome.others],
        path=end.path,
        discounted=outcome.discounted if kept is None or outcome.discounted is None else kept[outcome.discounted],
    )


def unusable_record(description: Description, problem: Problem, rows: int, cause: str) -> Record:
    """For a curve of `fit_many` that has too few points, or an infinity."""
    size, nan = problem.model.size, math.nan
    return Record(
        *(
            description,
            problem.model.parameters,
            np.concatenate((np.full(size, nan), problem.fixed)),
            np.full(size, nan),
        ),
        *(np.zeros((0, size)), np.ones(size, bool), rows, 0),
        **dict.fromkeys(["mse", "raw_rss", "tss", "variance"], nan),  # type: ignore[arg-type]
        typical_weight=1.0,
        weighting="none",
        loss=problem.loss,
        loss_scale=problem.loss_scale,
        steps=0,
        status=Status.UNUSABLE,
        rule="Levenberg-Marquardt",
        device="",
        search=Search("local", 0),
        doubts=[cause],
        others=[],
    )


def predictions(
    model: Model, values: np.ndarray, columns: tuple[np.ndarray, ...], factor: np.ndarray | None = None
) -> np.ndarray:
    """The model at each row or, given the record's `factor`, the standard error of that."""
    if "curve" not in model.derived:
        model.derived["curve"] = devices.compile_for(devices.choose(None).first, partial(programs.curve, model))
    count = len(columns[0])
    length = min(standard_length(count, 64, 16), ROWS_PER_CALL) if model.row_wise else max(count, 1)
    found = np.empty(count)
    for start in range(0, count, length):
        part = tuple(column.take(np.arange(start, start + length), axis=0, mode="clip") for column in columns)
        found[start : start + length] = np.asarray(devices.call(model.derived["curve"], values, part, factor))[
            : count - start
        ]
    return found


def half_widths(record: Record, model: Model, columns: tuple[np.ndarray, ...], level: float, noise: Any) -> np.ndarray:
    """Of intervals for the curve, widened by the variance `noise` of a new observation."""
    from scipy.special import ndtri, stdtrit

    if not len(record.factor):
        return np.full(len(columns[0]), np.inf)
    quantile = ndtri((1 + level) / 2) if record.weighting == "sigma" else stdtrit(record.dof, (1 + level) / 2)
    return quantile * np.sqrt(predictions(model, record.values, columns, record.factor) ** 2 + noise)
