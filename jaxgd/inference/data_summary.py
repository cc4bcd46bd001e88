"""What a fit must know of its data once the rows are gone.

A fit computes these things only when they are asked for: the twins, the ranges and digests of the rows, the noise
along the curve, and the directions that the data leave undetermined. Before a fit is saved or pickled they are all
computed and stored in its `Estimate`. So each function here returns what is stored if there is any, and otherwise
works from the rows.
"""

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.inference import identifiability
from jaxgd.inference.estimate import DataSummary, Estimate
from jaxgd.inference.estimation import joined_twins
from jaxgd.inference.identifiability import Degeneracy
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.inference.new_noise import NoiseLevels
from jaxgd.likelihood.weights import log_weights
from jaxgd.model.ties import completed
from jaxgd.runtime.evaluate import evaluate
from jaxgd.search.twins import twins_of

# Saved fits hold digests, so these two constants are part of the saved format.
# A hash rounds away this many bits, which leaves about ten digits: two readers of one file may differ in the last.
_IGNORED_BITS = 20
# 2⁶⁴ over the golden ratio, as in Fibonacci hashing. A product with it spreads each bit to all the higher ones.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def self_contained(estimate: Estimate, model_and_data: ModelAndData) -> Estimate:
    """Return `estimate` with everything stored in it that would otherwise be computed from the data."""
    return with_twins(estimate, model_and_data).changed(
        data_summary=data_summary(estimate, model_and_data),
        noise_levels=noise_levels(estimate, model_and_data),
        degeneracies=degeneracies(estimate, model_and_data),
    )


def with_twins(estimate: Estimate, model_and_data: ModelAndData) -> Estimate:
    """Return `estimate` with its `twins`. A descent from init does not look for them, since few users ask."""
    if estimate.twins is not None:
        return estimate
    size = estimate.metadata.parameters.size
    twins_by_part = []
    for part in model_and_data.parts:
        converged = estimate.status[part.curve_indices, None] == Status.CONVERGED
        params = np.where(converged, estimate.values[part.curve_indices, :size], np.nan)
        twins_by_part.append((part.curve_indices, twins_of(part.problem, params)))
    return estimate.changed(twins=joined_twins(len(estimate), size, twins_by_part))


def data_summary(estimate: Estimate, model_and_data: ModelAndData) -> DataSummary:
    """Return the ranges of the inputs and the digests of the rows, for each curve. What is not known is NaN."""
    if estimate.data_summary is not None:
        return estimate.data_summary
    curve_count = len(estimate)
    input_count = len(estimate.metadata.description.inputs)
    summary = DataSummary(
        ranges=np.full((curve_count, input_count, 2), np.nan),
        digest=np.zeros(curve_count, np.uint64),
        log_weight=np.full(curve_count, np.nan),
        weight_digest=np.full((curve_count, 2), np.nan),
    )
    for part in model_and_data.parts:
        summary[part.curve_indices] = _summarise(part.problem.data, input_count)
    return summary


def _summarise(data: Data, input_count: int) -> DataSummary:
    """Return the summary of the curves in `data`. An input with several numbers in each row has no range."""
    present = ~np.isnan(data.y)
    ranges = np.full((len(present), input_count, 2), np.nan)
    for index, column in enumerate(data.columns[:input_count]):
        if column.ndim == 2:
            fitted_values = np.where(present, column, np.nan)
            ranges[:, index, 0] = np.fmin.reduce(fitted_values, axis=1)
            ranges[:, index, 1] = np.fmax.reduce(fitted_values, axis=1)
    hashes = _hashed(data.y)
    for sigma in data.sigma_x:
        hashes += _hashed(sigma.reshape(*sigma.shape[:2], -1).sum(axis=2))  # (1, rows) if the curves share it
    return DataSummary(
        ranges=ranges,
        digest=np.sum(hashes, axis=1, where=present),
        log_weight=log_weights(data),
        weight_digest=_weight_digest(data, hashes, present),
    )


def _weight_digest(data: Data, hashes: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return (curves, 2): Σ factor·ln(weight) and Σ factor, where a row's factor is its hash scaled to [−1, 1)."""
    weights = np.diagonal(data.weight, axis1=1, axis2=2) if data.correlated else data.weight
    logarithms = 0.0 if weights is None else np.log(np.where(present, weights, 1))
    factors = np.where(present, hashes.view(np.int64) / 2**63, 0)
    return np.column_stack([np.sum(logarithms * factors, axis=1), factors.sum(axis=1)])


def _hashed(values: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each float, rounded to about ten digits."""
    bits = (values + 0.0).view(np.uint64)  # the addition turns −0 into 0
    rounded = (bits + np.uint64(2 ** (_IGNORED_BITS - 1))) >> np.uint64(_IGNORED_BITS)
    mixed = rounded * _HASH_MULTIPLIER
    upper_half = mixed >> np.uint64(32)
    return (mixed ^ upper_half) * _HASH_MULTIPLIER


@np.errstate(all="ignore")
def noise_levels(estimate: Estimate, model_and_data: ModelAndData) -> dict[int, NoiseLevels] | None:
    """Return how the noise changes along each curve whose rows differ in weight, by the curve's index.

    It is None for a weighted fit that was saved without this information.
    """
    if estimate.metadata.weighting == "none" or estimate.metadata.description.shape:
        return {}
    if not model_and_data.parts:
        return estimate.noise_levels
    levels = {}
    for part in model_and_data.parts:
        problem = part.problem
        data = problem.data.uncorrelated()
        predictions = evaluate(problem.model, estimate.values[part.curve_indices], data.columns, problem.devices)
        for position, curve in enumerate(part.curve_indices.tolist()):
            rows = data.rows(position)
            fitted_values = predictions[position, ~np.isnan(data.y[position])]
            if np.ptp(rows.weight) and np.isfinite(fitted_values).all():
                levels[curve] = NoiseLevels.of(rows, fitted_values)
    return levels


@np.errstate(all="ignore")
def degeneracies(estimate: Estimate, model_and_data: ModelAndData) -> dict[int, Degeneracy]:
    """Return how the parameters can move at no cost, for each curve whose data determine only some directions."""
    if estimate.degeneracies is not None:
        return estimate.degeneracies
    curves = np.flatnonzero(estimate.partly_undetermined).tolist()
    return {curve: _degeneracy_of_curve(estimate, model_and_data, curve) for curve in curves}


def _degeneracy_of_curve(estimate: Estimate, model_and_data: ModelAndData, curve: int) -> Degeneracy:
    """Return the degeneracy of one curve. Without usable data, each undetermined parameter is a direction by itself."""
    parameters = estimate.metadata.parameters
    free, fixed = np.split(estimate.values[curve], [parameters.size])
    undetermined = estimate.undetermined[curve]
    directions = None
    equal_fits = np.zeros((0, parameters.total))
    parts = model_and_data.of(curve).parts
    if parts and not parts[0].extreme:
        problem = parts[0].problem
        scale = np.nan_to_num(estimate.loss_scale[[curve]], nan=1.0)
        directions = identifiability.null_directions(problem, free, scale, estimate.factor[curve])
        if not estimate.metadata.joint:  # the other curves of a joint fit would have to be refitted too
            equal_free = identifiability.equal_fits(problem, free, scale, undetermined, estimate.dof[curve])
            equal_fits = completed(parameters, equal_free, fixed)
    if directions is None:
        directions = identifiability.coordinate_directions(undetermined)
    return Degeneracy(directions, equal_fits)
