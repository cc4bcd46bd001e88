"""Why a descent diverged."""

import numpy as np

from jaxgd.core.status import Status
from jaxgd.errors import listed
from jaxgd.inference.verdict import Doubt, Verdict
from jaxgd.solve.dataset import Dataset
from jaxgd.solve.descent import stage
from jaxgd.solve.problem import Plan


def diverged(data: Dataset, plan: Plan, start: np.ndarray, steps: int) -> Verdict:
    """The verdict on a descent from `start` whose MSE grew without limit, or was never finite."""
    size = len(start)
    cause = _cause(data, plan, start, steps)
    return Verdict(Status.DIVERGED, [Doubt("diverged", cause)], np.zeros((0, size)), np.ones(size, bool))


def impossible_rows(data: Dataset) -> np.ndarray:
    """The rows at which a part of the model that has no parameter is not finite, as log(x) is at zero."""
    with np.errstate(all="ignore"):
        features = data.problem.model.graph.features(data.rows.stacked().columns).values()
    broken = [~np.isfinite(values[0]) for values in features if not np.isnan(values).all()]  # all NaN means unknown
    return np.flatnonzero(np.any([np.zeros(len(data.rows.y), bool), *broken], axis=0))


def _cause(data: Dataset, plan: Plan, start: np.ndarray, steps: int) -> str:
    labels = data.problem.model.parameters.labels
    first = stage(data, start, 0, exact=True)
    if first.status == Status.DIVERGED:
        values = listed(f"{label} = {value:.4g}" for label, value in zip(labels, start, strict=False))
        return (
            f"Diverged at the start: the model or its derivative is not finite at {values}. Look for a division by "
            "zero, an overflow, or a logarithm or root of a negative number, and give init values that avoid it."
        )
    opening = f"Diverged at step {steps + 1:,}:"
    if plan.rates is None:
        return f"{opening} the optimizer's steps are too large. Lower its learning rate, or leave it out."

    # Plain descent is stable below 2 over the MSE's largest curvature, which is 2·JᵀJ/n.
    one_rate = bool(np.all(plan.rates == plan.rates[0]))
    _, strengths, directions = np.linalg.svd(first.root * np.sqrt(plan.rates))
    with np.errstate(all="ignore"):
        share, ratio = 1 / strengths[0] ** 2, (strengths[0] / strengths[-1]) ** 2
    steepest = labels[int(np.argmax(np.abs(directions[0])))]
    rates = f"learning rate {plan.rates[0]:g} is" if one_rate else "the learning rates are"
    way_out = "Leave out the learning rate to have the steps scaled for you."
    if share >= 1:
        return f"{opening} {rates} too large for a steeper region that the descent ran into. {way_out}"
    limit = f"{share * plan.rates[0]:.3g}" if one_rate else f"{share:.3g} times these rates"
    where = "This problem is" if data.problem.model.is_linear else "At the start, this problem is"
    why = f", because its curvature is {ratio:.1e} times steeper along {steepest} than the flattest way"
    return (
        f"{opening} {rates} too large. {where} stable only below {limit}{why if 100 < ratio < 1e30 else ''}. {way_out}"
    )
