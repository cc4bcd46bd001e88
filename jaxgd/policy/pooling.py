"""The rows of several curves as one curve.

Where curves share all their parameters, that is the joint fit itself. Where they share only some, it gives a start,
which helps if no curve by itself determines the shared ones.
"""

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.policy.tolerances import MOST_POOLED_CORRELATED_ROWS
from jaxgd.problem import Problem
from jaxgd.solve.joint import JointProblem


def pooled(joint: JointProblem, order: np.ndarray) -> Problem | None:
    """Return a problem of one curve with all the rows that are present.

    The curves follow each other as their entries in `order` rise. It is None if the model mixes rows or runs on the
    host, if y was flattened, or if a covariance matrix of all the rows would be too large.
    """
    first = joint.first
    if not first.model.row_wise or first.flattened:
        return None
    if first.data.correlated:
        return _pooled_with_covariance(joint, order)
    parts = []
    keys = []
    for problem, numbers in joint.parts():
        curves, rows = np.nonzero(~np.isnan(problem.data.y))
        parts.append(_at(problem.data, curves, rows))
        keys.append(order[numbers][curves])
    rows = np.argsort(np.concatenate(keys), kind="stable")
    return first.on(_end_to_end(parts).map(lambda array: array[None, rows]))


def _pooled_with_covariance(joint: JointProblem, order: np.ndarray) -> Problem | None:
    from scipy.linalg import block_diag

    if sum(problem.data.y.size for problem in joint.problems) > MOST_POOLED_CORRELATED_ROWS:
        return None
    curves = [problem.data.rows(curve) for problem in joint.problems for curve in range(problem.curve_count)]
    curves = [curves[index] for index in np.argsort(order)]
    rows = _end_to_end([curve._replace(weight=None) for curve in curves])
    return joint.first.on(rows._replace(weight=block_diag(*(curve.weight for curve in curves))).stacked())


def _at(data: Data, curves: np.ndarray, rows: np.ndarray) -> Data:
    return data.map(lambda array: array[curves % len(array), rows])  # an array of one curve serves them all


def _end_to_end(parts: list[Data]) -> Data:
    return Data(
        columns=tuple(map(np.concatenate, zip(*(part.columns for part in parts), strict=True))),
        y=np.concatenate([part.y for part in parts]),
        weight=None if parts[0].weight is None else np.concatenate([part.weight for part in parts]),
        sigma_x=tuple(map(np.concatenate, zip(*(part.sigma_x for part in parts), strict=True))),
    )
