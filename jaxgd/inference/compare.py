"""Several fits of the same data: information criteria, and a test of each against the one before."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.errors import InputError, listed
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Subject, census
from jaxgd.solve.loss import LOSSES


class _Totals(NamedTuple):
    """Over all the curves of a fit, which share one variance where it is estimated."""

    model: str
    digest: int
    counts: bool
    known: bool  # whether the size of the noise is
    n: int
    dof: int
    rss: float
    log_weight: float
    deviance: float

    @classmethod
    def of(cls, number: int, estimate: Estimate, subject: Subject) -> "_Totals":
        from scipy.special import logsumexp

        method, rows, n, deviance = estimate.method, census(estimate, subject), estimate.n, estimate.deviance
        if LOSSES[method.loss].tuning is not None:
            raise InputError(
                f"Fit {number} has the loss {method.loss}, which is no likelihood. "
                "Compare fits by least squares, without the outliers."
            )
        if np.isnan(deviance).any():
            raise InputError(f"Fit {number} has no answer for some of its data. Leave those curves out of every fit.")
        if np.isnan(rows.log_weight).any():
            raise InputError(f"Fit {number} was saved in format 1, which does not tell what data it had. Fit it again.")
        if method.joint and method.joint.n != n.sum():
            raise InputError(f"Fit {number} is one curve of a joint fit. Pass the whole of it.")
        weight = rows.log_weight.sum()
        pooled = n.sum() * logsumexp((deviance + 2 * rows.log_weight) / n, b=n / n.sum()) - 2 * weight
        sharing = f", sharing {listed(method.joint.shared)}" if method.joint else ""
        return cls(
            model=method.description.text + f" ({len(n):,} curves{sharing})" * (len(n) > 1),
            digest=int(rows.digest.sum()),
            counts=LOSSES[method.loss].known_dispersion,
            known=method.absolute,
            n=int(n.sum()),
            dof=int(estimate.dof[0] if method.joint else estimate.dof.sum()),
            rss=np.sum(estimate.mse * n),
            log_weight=weight,
            deviance=deviance.sum() if method.absolute else pooled,
        )


@np.errstate(all="ignore")
def comparison(fits: Sequence[tuple[Estimate, Subject]]) -> dict[str, np.ndarray]:
    """The columns of `jaxgd.compare`."""
    rows = [_Totals.of(number, *fit) for number, fit in enumerate(fits, 1)]
    for number, row in enumerate(rows, 1):
        _require_comparable(rows[0], row, number)
    model, _, _, known, n, dof, rss, _, deviance = map(np.array, zip(*rows, strict=True))
    # An estimated variance is one more parameter, and adds n. Where all have one that is left out, as in `Fit.aic`.
    extra, size = ~known & known.any(), n - dof + ~known
    deviance, counted = deviance + extra * n, n - dof + extra
    aic = deviance + 2 * counted
    aicc = np.where(n > size + 1, aic + 2 * size * (size + 1) / (n - size - 1), np.inf)
    support = np.where(aic == aic.min(), 1, np.exp((aic.min() - aic) / 2))
    f, p = np.array([(np.nan, np.nan), *map(_test, rows, rows[1:])]).T
    criteria = {"aic": aic, "aicc": aicc, "bic": deviance + np.log(n) * counted, "weight": support / support.sum()}
    return {"model": model, "rss": rss, "dof": dof, **criteria, "f": f, "p": p}


def _require_comparable(first: _Totals, row: _Totals, number: int) -> None:
    if (row.n, row.digest) != (first.n, first.digest):
        other_y = "other y, as with y and log(y), or other sigma_x"
        cause = other_y if row.n == first.n else f"{first.n:,} and {row.n:,} rows"
        raise InputError(
            f"Fits 1 and {number} are of different data ({cause}), so they cannot be compared. "
            "Fit the same rows of y in each."
        )
    if row.counts != first.counts:
        raise InputError(
            "A likelihood of counts is not on the scale of a normal one. "
            'Use loss="poisson" in all the fits, or in none.'
        )


def _test(before: _Totals, after: _Totals) -> tuple[Any, Any]:
    """F and its p, or where the noise is known the likelihood ratio and its p. Both take the fits to be nested."""
    from scipy.special import chdtrc, fdtrc

    small, large = sorted((before, after), key=lambda row: -row.dof)
    freed, gain = small.dof - large.dof, max(small.deviance - large.deviance, 0)
    if not freed or small.known != large.known or not np.isclose(small.log_weight, large.log_weight, 1e-9):
        return np.nan, np.nan
    if large.known:
        return gain, chdtrc(freed, gain)
    f = np.expm1(gain / large.n) * large.dof / freed
    return f, fdtrc(freed, large.dof, f)
