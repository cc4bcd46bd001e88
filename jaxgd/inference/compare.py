"""Several fits of the same data: information criteria, and a test of each against a simpler model that it contains.

With the deviance D = −2·log-likelihood, n rows and k parameters,

    AIC = D + 2k        AICc = AIC + 2k(k + 1)/(n − k − 1)        BIC = D + k·ln n

and a fit's Akaike weight is proportional to exp(−AIC/2). See Burnham and Anderson, Model Selection and Multimodel
Inference, 2002, chapter 2.

The test is the extra-sum-of-squares F test, or the likelihood-ratio test if the size of the noise is known (Bates and
Watts, Nonlinear Regression Analysis and Its Applications, 1988, section 3.10). It holds only for nested models, and
`nesting` finds out which those are.

A batch of curves counts as one fit. If the variance is estimated, they have one variance between them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.errors import InputError, warn
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.nesting import is_nested
from jaxgd.inference.tolerances import CLEAR_CHI2_DIFFERENCE, SAME_LOG_WEIGHT
from jaxgd.likelihood import Likelihood
from jaxgd.messages import Message, Option, listed


class _ComparedFit(NamedTuple):
    """One row of the comparison: a fit, with its totals over all its curves."""

    fitted: Fitted
    label: str
    likelihood: Likelihood
    is_noise_known: bool
    n: int
    dof: int
    rss: float
    deviance: float
    digest: int  # of its y, whatever the order of the rows
    log_weight: float  # summed over the rows
    weight_pattern: float  # tells weightings apart, unless they differ only by a factor. NaN if a saved fit lacks it

    @classmethod
    def of(cls, fitted: Fitted) -> "_ComparedFit":
        estimate = fitted.estimate
        metadata = estimate.metadata
        summary = fitted.data_summary
        n = int(estimate.n.sum())
        log_weight = summary.log_weight.sum()
        hashed_log_weight, hash_total = summary.weight_digest.sum(axis=0)
        return cls(
            fitted=fitted,
            label=_label(estimate),
            likelihood=metadata.likelihood,
            is_noise_known=metadata.absolute,
            n=n,
            dof=int(estimate.dof[0] if metadata.joint else estimate.dof.sum()),
            rss=np.sum(estimate.mse * estimate.n),
            deviance=estimate.deviance.sum() if metadata.absolute else _pooled_deviance(estimate, summary.log_weight),
            digest=int(summary.digest.sum()),
            log_weight=log_weight,
            weight_pattern=hashed_log_weight - hash_total * log_weight / n,  # as if the mean weight were one
        )


@np.errstate(all="ignore")
def comparison(fits: Sequence[Fitted]) -> dict[str, np.ndarray]:
    """Return the columns of `jaxgd.compare`, each of shape (fits,). ``against`` holds a row's index, or None."""
    for number, fitted in enumerate(fits, 1):
        _require_likelihood_and_data(fitted, number)
    candidates = [_ComparedFit.of(fitted) for fitted in fits]
    for number, candidate in enumerate(candidates, 1):
        _require_comparable(candidates[0], candidate, number)

    criteria = _information_criteria(candidates)
    against = [_best_nested(candidates, larger) for larger in candidates]
    tests = [
        _NO_TEST if index is None else _test(candidates[index], larger)
        for index, larger in zip(against, candidates, strict=True)
    ]
    return {
        "model": np.array([candidate.label for candidate in candidates]),
        "rss": np.array([candidate.rss for candidate in candidates]),
        "dof": np.array([candidate.dof for candidate in candidates]),
        **criteria,
        "against": np.array(against, object),
        "f": np.array([test.statistic for test in tests], float),
        "p": np.array([test.p for test in tests], float),
    }


def _label(estimate: Estimate) -> str:
    """Return the model's text, and for a batch how many curves it has and what they share."""
    text = estimate.metadata.description.text
    joint = estimate.metadata.joint
    sharing = f", sharing {listed(joint.shared)}" if joint else ""
    return f"{text} ({len(estimate):,} curves{sharing})" if len(estimate) > 1 else text


def _pooled_deviance(estimate: Estimate, log_weights: np.ndarray) -> float:
    """Return the deviance of all the curves with one estimated variance, from each curve's with a variance of its own.

    That is n·ln(MSE) − 2·Σ ln(weight), which is −2 times `Normal.log_prob`. That method cannot serve here: it needs the
    rows, which a loaded fit lacks, and the MSE itself, which overflows for extreme numbers. So the MSEs are recovered
    from the deviances, and averaged, as logarithms.
    """
    from scipy.special import logsumexp

    n = estimate.n
    log_mses = (estimate.deviance + 2 * log_weights) / n
    return n.sum() * logsumexp(log_mses, b=n / n.sum()) - 2 * log_weights.sum()


# What can be compared. A fit's `number` counts from one, as the user does


def _require_likelihood_and_data(fitted: Fitted, number: int) -> None:
    """Raise `InputError` unless the fit has a log-likelihood for all its data, and can tell what data that was."""
    estimate = fitted.estimate
    metadata = estimate.metadata
    if metadata.likelihood.measure is None:
        raise InputError(
            "Fit {number} has the loss {loss}, which is no likelihood. "
            "Compare fits by least squares, without the outliers.",
            code="compared_loss_is_no_likelihood",
            number=number,
            loss=metadata.loss,
        )
    if np.isnan(estimate.deviance).any():
        raise InputError(
            "Fit {number} has no answer for some of its data. Leave those curves out of every fit.",
            code="compared_fit_incomplete",
            number=number,
        )
    if np.isnan(fitted.data_summary.log_weight).any():
        raise InputError(
            "Fit {number} was saved in format 1, which does not tell what data it had. Fit it again.",
            code="compared_fit_in_format_1",
            number=number,
        )
    if metadata.joint and metadata.joint.n != estimate.n.sum():
        raise InputError(
            "Fit {number} is one curve of a joint fit. Pass the whole of it.",
            code="compared_part_of_joint_fit",
            number=number,
        )


def _require_comparable(first: _ComparedFit, other: _ComparedFit, number: int) -> None:
    """Raise `InputError` unless the two have the same y, and log-likelihoods of the same kind."""
    if other.n != first.n or other.digest != first.digest:
        other_y = Message("other y, as with y and log(y), or other {option.sigma_x}", code="other_y")
        other_rows = Message("{first:,} and {other:,} rows", code="other_rows", first=first.n, other=other.n)
        raise InputError(
            "Fits 1 and {number} are of different data ({cause}), so they cannot be compared. "
            "Fit the same rows of y in each.",
            code="compared_different_data",
            number=number,
            cause=other_y if other.n == first.n else other_rows,
        )
    if other.likelihood.measure != first.likelihood.measure:
        discrete = first if first.likelihood.measure == "probability" else other
        raise InputError(
            "Fit 1 has {first_loss} and fit {number} has {other_loss}. A likelihood of counts is not on the scale of a "
            "continuous one. Use {discrete_loss} in all the fits, or in none.",
            code="compared_different_likelihoods",
            number=number,
            first_loss=Option("loss", first.likelihood.name),
            other_loss=Option("loss", other.likelihood.name),
            discrete_loss=Option("loss", discrete.likelihood.name),
        )


# Information criteria


def _information_criteria(candidates: list[_ComparedFit]) -> dict[str, np.ndarray]:
    """Return the columns ``aic``, ``aicc``, ``bic`` and ``weight``.

    An estimated variance is one more parameter, and its deviance leaves out a constant n. If every fit has one, neither
    changes the ranking, and both are left out as in `Fit.aic`. The correction of the AICc always counts that parameter.
    """
    n = np.array([candidate.n for candidate in candidates])
    model_size = n - np.array([candidate.dof for candidate in candidates])
    estimates_variance = np.array([not candidate.is_noise_known for candidate in candidates])
    counts_variance = estimates_variance & ~estimates_variance.all()

    deviance = np.array([candidate.deviance for candidate in candidates]) + counts_variance * n
    penalised_size = model_size + counts_variance
    aic = deviance + 2 * penalised_size
    full_size = model_size + estimates_variance
    correction = 2 * full_size * (full_size + 1) / (n - full_size - 1)
    support = np.where(aic == aic.min(), 1, np.exp((aic.min() - aic) / 2))  # an exact fit has an AIC of −∞
    return {
        "aic": aic,
        "aicc": np.where(n > full_size + 1, aic + correction, np.inf),
        "bic": deviance + np.log(n) * penalised_size,
        "weight": support / support.sum(),
    }


# Tests


def _best_nested(candidates: list[_ComparedFit], larger: _ComparedFit) -> int | None:
    """Return the index of the best fit among the special cases of `larger`, or None if there is none."""
    simpler = [index for index, other in enumerate(candidates) if _could_be_tested(other, larger)]
    # Ties are broken by what each fit is, so that the order of the arguments does not matter.
    simpler.sort(key=lambda index: (candidates[index].deviance, candidates[index].dof, candidates[index].label))
    best = next((index for index in simpler if _is_known_to_be_nested(candidates[index], larger)), None)
    if best is not None and larger.deviance > candidates[best].deviance + CLEAR_CHI2_DIFFERENCE:
        warn(
            "{larger} fits worse than {smaller}, which is a special case of it. So it is not in its best minimum, and "
            "its test says nothing. Fit it again with no {option.init}, or from the simpler fit's values.",
            code="larger_model_fits_worse",
            larger=larger.label,
            smaller=candidates[best].label,
        )
    return best


def _could_be_tested(smaller: _ComparedFit, larger: _ComparedFit) -> bool:
    """Return whether `smaller` has fewer parameters and the same noise. Relative weights may differ by a factor."""
    if smaller.dof <= larger.dof or smaller.is_noise_known != larger.is_noise_known:
        return False
    tolerance = SAME_LOG_WEIGHT * smaller.n
    has_same_size = abs(smaller.log_weight - larger.log_weight) <= tolerance
    pattern_difference = abs(smaller.weight_pattern - larger.weight_pattern)
    if np.isnan(pattern_difference):
        return has_same_size
    return pattern_difference <= tolerance and (has_same_size or not smaller.is_noise_known)


def _is_known_to_be_nested(smaller: _ComparedFit, larger: _ComparedFit) -> bool:
    """Return whether `smaller` is a special case of `larger`. If that cannot be checked, warn and return False."""
    try:
        return is_nested(smaller.fitted, larger.fitted)
    except InputError as error:
        warn(
            "It cannot be checked whether {smaller} is nested in {larger}. {cause}",
            code="nesting_not_checked",
            smaller=smaller.label,
            larger=larger.label,
            cause=error.message,
        )
        return False


class _Test(NamedTuple):
    statistic: float  # F, or if the size of the noise is known the fall in the deviance
    p: float


_NO_TEST = _Test(statistic=np.nan, p=np.nan)


def _test(smaller: _ComparedFit, larger: _ComparedFit) -> _Test:
    """Return the test of the hypothesis that the `smaller` model is enough."""
    from scipy.special import chdtrc, fdtrc

    extra_parameters = smaller.dof - larger.dof
    fall_in_deviance = max(smaller.deviance - larger.deviance, 0)
    if larger.is_noise_known:
        return _Test(statistic=fall_in_deviance, p=chdtrc(extra_parameters, fall_in_deviance))
    # From the deviances, the ratio of the sums of squares is free of any factor between the two fits' weights.
    relative_extra_rss = np.expm1(fall_in_deviance / larger.n)
    f = relative_extra_rss * larger.dof / extra_parameters
    return _Test(statistic=f, p=fdtrc(extra_parameters, larger.dof, f))
