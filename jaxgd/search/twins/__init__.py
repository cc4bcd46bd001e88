"""Finds the other parameters that give the same curve as a fit, and chooses the ones that a person meant.

Such parameters are *twins*, and a fit together with its twins are the *forms* of one curve. A model that has them is
locally but not globally identifiable, and no data can choose between them. An example is the "flip-flop" of
pharmacokinetics: ka/(V·(ka − ke))·(exp(−ke·x) − exp(−ka·x)) is the same with the rates exchanged and another V.

The symmetries that the model's graph proves, such as the sign of a width, are mere conventions, and `canonical` settles
them. Twins are whatever is left, and are found numerically, by fitting the model to its own curve.

1. `target` holds that curve, at a few points between the rows.
2. `alterations` makes many starts from the fit, by negating, inverting and exchanging its parameters.
3. `matching` descends from each start, and keeps those that reproduce the curve.
4. `forms` repeats that from each new twin. It searches one curve of a batch, and carries the twins over to the others.
5. `choice` picks one form for each curve, by the bounds, `init`, the names and the signs.
"""

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.problem import Problem
from jaxgd.search.canonical import canonical_form
from jaxgd.search.row_sampling import sampled_rows
from jaxgd.search.twins.choice import Twins, choose_form
from jaxgd.search.twins.forms import forms_of_curves

__all__ = ["Twins", "choose_twins", "twins_of"]


@np.errstate(all="ignore")
def choose_twins(
    problem: Problem, sample: Data, params: np.ndarray, init: np.ndarray, ends: np.ndarray | None = None
) -> Twins:
    """Return the preferred form of each curve's fit, and its other forms.

    Args:
        sample: raw rows of the curves, as from `sampled_rows`.
        params: (curves, p) the fits.
        init: (curves or 1, p) the user's values, with NaN for those that were not given.
        ends: (curves, descents, p) ends of a search, padded with NaN, which serve as further starts.
    """
    params = canonical_form(problem, params, init)
    forms = params[:, None] if problem.model.is_linear else forms_of_curves(problem, sample, params, ends)
    if forms.shape[1] == 1:
        return Twins(params=params, others=forms[:, 1:], is_ambiguous=np.zeros(len(params), bool))
    for number in range(1, forms.shape[1]):
        forms[:, number] = canonical_form(problem, forms[:, number], init)
    return choose_form(problem, forms, init)


@np.errstate(all="ignore")
def twins_of(problem: Problem, params: np.ndarray) -> np.ndarray:
    """Return the (curves, twins, p) other forms of the (curves, p) `params`, padded with NaN."""
    sample = sampled_rows(problem.on(problem.data.uncorrelated()), np.random.default_rng(0), raw=True)
    return choose_twins(problem, sample, params, init=params).others
